//! Runs a program in a process group of its own, which does not outlive the call.

use std::{process::Stdio, time::Duration};

use crewbus_protocol::limits::KIB;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
    time::{Instant, sleep_until},
};

use crate::{Failure, OUTPUT_BYTES, failed, too_long};

/// Only the end of standard error is kept.
const REMARK_BYTES: usize = 64 * KIB;
/// How long a process that has left the group may hold the outputs open after the program's exit.
const DRAIN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    /// With no code, a signal ended it.
    Exited(Option<i32>),
    TimedOut,
}

pub struct Ran {
    pub end: End,
    pub output: String,
    pub remarks: String,
}

struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        _ = killpg(self.0, Signal::SIGKILL);
    }
}

/// A line that `is_last` accepts ends the run as a success, for a program that may linger after its answer.
pub async fn run(
    mut command: Command,
    input: &str,
    mut deadline: Instant,
    is_last: fn(&[u8]) -> bool,
) -> Result<Ran, Failure> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).kill_on_drop(true);
    let mut child = command.spawn().map_err(|error| failed(format!("its program did not start: {error}")))?;
    let mut group = child.id().map(|id| Group(Pid::from_raw(id as i32)));
    let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (Some(mut stdin), Some(mut stdout), Some(mut stderr)) = pipes else { unreachable!("all three are piped") };
    // A program need not read its input. The pipe closes when this is done.
    let mut feed = std::pin::pin!(async move { _ = stdin.write_all(input.as_bytes()).await });
    let (mut output, mut remarks, mut line_start, mut end) = (Vec::new(), Vec::new(), 0, None);
    let (mut is_feeding, mut has_output, mut has_remarks) = (true, true, true);
    while end.is_none() || has_output || has_remarks {
        let seen = output.len();
        tokio::select! {
            () = &mut feed, if is_feeding => is_feeding = false,
            read = stdout.read_buf(&mut output), if has_output => has_output = matches!(read, Ok(1..)),
            read = stderr.read_buf(&mut remarks), if has_remarks => has_remarks = matches!(read, Ok(1..)),
            status = child.wait(), if end.is_none() => {
                end = Some(End::Exited(status.ok().and_then(|status| status.code())));
                // What it left running would hold the outputs open.
                drop(group.take());
                deadline = deadline.min(Instant::now() + DRAIN);
            }
            () = sleep_until(deadline) => break,
        }
        if output.len() > OUTPUT_BYTES {
            return Err(too_long(OUTPUT_BYTES));
        }
        remarks.drain(..remarks.len().saturating_sub(REMARK_BYTES));
        for line_end in (seen..output.len()).filter(|at| output[*at] == b'\n') {
            if is_last(&output[std::mem::replace(&mut line_start, line_end + 1)..line_end]) {
                (end, has_output, has_remarks) = (end.or(Some(End::Exited(Some(0)))), false, false);
            }
        }
    }
    let [output, remarks] = [output, remarks].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok(Ran { end: end.unwrap_or(End::TimedOut), output, remarks })
}
