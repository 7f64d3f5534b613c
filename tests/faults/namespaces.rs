//! Running a test again inside new user, network, mount and PID namespaces.
//!
//! There the test is root, so it can make hosts and disks without touching the machine. The namespaces end with the
//! test, and so does every process in them.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use crate::compose::PROGRAM;

/// This variable is set only inside the namespaces. It names a temporary folder that both runs can use.
const SCRATCH_VARIABLE: &str = "CREWBUS_FAULTS_SCRATCH";

/// The inner run writes this file in that folder when it has passed. Its exit code alone proves nothing, because a test
/// program also succeeds when no test has the name that it was given.
const PASSED_FILE: &str = "passed";

/// Runs `body` inside new namespaces, and gives it a temporary folder. `test_name` is the calling test's full name.
pub fn run_in_namespaces(test_name: &str, body: impl FnOnce(&Path)) {
    let Some(scratch) = env::var_os(SCRATCH_VARIABLE) else {
        run_test_again_inside(test_name);
        return;
    };

    let scratch = Path::new(&scratch);
    body(scratch);
    fs::write(scratch.join(PASSED_FILE), "").unwrap();
}

fn run_test_again_inside(test_name: &str) {
    let probe = unshare().args(["ip", "link"]).output();
    let has_namespaces = probe.as_ref().is_ok_and(|output| output.status.success());
    assert!(has_namespaces, "the fault suite needs unshare, ip (iproute2) and user namespaces: {probe:?}");

    let scratch = tempfile::tempdir().unwrap();
    download_broker(scratch.path());

    let status = unshare()
        .arg(env::current_exe().unwrap())
        .args([test_name, "--exact", "--ignored", "--nocapture"])
        .env(SCRATCH_VARIABLE, scratch.path())
        .status()
        .unwrap();
    if !status.success() {
        let logs = scratch.keep();
        panic!("the fault suite failed; the processes' logs are in {}", logs.display());
    }
    assert!(scratch.path().join(PASSED_FILE).exists(), "no test named {test_name} ran in the namespaces");
}

/// A command that runs its arguments in new namespaces.
fn unshare() -> Command {
    // `ip` is often in a folder that only root has on its `PATH`.
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default());

    let mut command = Command::new("unshare");
    command
        .args(["--user", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"])
        .env("PATH", path);
    command
}

/// Starts a bus once, which downloads `nats-server` if the machine has none. The namespaces cannot reach the network.
fn download_broker(scratch: &Path) {
    let mut up = Command::new(PROGRAM)
        .args(["up", "--port", "0", "--http-port", "0"])
        .env("CREWBUS_HOME", scratch.join("fetch"))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let first_line = BufReader::new(up.stdout.take().unwrap()).lines().next();
    up.kill().unwrap();
    up.wait().unwrap();

    assert!(first_line.is_some(), "no broker could be found");
}
