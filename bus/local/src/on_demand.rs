//! A local bus that starts when a session or a command needs one, and runs until `crewbus stop`.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use anyhow::{Result, bail};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    connection::LOOPBACK,
    environment::{is_in_slot, variable},
    files::{acquire_lock, is_locked, open_lock_file},
    home::Home,
};

/// Holds the bus's process id. The bus keeps it locked for as long as it runs.
const PID_FILE: &str = "on-demand.pid";

/// Starts the bus, and waits until it is ready. `program` runs `crewbus`, detached from this process.
///
/// It does nothing if there is a bus to use already, or inside a slot, where nobody would use the new bus or stop it.
pub fn start(mut program: Command) -> Result<()> {
    let home = Home::find()?;
    if variable("CREWBUS_URL").is_some() || is_in_slot() || home.is_up() {
        return Ok(());
    }
    let _start_lock = acquire_lock(&home.join("on-demand.lock"))?;
    if home.is_up() {
        return Ok(());
    }
    if let Some(last) = home.address()
        && !last.nats_url.starts_with(&format!("nats://{LOOPBACK}:"))
    {
        bail!("the bus at {} is down, and was started by hand with flags of its own; start it again", last.nats_url);
    }

    let log_path = home.join("on-demand.log");
    program.args(["up", "--on-demand", "--port=0", "--http-port=0"]);
    program.env("CREWBUS_HOME", home.path()).current_dir(home.path());
    let mut launcher = program.stdout(Stdio::piped()).stderr(File::create(&log_path)?).spawn()?;

    // `up` prints one line when it is ready, and none if it fails.
    let mut ready_line = String::new();
    BufReader::new(launcher.stdout.take().expect("it is piped")).read_line(&mut ready_line)?;
    launcher.wait()?;
    if ready_line.is_empty() && !home.is_up() {
        let log = fs::read_to_string(log_path)?;
        bail!("the bus did not start: {}", log.trim().trim_start_matches("crewbus: "));
    }
    Ok(())
}

/// Marks this process as the bus that was started on demand, until the returned file is closed.
pub fn register(home: &Home) -> Result<File> {
    nix::unistd::setsid()?;
    let lock = acquire_lock(&home.join(PID_FILE))?;
    fs::write(home.join(PID_FILE), std::process::id().to_string())?;
    Ok(lock)
}

pub fn is_running(home: &Home) -> bool {
    is_locked(&home.join(PID_FILE))
}

/// Stops the bus and waits until it has exited. Returns whether there was one to stop.
pub fn stop(home: &Home) -> Result<bool> {
    if !is_running(home) {
        return Ok(false);
    }
    let pid = fs::read_to_string(home.join(PID_FILE))?.parse()?;
    kill(Pid::from_raw(pid), Signal::SIGTERM)?;
    open_lock_file(&home.join(PID_FILE))?.lock_shared()?;
    Ok(true)
}
