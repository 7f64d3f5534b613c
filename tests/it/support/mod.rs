//! What the tests share: a bus, its callers, a repository, processes, and waiting for a condition.

mod bare;
mod bus;
mod caller;
mod crew;
mod marks;
mod process;
mod program;
mod repo;
mod slots;

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use serde_json::Value;

pub use self::{
    bare::{Bare, connect_as_service},
    bus::{Bus, UP_ON_FREE_PORTS, nats_server},
    caller::Caller,
    crew::Crew,
    process::{Process, children, is_alive, pids_outside, signal, state},
    program::crewbus,
    repo::Repo,
    slots::Slots,
};

/// The timeout of every wait. Only a test that is about to fail waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(90);

const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Waits until `condition` holds. At the timeout it panics with "gave up waiting until `what`".
#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let started_at = Instant::now();
    while !condition() {
        assert!(started_at.elapsed() < TIMEOUT, "gave up waiting until {what}");
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// How each of a task's attempts ended, oldest first.
pub fn outcomes(task: &Value) -> Vec<&str> {
    let attempts = task["history"].as_array().unwrap();
    attempts.iter().map(|attempt| attempt["outcome"].as_str().unwrap()).collect()
}

/// The lines that commands have written to a file so far. A file that does not exist yet has none.
pub fn lines(path: &Path) -> Vec<String> {
    let text = fs::read_to_string(path).unwrap_or_default();
    text.lines().map(str::to_owned).collect()
}

/// Writes a shell script that stands in for the program `name`, and returns a `PATH` on which it comes first.
pub fn shim(directory: &Path, name: &str, script: &str) -> String {
    let shims = directory.join("shims");
    fs::create_dir_all(&shims).unwrap();

    let program = shims.join(name);
    fs::write(&program, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();

    format!("{}:{}", shims.display(), std::env::var("PATH").unwrap())
}

/// The gateway's whole response to `GET /healthz`, from the status line on.
pub fn health_response(http_url: &str) -> String {
    let mut stream = TcpStream::connect(http_url.trim_start_matches("http://")).unwrap();
    stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();

    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

/// A path in the folder `shared` beside the repository, which holds other people's files. Panics if that folder is
/// absent.
///
/// A test that calls this belongs in a `mod needs_shared_files`, marked `#[ignore = "needs ../shared"]`. `tests/run`
/// runs such tests where the folder exists.
#[track_caller]
pub fn shared(path: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared");
    assert!(
        folder.is_dir(),
        "this test reads files from {}, which is absent; set WITHOUT_SHARED_FILES=1 to have tests/run skip it",
        folder.display()
    );
    folder.join(path)
}

/// Whether `unshare` can make user and mount namespaces here. Some systems forbid them.
#[cfg(target_os = "linux")]
pub fn has_namespaces() -> bool {
    let probe = std::process::Command::new("unshare").args(["-rm", "true"]).output();
    probe.is_ok_and(|output| output.status.success())
}
