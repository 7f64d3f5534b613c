//! Starting background processes, finding them, and sending them signals.

use std::{
    fs::{self, File},
    path::Path,
    process::{Child, Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tempfile::TempDir;

use super::until;

/// How much of the end of a process's output a failing test shows.
const SHOWN_OUTPUT_BYTES: usize = 3_000;

/// A background process. Dropping it kills it, and shows the end of its output if the test is failing.
pub struct Process {
    child: Child,
    /// Its arguments, which name it in a failing test's output.
    label: String,
    /// Holds the files `stdout` and `stderr`.
    output_folder: TempDir,
}

impl Process {
    /// Starts `command` with no input, and with its output going to files.
    pub fn spawn(command: &mut Command) -> Self {
        let output_folder = tempfile::tempdir().unwrap();
        let stdout = File::create(output_folder.path().join("stdout")).unwrap();
        let stderr = File::create(output_folder.path().join("stderr")).unwrap();
        let child = command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn().unwrap();

        let args: Vec<_> = command.get_args().collect();
        Self { child, label: format!("{args:?}"), output_folder }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What it has written to stdout so far.
    pub fn stdout(&self) -> String {
        fs::read_to_string(self.output_folder.path().join("stdout")).unwrap()
    }

    /// What it has written to stderr so far.
    pub fn stderr(&self) -> String {
        fs::read_to_string(self.output_folder.path().join("stderr")).unwrap()
    }

    /// Whether it has yet to exit.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for the first line of its stdout, which must be JSON, and returns it.
    pub fn ready(&mut self) -> Value {
        until("it prints a line", || self.stdout().contains('\n') || !self.is_running());

        let stdout = self.stdout();
        let first_line = stdout.lines().next().unwrap_or_default();
        serde_json::from_str(first_line).unwrap()
    }

    /// Sends it SIGKILL, and waits until it has exited.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Waits until it has exited, and returns its exit code. Panics if a signal ended it.
    #[track_caller]
    pub fn exit_code(&mut self) -> i32 {
        until(&format!("{} exits", self.label), || !self.is_running());
        self.child.wait().unwrap().code().expect("it was not killed")
    }

    /// Sends it SIGTERM, and returns its exit code.
    pub fn terminate(&mut self) -> i32 {
        signal(self.id(), Signal::SIGTERM);
        self.exit_code()
    }

    /// A worker's watchdog (`crewbus guard`) would outlive it, and spend a while looking for a bus that is gone.
    fn kill_with_watchdogs(&mut self) {
        let watchdogs = children(self.id(), " guard");
        self.kill();
        for watchdog in watchdogs {
            // It may have exited already.
            _ = kill(Pid::from_raw(watchdog as i32), Signal::SIGKILL);
        }
    }

    fn show_end_of_output(&self) {
        let output = format!("{}{}", self.stdout(), self.stderr());
        let start = output.ceil_char_boundary(output.len().saturating_sub(SHOWN_OUTPUT_BYTES));
        eprintln!("--- {}\n{}", self.label, &output[start..]);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_running() {
            self.kill_with_watchdogs();
        }
        if std::thread::panicking() {
            self.show_end_of_output();
        }
    }
}

/// Sends a signal to a process, which must exist.
pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

/// The letter that `ps` gives for a process's state, such as `T` for stopped. `None` if there is no such process.
pub fn state(pid: u32) -> Option<char> {
    ps(&["-o", "stat=", "-p", &pid.to_string()]).trim().chars().next()
}

/// Whether a process exists, and is not a zombie.
pub fn is_alive(pid: u32) -> bool {
    state(pid).is_some_and(|state| state != 'Z')
}

/// The ids of the children of `parent` whose command line contains `text`.
pub fn children(parent: u32, text: &str) -> Vec<u32> {
    let table = ps(&["-A", "-ww", "-o", "pid=,ppid=,args="]);

    let mut pids = Vec::new();
    for line in table.lines() {
        let mut columns = line.split_whitespace().map(str::parse::<u32>);
        let Some(Ok(pid)) = columns.next() else { continue };
        let Some(Ok(parent_pid)) = columns.next() else { continue };
        if parent_pid == parent && line.contains(text) {
            pids.push(pid);
        }
    }
    pids
}

fn ps(args: &[&str]) -> String {
    let output = Command::new("ps").args(args).output().expect("the tests need ps");
    String::from_utf8(output.stdout).unwrap()
}

/// Translates process ids from inside a sandbox into the ids that the test sees. The processes must still be running.
///
/// `line` is what `echo $(readlink /proc/self/ns/pid) PID...` wrote in the sandbox, such as `pid:[4026532] 7 8`. On a
/// system without PID namespaces it has only the ids, which need no translation.
pub fn pids_outside(line: &str) -> Vec<u32> {
    let Some((namespace_start, pids)) = line.split_once("] ") else {
        return line.split_whitespace().map(|pid| pid.parse().unwrap()).collect();
    };

    let namespace = format!("{namespace_start}]");
    pids.split_whitespace().map(|pid| pid_outside(&namespace, pid).expect("it is running")).collect()
}

fn pid_outside(namespace: &str, pid_inside: &str) -> Option<u32> {
    for entry in fs::read_dir("/proc").unwrap().flatten() {
        let Ok(pid) = entry.file_name().to_string_lossy().parse() else { continue };
        let folder = entry.path();
        let is_in_namespace = folder.join("ns/pid").read_link().is_ok_and(|link| link == Path::new(namespace));
        if is_in_namespace && innermost_pid(&folder).as_deref() == Some(pid_inside) {
            return Some(pid);
        }
    }
    None
}

/// The id that the process of a `/proc/PID` folder has in its own namespace. `None` if it has exited.
fn innermost_pid(process_folder: &Path) -> Option<String> {
    let status = fs::read_to_string(process_folder.join("status")).ok()?;
    let pids = status.lines().find(|line| line.starts_with("NSpid:"))?;
    pids.split('\t').next_back().map(str::to_owned)
}
