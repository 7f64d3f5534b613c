//! Captures a command's output. The end of it is kept for the ledger and all of it goes to a log, both without secrets.

use std::{
    io::{self, PipeReader, PipeWriter, Read, Write},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use crewbus_protocol::limits::KIB;
use tokio::{process::Command, sync::oneshot};

use crate::{log_buffer::LogBuffer, secrets::Secrets};

/// How much of the end of the output [`Capture::finish`] returns.
const MAX_TAIL_BYTES: usize = 8 * KIB;
/// Twice as much is kept until then, so that a secret which the final cut would split is still found whole.
const MAX_RAW_TAIL_BYTES: usize = 2 * MAX_TAIL_BYTES;
/// Output is logged in whole lines, so that no secret is cut in two. A longer line than this is logged in pieces.
const MAX_LINE_BYTES: usize = 64 * KIB;
/// [`KeptLines`] leaves out a longer line, and any that come after this many.
const MAX_KEPT_LINE_BYTES: usize = KIB;
const MAX_KEPT_LINES: usize = 200_000;
const READ_BUFFER_BYTES: usize = 8 * KIB;
/// How long to wait for the pipe to close. A process that has left its group may hold it open for ever.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Where a command's output goes.
#[derive(Clone)]
pub struct OutputSink {
    pub secrets: Secrets,
    /// Whether the output is also passed on, unchanged, to our standard error.
    pub echo_to_stderr: bool,
    pub log: Option<LogBuffer>,
}

impl OutputSink {
    /// Adds a line of our own to the log, such as which command runs next.
    pub fn log_note(&self, text: &str) {
        self.append_to_log(format!("» {text}").as_bytes());
    }

    /// The output as text, without colours or secrets.
    fn sanitize(&self, bytes: &[u8]) -> String {
        let text = String::from_utf8_lossy(bytes);
        let uncoloured = anstream::adapter::strip_str(&text).to_string();
        self.secrets.redact(&uncoloured)
    }

    fn append_to_log(&self, lines: &[u8]) {
        if let Some(log) = &self.log {
            log.push(&self.sanitize(lines));
        }
    }
}

/// The end of the output so far, as the command wrote it.
#[derive(Default)]
struct RawTail {
    bytes: Vec<u8>,
    last_output_at: Option<Instant>,
}

impl RawTail {
    fn push(&mut self, chunk: &[u8]) {
        self.last_output_at = Some(Instant::now());
        self.bytes.extend(chunk);
        let excess = self.bytes.len().saturating_sub(MAX_RAW_TAIL_BYTES);
        self.bytes.drain(..excess);
    }
}

/// The lines of a command's output that a filter has chosen, as the command wrote them.
#[derive(Clone)]
pub struct KeptLines {
    is_wanted: fn(&str) -> bool,
    lines: Arc<Mutex<Vec<String>>>,
}

impl KeptLines {
    pub fn new(is_wanted: fn(&str) -> bool) -> Self {
        Self { is_wanted, lines: Arc::default() }
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.lines.lock().expect("no holder panics"))
    }

    fn add(&self, output: &[u8]) {
        let text = anstream::adapter::strip_str(&String::from_utf8_lossy(output)).to_string();
        let mut lines = self.lines.lock().expect("no holder panics");
        let wanted = text.lines().filter(|line| line.len() <= MAX_KEPT_LINE_BYTES && (self.is_wanted)(line));
        let room = MAX_KEPT_LINES - lines.len();
        lines.extend(wanted.take(room).map(str::to_owned));
    }
}

/// A pipe for one command's output, with a thread that reads it into a sink.
pub struct Capture {
    sink: OutputSink,
    tail: Arc<Mutex<RawTail>>,
    /// Completes when the thread has read to the end of the pipe.
    closed: oneshot::Receiver<()>,
    writer: PipeWriter,
}

impl Capture {
    pub fn new(sink: &OutputSink) -> io::Result<Self> {
        Self::keeping_lines(sink, None)
    }

    pub fn keeping_lines(sink: &OutputSink, kept_lines: Option<KeptLines>) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let (closed_sender, closed) = oneshot::channel();
        let capture = Self { sink: sink.clone(), tail: Arc::default(), closed, writer };

        let sink = sink.clone();
        let tail = capture.tail.clone();
        std::thread::spawn(move || {
            read_until_closed(reader, &sink, &tail, kept_lines.as_ref());
            drop(closed_sender);
        });
        Ok(capture)
    }

    /// Captures the standard output and standard error of a command that runs outside a slot.
    pub fn attach(command: &mut Command, sink: &OutputSink) -> io::Result<Self> {
        let capture = Self::new(sink)?;
        command.stdout(capture.writer()?).stderr(capture.writer()?);
        Ok(capture)
    }

    /// A copy of the pipe's writing end, to give to the command.
    pub fn writer(&self) -> io::Result<PipeWriter> {
        self.writer.try_clone()
    }

    pub(crate) fn sink(&self) -> &OutputSink {
        &self.sink
    }

    pub fn last_output_at(&self) -> Option<Instant> {
        self.tail.lock().expect("no holder panics").last_output_at
    }

    /// Waits for the pipe to close, and returns the end of the output without colours or secrets.
    pub async fn finish(self) -> String {
        drop(self.writer);
        // If the wait times out, we use the output that has come so far.
        _ = tokio::time::timeout(CLOSE_TIMEOUT, self.closed).await;

        let text = self.sink.sanitize(&self.tail.lock().expect("no holder panics").bytes);
        let text = self.sink.secrets.redact_output(&text);
        let start = text.ceil_char_boundary(text.len().saturating_sub(MAX_TAIL_BYTES));
        text[start..].trim_end().to_owned()
    }
}

fn read_until_closed(mut reader: PipeReader, sink: &OutputSink, tail: &Mutex<RawTail>, kept_lines: Option<&KeptLines>) {
    let mut buffer = [0; READ_BUFFER_BYTES];
    let mut unlogged = Vec::new();
    while let Ok(count @ 1..) = reader.read(&mut buffer) {
        let chunk = &buffer[..count];
        if sink.echo_to_stderr {
            // Our standard error may have been closed, and the log must still be written.
            _ = io::stderr().write_all(chunk);
        }

        unlogged.extend(chunk);
        if let Some(length) = loggable_length(&unlogged) {
            sink.append_to_log(&unlogged[..length]);
            if let Some(kept_lines) = kept_lines {
                kept_lines.add(&unlogged[..length]);
            }
            unlogged.drain(..length);
        }
        tail.lock().expect("no holder panics").push(chunk);
    }
    sink.append_to_log(&unlogged);
}

/// How many bytes can be logged now: those of the whole lines, or all of a line that is too long to wait for.
fn loggable_length(unlogged: &[u8]) -> Option<usize> {
    match unlogged.iter().rposition(|byte| *byte == b'\n') {
        Some(last_newline) => Some(last_newline + 1),
        None if unlogged.len() > MAX_LINE_BYTES => Some(unlogged.len()),
        None => None,
    }
}
