//! What the tests share: a bus, a repository, processes, and waiting for a condition.

mod bare;
mod bus;
mod crew;
mod marks;
mod process;
mod repo;
mod slots;

use std::{
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

pub use self::{
    bare::Bare,
    bus::{Bus, Caller, crewbus, nats_server},
    crew::Crew,
    process::{Process, children, is_alive, pids_outside, signal, state},
    repo::Repo,
    slots::Slots,
};

/// Only a test that is about to fail waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// How each of a task's attempts ended.
pub fn outcomes(task: &serde_json::Value) -> Vec<&str> {
    task["history"].as_array().unwrap().iter().map(|attempt| attempt["outcome"].as_str().unwrap()).collect()
}

/// The lines that commands have left in a file so far.
pub fn lines(path: &Path) -> Vec<String> {
    std::fs::read_to_string(path).unwrap_or_default().lines().map(str::to_owned).collect()
}

/// Writes a shell script that goes by a program's name, and gives a `PATH` on which it comes first.
pub fn shim(directory: &Path, name: &str, script: &str) -> String {
    use std::os::unix::fs::PermissionsExt;
    let program = directory.join("shims").join(name);
    std::fs::create_dir_all(program.parent().unwrap()).unwrap();
    std::fs::write(&program, format!("#!/bin/sh\n{script}\n")).unwrap();
    std::fs::set_permissions(&program, std::fs::Permissions::from_mode(0o755)).unwrap();
    format!("{}:{}", program.parent().unwrap().display(), std::env::var("PATH").unwrap())
}

/// Straight to the descriptor, since the test runner hides what a passing test prints.
fn skip(why: &str) {
    _ = writeln!(std::io::stderr(), "SKIPPED {}: {why}", std::thread::current().name().unwrap_or("a test"));
}

/// A file of other people's, from the folder beside the repository. Without that folder the test says that it skips.
pub fn shared(path: &str) -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared");
    if !folder.exists() {
        skip("../shared is absent");
        return None;
    }
    Some(folder.join(path))
}

/// Some systems forbid user namespaces. CI must have them.
#[cfg(target_os = "linux")]
pub fn has_namespaces() -> bool {
    let allowed = std::process::Command::new("unshare")
        .args(["-rm", "true"])
        .output()
        .is_ok_and(|output| output.status.success());
    if !allowed {
        assert!(std::env::var_os("CI").is_none(), "this test needs unshare and user namespaces");
        skip("it needs unshare and user namespaces");
    }
    allowed
}
