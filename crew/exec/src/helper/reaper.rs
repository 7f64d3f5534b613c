//! The helper that is the parent of a command in a slot. When it exits, every process that the command started has
//! ended.
//!
//! On Linux it is a subreaper, so a daemon that leaves its parent and its session is still its descendant. Its standard
//! input is a socket from the worker. When that closes, as it does if the worker is killed, it kills the command.
//!
//! It holds the slot's lock until it exits, so that the slot's next user can wait for the previous user's processes.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs::File,
    io::{Read, Write, stdin},
    os::{
        fd::AsFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::Command,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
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

use crate::{exit::SIGNAL_EXIT_CODE_BASE, files, process_table};

/// The reaper sends this byte once it holds the lock, and starts the command when the worker sends it back. Each
/// further byte from the worker is the number of a signal for the command.
pub const READY: u8 = 0;
/// How often the remaining processes are killed, once the command is ending.
const KILL_INTERVAL: Duration = Duration::from_millis(10);
/// A process may fork while the process table is read. So for SIGSTOP the table is read again until it shows no new
/// process, up to this many times.
const MAX_SIGSTOP_ROUNDS: usize = 10;

#[derive(Serialize, Deserialize)]
pub struct Options {
    /// The slot's lock.
    #[serde(rename = "lock")]
    pub lock_file: PathBuf,
    /// The command's standard input.
    #[serde(rename = "input")]
    pub stdin_file: PathBuf,
    /// A folder to remove at the end.
    pub temporary_directory: Option<PathBuf>,
    /// How many of the sandbox's own processes stand between the reaper and the command. They get no signal except the
    /// final SIGKILL.
    #[serde(rename = "wrappers")]
    pub sandbox_depth: usize,
}

enum Event {
    /// The worker asks for this signal to be passed on.
    Signal(Signal),
    WorkerDisconnected,
    /// The command has exited with this code, as a shell would report it.
    CommandExited(u8),
    NoProcessLeft,
}

/// Runs the command, and returns its exit code.
pub fn run(options: &Options, command: &[OsString]) -> Result<u8> {
    let outcome = supervise(options, command);
    if let Some(directory) = &options.temporary_directory {
        // A leftover temporary file is no reason to fail a command that has done its work.
        _ = files::remove(directory);
    }
    outcome
}

fn supervise(options: &Options, command: &[OsString]) -> Result<u8> {
    // In a session of its own, the command has no terminal to read from or to type into.
    setsid()?;
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;

    let lock = File::create(&options.lock_file)?;
    lock.lock()?;
    let mut worker = UnixStream::from(stdin().as_fd().try_clone_to_owned()?);
    worker.write_all(&[READY])?;
    worker.read_exact(&mut [READY])?;

    let command_pid = spawn(command, &options.stdin_file)?;
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]).thread_block()?;

    let (sender, events) = mpsc::channel();
    let worker_sender = sender.clone();
    std::thread::spawn(move || listen_to_worker(worker, &worker_sender));
    std::thread::spawn(move || reap_children(command_pid, &sender));
    Ok(handle_events(&events, command_pid, options.sandbox_depth))
}

/// Starts the command as the leader of a new process group. [`reap_children`] waits for it.
fn spawn(command: &[OsString], stdin_file: &Path) -> Result<Pid> {
    let child = Command::new(&command[0])
        .args(&command[1..])
        .stdin(File::open(stdin_file)?)
        .process_group(0)
        .spawn()
        .with_context(|| format!("cannot start {}", command[0].display()))?;
    Ok(Pid::from_raw(child.id() as i32))
}

/// Returns the command's exit code once no process is left.
fn handle_events(events: &Receiver<Event>, command_pid: Pid, sandbox_depth: usize) -> u8 {
    let mut exit_code = SIGNAL_EXIT_CODE_BASE + Signal::SIGKILL as u8;
    let mut is_ending = false;
    loop {
        let timeout = if is_ending { KILL_INTERVAL } else { Duration::MAX };
        match events.recv_timeout(timeout) {
            Ok(Event::Signal(signal)) => signal_descendants(signal, sandbox_depth),
            Ok(Event::WorkerDisconnected) | Err(RecvTimeoutError::Timeout) => {
                is_ending = true;
                signal_descendants(Signal::SIGKILL, 0);
            }
            Ok(Event::CommandExited(code)) => {
                exit_code = code;
                is_ending = true;
                // On a system without subreapers, the group is the only way to reach the command's orphans. The call
                // fails if the group is empty, as it usually is.
                _ = killpg(command_pid, Signal::SIGKILL);
            }
            Ok(Event::NoProcessLeft) | Err(RecvTimeoutError::Disconnected) => return exit_code,
        }
    }
}

fn send(events: &Sender<Event>, event: Event) {
    // This fails only when the reaper is already exiting.
    _ = events.send(event);
}

fn listen_to_worker(mut worker: UnixStream, events: &Sender<Event>) {
    let mut byte = [0];
    while worker.read_exact(&mut byte).is_ok() {
        if let Ok(signal) = Signal::try_from(i32::from(byte[0])) {
            send(events, Event::Signal(signal));
        }
    }
    send(events, Event::WorkerDisconnected);
}

/// Waits for every child, the adopted orphans included.
fn reap_children(command_pid: Pid, events: &Sender<Event>) {
    loop {
        let code = match wait() {
            Ok(WaitStatus::Exited(pid, code)) if pid == command_pid => code as u8,
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == command_pid => SIGNAL_EXIT_CODE_BASE + signal as u8,
            Err(Errno::ECHILD) => break,
            _ => continue,
        };
        send(events, Event::CommandExited(code));
    }
    send(events, Event::NoProcessLeft);
}

/// Signals each descendant of the reaper, except for those in the first `skipped_depth` generations.
fn signal_descendants(signal: Signal, skipped_depth: usize) {
    let mut signaled = BTreeSet::new();
    // Other signals are sent in one round, so that a process which is started to clean up is left to run.
    let rounds = if signal == Signal::SIGSTOP { MAX_SIGSTOP_ROUNDS } else { 1 };
    for _ in 0..rounds {
        let count_before = signaled.len();
        for process in process_table::tree(getpid()) {
            if process.depth > skipped_depth && signaled.insert(process.pid) {
                // It may have exited since the table was read.
                _ = kill(process.pid, signal);
            }
        }
        if signaled.len() == count_before {
            break;
        }
    }
}
