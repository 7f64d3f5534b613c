//! The project's own `ship` command, which runs at most once for an approval.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, anyhow};
use crewbus_protocol::task::Commit;

use super::cargo;
use crate::{
    home::write_private,
    project::{Project, git::REDIRECTS},
    wrapper::{
        VARIABLES, as_file,
        capture::{Capture, Outlet, Secrets},
        run_for, shell,
    },
};

const INTERRUPTED: &str = "the ship command was interrupted; see whether it did its work before you ask again";

/// What it said, or why it failed.
type Outcome = Result<String, String>;

/// Holds the outcome from before the command starts until the ledger has it.
fn memo(project: &Project) -> PathBuf {
    project.common.join("crewbus/ship.json")
}

pub fn forget(project: &Project) {
    _ = std::fs::remove_file(memo(project));
}

async fn run(project: &Project, script: &str, commit: &Commit, limit: Duration) -> Result<Outcome> {
    let tasks: String =
        cargo::merges(project, commit)?.iter().map(|task| format!("- {}: {}\n", task.id, task.title)).collect();
    let (mut command, base) = (shell(script), project.base_name()?);
    VARIABLES.iter().chain(&REDIRECTS).for_each(|name| _ = command.env_remove(name));
    command.current_dir(project.own_tree()).stdin(as_file(&tasks)?);
    command
        .env("CREWBUS_COMMIT", commit.as_str())
        .env("CREWBUS_BASE", base.strip_prefix("refs/heads/").unwrap_or(&base));
    let capture =
        Capture::attach(&mut command, &Outlet { secrets: Secrets::of_environment(), echo: false, log: None })?;
    let (ending, said) = (run_for(command, limit).await?, capture.finish());
    Ok(match ending {
        Ok(status) if status.success() => {
            Ok(format!("Your ship command has had {}.\n{said}", commit.short()).trim_end().to_owned())
        }
        Ok(status) => Err(format!("the ship command ended with {status}\n{said}")),
        Err(why) => Err(format!("the ship command {why}\n{said}")),
    })
}

pub async fn run_once(project: &Project, script: &str, commit: &Commit, limit: Duration) -> Result<String> {
    let keep = |outcome: &Outcome| write_private(&memo(project), &serde_json::to_string(&(commit, outcome))?);
    let earlier =
        std::fs::read(memo(project)).ok().and_then(|bytes| serde_json::from_slice::<(Commit, Outcome)>(&bytes).ok());
    let outcome = match earlier.filter(|(tried, _)| tried == commit) {
        Some((_, outcome)) => outcome,
        None => {
            project.require_clean()?;
            keep(&Err(INTERRUPTED.to_owned()))?;
            let outcome = run(project, script, commit, limit).await?;
            keep(&outcome).map(|()| outcome)?
        }
    };
    outcome.map_err(|why| anyhow!(why))
}
