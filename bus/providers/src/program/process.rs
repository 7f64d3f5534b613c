//! Runs a program in a process group of its own, and kills that group when the call ends.

use std::{pin::pin, process::Stdio, time::Duration};

use crewbus_protocol::limits::KIB;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{ChildStdin, Command},
    time::{Instant, sleep_until},
};

use crate::{failure::Failure, limits::MAX_OUTPUT_BYTES};

/// Only this much of the end of standard error is kept.
const MAX_STDERR_BYTES: usize = 64 * KIB;
/// After the program exits, a process that has left its group can still hold the pipes open. We wait this long for it.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// Recognises the line of standard output after which a program has nothing more to say.
pub type IsFinalLine = fn(&[u8]) -> bool;

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Code(i32),
    Signal,
    TimedOut,
    /// It was killed for printing more than [`MAX_OUTPUT_BYTES`].
    TooMuchOutput,
}

pub struct ProcessOutput {
    pub exit: Exit,
    pub stdout: String,
    pub stderr: String,
}

/// Kills every process in the group when it is dropped.
struct ProcessGroup(Pid);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // This fails when the group is already empty, which is the usual case.
        _ = killpg(self.0, Signal::SIGKILL);
    }
}

/// One of the program's output pipes, and what has been read from it.
struct Capture<Pipe> {
    pipe: Pipe,
    bytes: Vec<u8>,
    is_open: bool,
}

impl<Pipe: AsyncRead + Unpin> Capture<Pipe> {
    fn new(pipe: Option<Pipe>) -> Self {
        Self { pipe: pipe.expect("the output is piped"), bytes: Vec::new(), is_open: true }
    }

    /// An error counts as the end of the output.
    async fn read_more(&mut self) {
        self.is_open = matches!(self.pipe.read_buf(&mut self.bytes).await, Ok(1..));
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }
}

/// Splits output into lines as it grows, and looks at each byte only once.
#[derive(Default)]
struct LineScanner {
    line_start: usize,
    scanned_bytes: usize,
}

impl LineScanner {
    fn has_new_final_line(&mut self, output: &[u8], is_final_line: IsFinalLine) -> bool {
        while let Some(offset) = output[self.scanned_bytes..].iter().position(|byte| *byte == b'\n') {
            let line_end = self.scanned_bytes + offset;
            if is_final_line(&output[self.line_start..line_end]) {
                return true;
            }
            self.line_start = line_end + 1;
            self.scanned_bytes = line_end + 1;
        }
        self.scanned_bytes = output.len();
        false
    }
}

/// Runs the program until it has exited and closed its outputs, or until the deadline.
///
/// A final line also ends the run, as a success. That is for programs that may linger after their answer.
pub async fn run(
    mut command: Command,
    input: &str,
    mut deadline: Instant,
    is_final_line: IsFinalLine,
) -> Result<ProcessOutput, Failure> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).kill_on_drop(true);
    let mut child = command.spawn().map_err(|error| Failure::missing(format!("its program did not start: {error}")))?;
    let mut group = child.id().map(|id| ProcessGroup(Pid::from_raw(id as i32)));

    let mut writing_input = pin!(write_input(child.stdin.take().expect("the input is piped"), input));
    let mut is_input_written = false;
    let mut stdout = Capture::new(child.stdout.take());
    let mut stderr = Capture::new(child.stderr.take());
    let mut lines = LineScanner::default();
    let mut exit = None;

    while exit.is_none() || stdout.is_open || stderr.is_open {
        tokio::select! {
            () = &mut writing_input, if !is_input_written => is_input_written = true,
            () = stdout.read_more(), if stdout.is_open => {}
            () = stderr.read_more(), if stderr.is_open => {}
            status = child.wait(), if exit.is_none() => {
                let code = status.ok().and_then(|status| status.code());
                exit = Some(code.map_or(Exit::Signal, Exit::Code));
                // Kill whatever it left running, since that would hold the pipes open.
                drop(group.take());
                deadline = deadline.min(Instant::now() + DRAIN_TIMEOUT);
            }
            () = sleep_until(deadline) => break,
        }

        if stdout.bytes.len() > MAX_OUTPUT_BYTES {
            exit = Some(Exit::TooMuchOutput);
            break;
        }
        let excess_bytes = stderr.bytes.len().saturating_sub(MAX_STDERR_BYTES);
        stderr.bytes.drain(..excess_bytes);
        if lines.has_new_final_line(&stdout.bytes, is_final_line) {
            exit = exit.or(Some(Exit::Code(0)));
            break;
        }
    }
    Ok(ProcessOutput { exit: exit.unwrap_or(Exit::TimedOut), stdout: stdout.text(), stderr: stderr.text() })
}

/// Writes the program's input, and then closes the pipe.
async fn write_input(mut stdin: ChildStdin, input: &str) {
    // A program need not read its input, so a broken pipe is not an error.
    _ = stdin.write_all(input.as_bytes()).await;
}
