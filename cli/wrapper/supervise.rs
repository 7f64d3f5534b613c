//! Runs a command only while the right that it works under is sure.

use std::{
    process::ExitStatus,
    time::{Duration, Instant},
};

use anyhow::Result;
use crewbus_protocol::{Refusal, spoken};
use nix::sys::signal::Signal;
use tokio::{process::Command, time::sleep};

use super::{
    keeper::{GLANCE, Keeper, Right},
    presence::{Presence, Stop},
};
use crate::group::Group;

const ASKED: &str = "stopped to ask something on the terminal, where nobody can answer";

pub enum Ended {
    Exited(ExitStatus),
    /// We killed it. The text says what it did.
    Aborted(String),
    Lost(Refusal),
    Stopped(Stop),
}

#[derive(Default)]
pub struct Terms<'a> {
    pub keeper: Option<&'a mut Keeper>,
    pub interactive: bool,
}

/// However it ends, nothing of the command's process group is left running.
pub async fn supervise(command: Command, presence: &mut Presence, mut terms: Terms<'_>) -> Result<Ended> {
    if let Some(keeper) = &mut terms.keeper {
        match presence.unless_stopped(keeper.confirmed()).await {
            Ok(Ok(())) => {}
            Ok(Err(refusal)) => return Ok(Ended::Lost(refusal)),
            Err(stop) => return Ok(Ended::Stopped(stop)),
        }
    }
    let mut group = Group::new()?;
    presence.guard.watch(Some(&group));
    if terms.interactive {
        group.take_terminal();
    }
    let ended = watch_over(&mut group, command, presence, &terms).await;
    drop(group);
    presence.guard.watch(None);
    ended
}

async fn watch_over(group: &mut Group, command: Command, presence: &mut Presence, terms: &Terms<'_>) -> Result<Ended> {
    let (mut child, mut frozen) = (group.spawn(command)?, false);
    presence.guard.watch(Some(group));
    let ended = loop {
        tokio::select! {
            status = child.wait() => return Ok(Ended::Exited(status?)),
            stop = presence.stopped() => break Ended::Stopped(stop),
            () = sleep(GLANCE) => {}
        }
        match terms.keeper.as_ref().map_or(Right::Held, |keeper| keeper.right()) {
            Right::Lost(refusal) => break Ended::Lost(refusal),
            // The bus may be restarting, and then the right is still ours. Only a refusal says that it is not.
            Right::Unconfirmed if !std::mem::replace(&mut frozen, true) => {
                group.signal(Signal::SIGSTOP);
                presence.say("no renewal has been answered in time, so the command is frozen until one is");
            }
            Right::Held if std::mem::take(&mut frozen) => {
                group.signal(Signal::SIGCONT);
                presence.say("renewed; the command goes on");
            }
            Right::Held if group.wants_terminal() => {
                break Ended::Aborted(ASKED.to_owned());
            }
            Right::Held | Right::Unconfirmed => {}
        }
    };
    // A command may tidy up when asked to stop, but not once it has no right to write.
    let signal = match ended {
        Ended::Stopped(Stop::Signal(signal)) if !frozen => signal,
        _ => Signal::SIGKILL,
    };
    group.stop(&mut child, signal).await?;
    Ok(ended)
}

/// Runs a command that needs no right, and gives how it exited or why it was killed. Dropping this kills it too.
pub async fn run_for(command: Command, limit: Duration) -> Result<Result<ExitStatus, String>> {
    let mut group = Group::new()?;
    let (mut child, began) = (group.spawn(command)?, Instant::now());
    loop {
        tokio::select! {
            biased;
            status = child.wait() => return Ok(Ok(status?)),
            () = sleep(GLANCE) => {}
        }
        if group.wants_terminal() {
            return Ok(Err(ASKED.to_owned()));
        }
        if began.elapsed() > limit {
            return Ok(Err(format!("took over {}", spoken(limit))));
        }
    }
}
