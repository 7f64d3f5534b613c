//! What the tests share: a bus, a repository, processes, and waiting for a condition.

mod bare;
mod bus;
mod process;
mod repo;

use std::{
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

pub use self::{
    bare::Bare,
    bus::{Bus, Caller, crewbus, nats_server},
    process::{Process, children, is_alive, signal, state},
    repo::Repo,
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
