//! Runs the project's own `ship` command, at most once for each approval.
//!
//! The user wrote the command and it needs their credentials, so it runs in their working tree, outside the sandbox.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, anyhow};
use crewbus_exec::{
    AGENT_VARIABLES, Capture, Exit, GIT_LOCATION_VARIABLES, OutputSink, Secrets, input_file, run_with_timeout,
    shell_command,
};
use crewbus_local::files::write_private;
use crewbus_protocol::{
    delegation::{OfferSummary, StackEntry},
    sanitize_line,
    task::Commit,
};
use serde::{Deserialize, Serialize};

use super::Shipment;
use crate::{Project, config::Config, config_values::Script};

const INTERRUPTED_MESSAGE: &str = "the ship command was interrupted; see whether it did its work before you try again";

/// How the command ended, with the message for the user.
///
/// It is on disk from before the command starts until the ledger has the outcome, so a crash in between cannot make
/// the command run twice.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ShipOutcome {
    Succeeded(String),
    Failed(String),
}

impl Project {
    /// Runs the command on `commit`, unless the record shows that it has been run for this approval already.
    pub(super) async fn run_ship_command_once(
        &self,
        script: &Script,
        commit: &Commit,
        shipment: &Shipment<'_>,
        config: &Config,
    ) -> Result<String> {
        let record = self.ship_record_path(shipment.offer);
        let outcome = match fs::read(&record) {
            Ok(json) => serde_json::from_slice(&json)?,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // This record stays if we are killed while the command runs.
                write_record(&record, &ShipOutcome::Failed(INTERRUPTED_MESSAGE.to_owned()))?;
                let outcome = self.run_ship_command(&script.0, commit, shipment, config.check_timeout()).await?;
                write_record(&record, &outcome)?;
                outcome
            }
            Err(error) => return Err(error.into()),
        };
        match outcome {
            ShipOutcome::Succeeded(message) => Ok(message),
            ShipOutcome::Failed(message) => Err(anyhow!(message)),
        }
    }

    async fn run_ship_command(
        &self,
        script: &str,
        commit: &Commit,
        shipment: &Shipment<'_>,
        timeout: Duration,
    ) -> Result<ShipOutcome> {
        let describe = |task: &StackEntry| format!("- {}\n", sanitize_line(format!("{}: {}", task.id, task.title)));
        let task_list: String = shipment.tasks.iter().map(describe).collect();
        let base_branch = self.base_branch().await?;
        let worktree = self.git.worktree_of(&self.base_tip().await?.reference).await?;

        let mut command = shell_command(script);
        for name in AGENT_VARIABLES.iter().chain(&GIT_LOCATION_VARIABLES) {
            command.env_remove(name);
        }
        command.current_dir(worktree.as_deref().unwrap_or(self.users_worktree())).stdin(input_file(&task_list)?);
        command.env("CREWBUS_COMMIT", commit.as_str());
        command.env("CREWBUS_BASE", base_branch.as_str());

        let sink = OutputSink { secrets: Secrets::from_environment(), echo_to_stderr: false, log: None };
        let capture = Capture::attach(&mut command, &sink)?;
        let exit = run_with_timeout(command, timeout).await?;
        let output = capture.finish().await;

        Ok(match exit {
            Exit::Status(status) if status.success() => {
                let message = format!("Your ship command ran successfully on commit {}.\n{output}", commit.short());
                ShipOutcome::Succeeded(message.trim_end().to_owned())
            }
            Exit::Status(status) => ShipOutcome::Failed(format!("the ship command failed ({status})\n{output}")),
            Exit::Killed(reason) => ShipOutcome::Failed(format!("the ship command {reason}\n{output}")),
        })
    }

    /// Removes the record of the command's run for an offer. Call it once the ledger has the outcome.
    pub fn clear_ship_record(&self, offer: &OfferSummary) -> Result<()> {
        Ok(crewbus_exec::files::remove(&self.ship_record_path(offer))?)
    }

    fn ship_record_path(&self, offer: &OfferSummary) -> PathBuf {
        self.common_dir.join(format!("crewbus/ship-{}-{}.json", offer.number, offer.commit.short()))
    }
}

fn write_record(path: &Path, outcome: &ShipOutcome) -> Result<()> {
    write_private(path, &serde_json::to_string(outcome)?)
}
