//! A local bus that starts when a session or a command of an attached project needs one, and runs until `stop`.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    process::Stdio,
};

use anyhow::{Result, bail};
use crewbus_exec::{AGENT_VARIABLES, detached};
use crewbus_harness::Harness;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::LOOPBACK;
use crate::{
    home::{Home, is_locked, lock_file, locked, variable},
    session,
};

/// The bus holds this while it lives, and it has its process id.
const LIFE: &str = "on-demand.pid";

/// Does nothing if there is a bus to use. Nor does it in a slot, where nobody would use that bus or stop it.
pub fn start() -> Result<()> {
    let home = Home::find()?;
    if variable("CREWBUS_URL").is_some() || session::is_in_slot() || home.is_up() {
        return Ok(());
    }
    let _turn = locked(&home.join("on-demand.lock"))?;
    if home.is_up() {
        return Ok(());
    }
    if let Some(last) = home.address().filter(|last| !last.nats_url.starts_with(&format!("nats://{LOOPBACK}:"))) {
        bail!("the bus at {} is down, and was started by hand with flags of its own; start it again", last.nats_url);
    }
    let (log, mut up) = (home.join("on-demand.log"), detached()?);
    AGENT_VARIABLES.iter().chain(&Harness::session_variables()).for_each(|name| _ = up.env_remove(name));
    up.args(["up", "--on-demand", "--port=0", "--http-port=0"])
        .env("CREWBUS_HOME", home.path())
        .current_dir(home.path());
    let (mut shell, mut ready) = (up.stdout(Stdio::piped()).stderr(File::create(&log)?).spawn()?, String::new());
    BufReader::new(shell.stdout.take().expect("it is piped")).read_line(&mut ready)?;
    shell.wait()?;
    if ready.is_empty() && !home.is_up() {
        bail!("the bus did not start: {}", std::fs::read_to_string(log)?.trim().trim_start_matches("crewbus: "));
    }
    Ok(())
}

/// The bus's own side. It counts as started on demand until the file is closed.
pub fn announce(home: &Home) -> Result<File> {
    nix::unistd::setsid()?;
    let life = locked(&home.join(LIFE))?;
    Ok(std::fs::write(home.join(LIFE), std::process::id().to_string()).map(|()| life)?)
}

pub fn is_running(home: &Home) -> bool {
    is_locked(&home.join(LIFE))
}

/// Whether there was one to stop.
pub fn stop(home: &Home) -> Result<bool> {
    if !is_running(home) {
        return Ok(false);
    }
    kill(Pid::from_raw(std::fs::read_to_string(home.join(LIFE))?.parse()?), Signal::SIGTERM)?;
    Ok(lock_file(&home.join(LIFE))?.lock_shared().map(|()| true)?)
}
