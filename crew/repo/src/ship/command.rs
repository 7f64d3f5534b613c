//! Runs the project's own `ship` command, at most once for each approval.
//!
//! The user wrote the command and it needs their credentials, so it runs in their working tree, outside the sandbox.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Result, anyhow};
use crewbus_exec::{
    AGENT_VARIABLES, Capture, Exit, GIT_LOCATION_VARIABLES, OutputSink, Secrets, input_file, run_with_timeout,
    shell_command,
};
use crewbus_local::files::write_private;
use crewbus_protocol::task::Commit;
use serde::{Deserialize, Serialize};

use crate::Project;

const INTERRUPTED_MESSAGE: &str = "the ship command was interrupted; see whether it did its work before you ask again";

/// How the command ended, with the message for the user.
#[derive(Clone, Serialize, Deserialize)]
enum ShipOutcome {
    #[serde(rename = "Ok")]
    Succeeded(String),
    #[serde(rename = "Err")]
    Failed(String),
}

/// The commit that the command was run on, and the outcome. It is stored as a JSON array.
///
/// It is on disk from before the command starts until the ledger has the outcome, so a crash in between cannot make
/// the command run twice.
#[derive(Serialize, Deserialize)]
struct ShipRecord(Commit, ShipOutcome);

impl Project {
    /// Runs the command on `commit`, unless the record shows that it has been run on it already.
    pub(super) async fn run_ship_command_once(
        &self,
        script: &str,
        commit: &Commit,
        timeout: Duration,
    ) -> Result<String> {
        let outcome = match self.read_ship_record() {
            Some(ShipRecord(recorded_commit, outcome)) if recorded_commit == *commit => outcome,
            _ => {
                self.require_clean_worktree().await?;
                // This record stays if we are killed while the command runs.
                self.write_ship_record(commit, ShipOutcome::Failed(INTERRUPTED_MESSAGE.to_owned()))?;
                let outcome = self.run_ship_command(script, commit, timeout).await?;
                self.write_ship_record(commit, outcome.clone())?;
                outcome
            }
        };
        match outcome {
            ShipOutcome::Succeeded(message) => Ok(message),
            ShipOutcome::Failed(message) => Err(anyhow!(message)),
        }
    }

    async fn run_ship_command(&self, script: &str, commit: &Commit, timeout: Duration) -> Result<ShipOutcome> {
        let tasks = self.included_tasks(commit).await?;
        let task_list: String = tasks.iter().map(|task| format!("- {}: {}\n", task.id, task.title)).collect();
        let base_branch = self.base_branch()?;

        let mut command = shell_command(script);
        for name in AGENT_VARIABLES.iter().chain(&GIT_LOCATION_VARIABLES) {
            command.env_remove(name);
        }
        command.current_dir(self.main_worktree()).stdin(input_file(&task_list)?);
        command.env("CREWBUS_COMMIT", commit.as_str());
        command.env("CREWBUS_BASE", base_branch.strip_prefix("refs/heads/").unwrap_or(&base_branch));

        let sink = OutputSink { secrets: Secrets::from_environment(), echo_to_stderr: false, log_file: None };
        let capture = Capture::attach(&mut command, &sink)?;
        let exit = run_with_timeout(command, timeout).await?;
        let output = capture.finish().await;

        Ok(match exit {
            Exit::Status(status) if status.success() => {
                let message = format!("Your ship command ran successfully on commit {}.\n{output}", commit.short());
                ShipOutcome::Succeeded(message.trim_end().to_owned())
            }
            Exit::Status(status) => ShipOutcome::Failed(format!("the ship command ended with {status}\n{output}")),
            Exit::Killed(reason) => ShipOutcome::Failed(format!("the ship command {reason}\n{output}")),
        })
    }

    /// Removes the record of the command's last run. Call it once the ledger has the outcome.
    pub fn clear_ship_record(&self) -> Result<()> {
        Ok(crewbus_exec::files::remove(&self.ship_record_path())?)
    }

    fn read_ship_record(&self) -> Option<ShipRecord> {
        let bytes = fs::read(self.ship_record_path()).ok()?;
        serde_json::from_slice(&bytes).ok()
    }

    fn write_ship_record(&self, commit: &Commit, outcome: ShipOutcome) -> Result<()> {
        let json = serde_json::to_string(&ShipRecord(commit.clone(), outcome))?;
        write_private(&self.ship_record_path(), &json)
    }

    fn ship_record_path(&self) -> PathBuf {
        self.common_dir.join("crewbus/ship.json")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_ship_record_keeps_its_stored_form() {
        let commit = "a".repeat(40);
        for (outcome, stored) in [
            (ShipOutcome::Succeeded("pushed".to_owned()), json!([commit, { "Ok": "pushed" }])),
            (ShipOutcome::Failed("no remote".to_owned()), json!([commit, { "Err": "no remote" }])),
        ] {
            assert_eq!(json!(ShipRecord(commit.parse().unwrap(), outcome)), stored);
        }
    }
}
