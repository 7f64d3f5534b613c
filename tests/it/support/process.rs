use std::{
    fs::File,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tempfile::TempDir;

use super::until;

/// A child that is killed when the test ends, and whose output is shown if the test fails.
pub struct Process {
    child: Child,
    label: String,
    files: TempDir,
}

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

fn ps(args: &[&str]) -> String {
    String::from_utf8(Command::new("ps").args(args).output().expect("the tests need ps").stdout).unwrap()
}

/// The letter that `ps` gives for a process's state.
pub fn state(pid: u32) -> Option<char> {
    ps(&["-o", "stat=", "-p", &pid.to_string()]).trim().chars().next()
}

pub fn is_alive(pid: u32) -> bool {
    state(pid).is_some_and(|state| state != 'Z')
}

/// The children of `parent` whose command line holds `text`.
pub fn children(parent: u32, text: &str) -> Vec<u32> {
    let own = |line: &str| {
        let mut words = line.split_whitespace().map(str::parse::<u32>);
        let (pid, ppid) = (words.next()?.ok()?, words.next()?.ok()?);
        (ppid == parent && line.contains(text)).then_some(pid)
    };
    ps(&["-A", "-ww", "-o", "pid=,ppid=,args="]).lines().filter_map(own).collect()
}

/// Reads what `echo $(readlink /proc/self/ns/pid) ID...` wrote, and gives the ids that those processes have outside
/// their sandbox. They must still be running.
pub fn pids_outside(line: &str) -> Vec<u32> {
    let Some((namespace, ids)) = line.split_once("] ") else {
        return line.split_whitespace().map(|id| id.parse().unwrap()).collect();
    };
    let outside = |inner: &str| {
        let is_it = |process: &PathBuf| {
            let status = std::fs::read_to_string(process.join("status")).unwrap_or_default();
            let own =
                status.lines().find(|line| line.starts_with("NSpid:")).and_then(|line| line.split('\t').next_back());
            own == Some(inner)
                && process.join("ns/pid").read_link().is_ok_and(|link| link == Path::new(&format!("{namespace}]")))
        };
        let processes = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        processes.filter(is_it).find_map(|process| process.file_name()?.to_str()?.parse().ok()).expect("it is running")
    };
    ids.split_whitespace().map(outside).collect()
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let files = tempfile::tempdir().unwrap();
        let [out, err] = ["out", "err"].map(|name| File::create(files.path().join(name)).unwrap());
        let child = command.stdin(Stdio::null()).stdout(out).stderr(err).spawn().unwrap();
        Self { child, label: format!("{:?}", command.get_args().collect::<Vec<_>>()), files }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    pub fn stdout(&self) -> String {
        std::fs::read_to_string(self.file("out")).unwrap()
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(self.file("err")).unwrap()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Its first line, which is JSON.
    pub fn ready(&mut self) -> Value {
        until("it prints a line", || self.stdout().contains('\n') || !self.is_running());
        serde_json::from_str(self.stdout().lines().next().unwrap_or_default()).unwrap()
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> i32 {
        until(&format!("{} exits", self.label.clone()), || !self.is_running());
        self.child.wait().unwrap().code().expect("it was not killed")
    }

    pub fn terminate(&mut self) -> i32 {
        signal(self.id(), Signal::SIGTERM);
        self.exit_code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A wrapper's guard would otherwise spend a while looking for a bus that is gone.
        if self.is_running() {
            let guards = children(self.id(), " guard");
            self.kill();
            guards.into_iter().for_each(|guard| _ = kill(Pid::from_raw(guard as i32), Signal::SIGKILL));
        }
        if std::thread::panicking() {
            let said = format!("{}{}", self.stdout(), self.stderr());
            eprintln!("--- {}\n{}", self.label, &said[said.ceil_char_boundary(said.len().saturating_sub(3_000))..]);
        }
    }
}
