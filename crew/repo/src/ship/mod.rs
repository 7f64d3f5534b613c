//! Ships the tasks that the Chief has approved: puts their commits on the base branch, or runs the `ship` command.
//!
//! That is the only change that crewbus ever makes to the user's own branch.

mod command;
mod fast_forward;

use std::time::Duration;

use anyhow::Result;
use crewbus_protocol::{
    Name,
    delegation::{self, OfferSummary, StackEntry},
    task::Commit,
};
use tokio::time::sleep;

use crate::{
    Project,
    config::Config,
    git::Git,
    stack::{Rebuild, TaskCommit},
};

/// How often, and how far apart, shipping is tried while the user's own git keeps getting in between.
const MAX_TRIES: usize = 25;
const RETRY_PAUSE: Duration = Duration::from_millis(120);

/// An approved offer, on a stack that has passed its check.
pub struct Shipment<'a> {
    pub offer: &'a OfferSummary,
    /// The commit that the stack was checked on.
    pub base_commit: &'a Commit,
    /// The offer's tasks, and the handed-over ones beneath them, from the bottom up.
    pub tasks: &'a [StackEntry],
    /// Whether it may go on a newer commit than `base_commit`, provided that every patch stays the same.
    pub may_skip_check: bool,
}

pub enum Shipped {
    /// The base branch now has these commits.
    Landed(Vec<delegation::TaskCommit>),
    /// The `ship` command has succeeded. It holds a message with the command's output.
    HandedOver(String),
    /// The branch has moved, so the stack has to be replayed and checked first.
    NotYet,
}

impl Project {
    /// An error means that nothing was shipped, or that the `ship` command has failed.
    pub async fn ship(&self, shipment: &Shipment<'_>) -> Result<Shipped> {
        let signs = self.signs_commits().await?;
        // A signature is valid only under the user's own name.
        let git = if signs { self.git.clone() } else { self.git.clone().with_author(&Name::chief()) };
        let tasks = TaskCommit::read_all(&git, shipment.tasks).await?;

        for tries in 1.. {
            let tip = self.base_tip().await?;
            if tip.commit != *shipment.base_commit && !shipment.may_skip_check {
                break;
            }
            // Edits that the user begins while an approval waits for its check are no reason to refuse it.
            if tries == 1 && shipment.offer.replays == 0 {
                self.require_clean_worktree().await?;
            }
            let config = self.config_at(&tip.commit).await?;
            let Some(commits) = commits_on(&git, &config, &tasks, &tip.commit, signs).await? else { break };
            let Some(last) = commits.last().map(|last| last.commit.clone()) else { break };

            if let Some(script) = &config.ship {
                return Ok(Shipped::HandedOver(self.run_ship_command_once(script, &last, shipment, &config).await?));
            }
            match self.fast_forward(&tip, &last).await {
                Ok(()) => return Ok(Shipped::Landed(commits)),
                Err(error) if tries < MAX_TRIES && self.was_overtaken(&tip, &error).await? => sleep(RETRY_PAUSE).await,
                Err(error) => return Err(error),
            }
        }
        Ok(Shipped::NotYet)
    }

    /// Whether the user's settings have git sign every commit.
    async fn signs_commits(&self) -> Result<bool> {
        let settings = self.git.run(&["config", "--show-scope", "--type=bool", "--get-all", "commit.gpgSign"]).await?;
        // The last line is our own override.
        let mut users_settings = settings.lines().filter(|line| !line.starts_with("command\tfalse"));
        Ok(users_settings.next_back().is_some_and(|line| line.ends_with("true")))
    }
}

/// The tasks' commits on top of `tip`, or `None` if one of them would not have the same patch there.
async fn commits_on(
    git: &Git,
    config: &Config,
    tasks: &[TaskCommit],
    tip: &Commit,
    signs: bool,
) -> Result<Option<Vec<delegation::TaskCommit>>> {
    let mut rebuild = Rebuild::new(git, config, tip).with_signatures(signs);
    for task in tasks {
        rebuild.push(task).await?;
    }
    let replayed = rebuild.describe().await?;
    if !rebuild.returned.is_empty() || replayed.iter().any(|task| task.is_changed) {
        return Ok(None);
    }
    Ok(Some(replayed.into_iter().map(|task| delegation::TaskCommit { id: task.id, commit: task.commit }).collect()))
}
