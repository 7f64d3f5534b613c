//! The process above a command in a slot. When it exits, every process that the command started has ended.
//!
//! On Linux it is a subreaper, so a daemon that leaves its parent and its session is still its descendant. Its standard
//! input is a socket from the worker. When that closes, as it does if the worker is killed, it ends the command.
//!
//! It holds the slot's lock until then, so that the next user of the slot can wait for the last one's processes.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs::File,
    io::{Read, Write, stdin},
    os::{
        fd::AsFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::PathBuf,
    process::Command,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    time::Duration,
};

use anyhow::{Context, Result};
use nix::{
    errno::Errno,
    sys::{
        signal::{SigSet, Signal, kill, killpg},
        wait::{WaitStatus, wait},
    },
    unistd::{Pid, getpid, setsid},
};
use serde::{Deserialize, Serialize};

use crate::{files, process_table};

/// The reaper sends this once it holds the lock, and starts the command when it gets it back. Each further byte from
/// the worker is the number of a signal for the command.
pub const READY: u8 = 0;
const KILL_INTERVAL: Duration = Duration::from_millis(10);
/// A process may fork while the table is read, so it is read again until it shows no new one, but not for ever.
const SIGNAL_ROUNDS: usize = 10;

#[derive(Serialize, Deserialize)]
pub struct Options {
    pub lock: PathBuf,
    /// The command's standard input.
    pub input: PathBuf,
    /// Is removed at the end.
    pub temporary_directory: Option<PathBuf>,
    /// How many processes of the sandbox stand between the reaper and the command. They get no signal but the last.
    pub wrappers: usize,
}

enum Event {
    Signal(Signal),
    /// The worker has closed the socket.
    Abandoned,
    /// With its exit code, as a shell would report it.
    CommandExited(u8),
    NoProcessLeft,
}

/// Gives the command's exit code.
pub fn run(options: &Options, command: &[OsString]) -> Result<u8> {
    let outcome = supervise(options, command);
    if let Some(directory) = &options.temporary_directory {
        // A leftover temporary file is no reason to fail a command that has done its work.
        _ = files::remove(directory);
    }
    outcome
}

fn supervise(options: &Options, command: &[OsString]) -> Result<u8> {
    // In a session of its own the command has no terminal to read, or to type into.
    setsid()?;
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    let lock = File::create(&options.lock)?;
    lock.lock()?;
    let mut worker = UnixStream::from(stdin().as_fd().try_clone_to_owned()?);
    worker.write_all(&[READY])?;
    worker.read_exact(&mut [READY])?;

    let child =
        Command::new(&command[0]).args(&command[1..]).stdin(File::open(&options.input)?).process_group(0).spawn();
    let child = Pid::from_raw(child.with_context(|| format!("cannot start {}", command[0].display()))?.id() as i32);
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]).thread_block()?;
    let (sender, events) = mpsc::channel();
    let from_worker = sender.clone();
    std::thread::spawn(move || listen(worker, &from_worker));
    std::thread::spawn(move || reap(child, &sender));

    let mut code = 128 + Signal::SIGKILL as u8;
    let mut is_ending = false;
    loop {
        match events.recv_timeout(if is_ending { KILL_INTERVAL } else { Duration::MAX }) {
            Ok(Event::Signal(signal)) => signal_descendants(signal, options.wrappers),
            Ok(Event::Abandoned) | Err(RecvTimeoutError::Timeout) => {
                is_ending = true;
                signal_descendants(Signal::SIGKILL, 0);
            }
            Ok(Event::CommandExited(own)) => {
                code = own;
                is_ending = true;
                // Where there is no subreaper, the group is the only way to its orphans. It is usually empty.
                _ = killpg(child, Signal::SIGKILL);
            }
            Ok(Event::NoProcessLeft) | Err(RecvTimeoutError::Disconnected) => return Ok(code),
        }
    }
}

/// Sending fails only when the reaper is already on its way out, here and in [`reap`].
fn listen(mut worker: UnixStream, events: &Sender<Event>) {
    let mut number = [0];
    while worker.read_exact(&mut number).is_ok() {
        if let Ok(signal) = Signal::try_from(i32::from(number[0])) {
            _ = events.send(Event::Signal(signal));
        }
    }
    _ = events.send(Event::Abandoned);
}

fn reap(command: Pid, events: &Sender<Event>) {
    loop {
        let code = match wait() {
            Ok(WaitStatus::Exited(pid, code)) if pid == command => code as u8,
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == command => 128 + signal as u8,
            Err(Errno::ECHILD) => break,
            _ => continue,
        };
        _ = events.send(Event::CommandExited(code));
    }
    _ = events.send(Event::NoProcessLeft);
}

fn signal_descendants(signal: Signal, wrappers: usize) {
    let mut signaled = BTreeSet::new();
    // What a process starts in answer to a request to stop is left to run.
    let rounds = if signal == Signal::SIGSTOP { SIGNAL_ROUNDS } else { 1 };
    for _ in 0..rounds {
        let before = signaled.len();
        for process in process_table::tree(getpid()) {
            if process.depth > wrappers && signaled.insert(process.pid) {
                // It may have exited since the table was read.
                _ = kill(process.pid, signal);
            }
        }
        if signaled.len() == before {
            break;
        }
    }
}
