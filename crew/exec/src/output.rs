//! Keeps the end of a command's output for the ledger, and all of it in a log, both without secrets.

use std::{
    fs::{self, File},
    io::{self, PipeReader, PipeWriter, Read, Write},
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use crewbus_protocol::limits::{KIB, MIB};
use tokio::{process::Command, sync::oneshot};

use crate::Secrets;

const TAIL_BYTES: usize = 8 * KIB;
const LOG_BYTES: u64 = 16 * MIB as u64;
/// Output is logged by the line, so that no secret is cut in two. A longer line than this is logged as it comes.
const LINE_BYTES: usize = 64 * KIB;
/// A process that left its group may hold the pipe open for ever.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Where a command's output goes.
#[derive(Clone)]
pub struct OutputSink {
    pub secrets: Secrets,
    /// Whether it is also passed on to our standard error.
    pub echo: bool,
    pub log: Option<PathBuf>,
}

impl OutputSink {
    /// Says in the log what comes next.
    pub fn announce(&self, text: &str) {
        self.append(format!("» {text}").as_bytes());
    }

    fn readable(&self, bytes: &[u8]) -> String {
        self.secrets.redact(&anstream::adapter::strip_str(&String::from_utf8_lossy(bytes)).to_string())
    }

    /// A log that cannot be written costs no attempt.
    fn append(&self, lines: &[u8]) {
        if let Err(error) = self.try_append(lines) {
            tracing::debug!("a task's log cannot be written: {error}");
        }
    }

    fn try_append(&self, lines: &[u8]) -> io::Result<()> {
        let Some(path) = &self.log else { return Ok(()) };
        fs::create_dir_all(path.parent().expect("a log is in a directory"))?;
        let mut log = File::options().append(true).create(true).open(path)?;
        let size = log.metadata()?.len();
        if size >= LOG_BYTES {
            return Ok(());
        }
        let now = chrono::Utc::now().format("%FT%TZ").to_string();
        let mut text: String = self.readable(lines).lines().map(|line| format!("{now} {line}\n")).collect();
        if size + text.len() as u64 >= LOG_BYTES {
            text.push_str("[the log is full]\n");
        }
        log.write_all(text.as_bytes())
    }
}

#[derive(Default)]
struct Received {
    /// Twice what is wanted, so that a secret which the final cut would halve is still found whole.
    tail: Vec<u8>,
    last_at: Option<Instant>,
}

/// Reads one command's output into a sink.
pub struct Capture {
    sink: OutputSink,
    received: Arc<Mutex<Received>>,
    closed: oneshot::Receiver<()>,
    writer: PipeWriter,
}

impl Capture {
    pub fn new(sink: &OutputSink) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let (open, closed) = oneshot::channel();
        let capture = Self { sink: sink.clone(), received: Arc::default(), closed, writer };
        let sink = sink.clone();
        let received = capture.received.clone();
        std::thread::spawn(move || {
            copy(reader, &sink, &received);
            drop(open);
        });
        Ok(capture)
    }

    /// Takes both outputs of a command that runs outside a slot.
    pub fn attach(command: &mut Command, sink: &OutputSink) -> io::Result<Self> {
        let capture = Self::new(sink)?;
        command.stdout(capture.writer()?).stderr(capture.writer()?);
        Ok(capture)
    }

    /// Something for the command to write to.
    pub fn writer(&self) -> io::Result<PipeWriter> {
        self.writer.try_clone()
    }

    pub(crate) fn sink(&self) -> &OutputSink {
        &self.sink
    }

    pub fn last_output_at(&self) -> Option<Instant> {
        self.received.lock().expect("no holder panics").last_at
    }

    /// The end of the output, without colours or secrets.
    pub async fn finish(self) -> String {
        drop(self.writer);
        // Whether the pipe closes or the wait runs out, what has come by then is all that there is.
        _ = tokio::time::timeout(CLOSE_TIMEOUT, self.closed).await;
        let text = self.sink.readable(&self.received.lock().expect("no holder panics").tail);
        text[text.ceil_char_boundary(text.len().saturating_sub(TAIL_BYTES))..].trim_end().to_owned()
    }
}

fn copy(mut reader: PipeReader, sink: &OutputSink, received: &Mutex<Received>) {
    let mut buffer = [0; TAIL_BYTES];
    let mut unlogged = Vec::new();
    while let Ok(count @ 1..) = reader.read(&mut buffer) {
        let bytes = &buffer[..count];
        if sink.echo {
            // Whoever was watching may have gone.
            _ = io::stderr().write_all(bytes);
        }
        unlogged.extend(bytes);
        let whole_lines = unlogged.iter().rposition(|byte| *byte == b'\n').map(|end| end + 1);
        if let Some(end) = whole_lines.or((unlogged.len() > LINE_BYTES).then_some(unlogged.len())) {
            sink.append(unlogged.drain(..end).as_slice());
        }
        let mut received = received.lock().expect("no holder panics");
        received.last_at = Some(Instant::now());
        received.tail.extend(bytes);
        let excess = received.tail.len().saturating_sub(2 * TAIL_BYTES);
        received.tail.drain(..excess);
    }
    sink.append(&unlogged);
}
