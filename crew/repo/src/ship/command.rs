//! The project's own `ship` command, which runs at most once for an approval.
//!
//! It is the owner's, and needs their credentials, so it runs in their tree and outside the sandbox.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Result, anyhow};
use crewbus_exec::{
    AGENT_VARIABLES, Capture, Exit, GIT_LOCATION_VARIABLES, OutputSink, Secrets, input_file, run_with_timeout,
    shell_command,
};
use crewbus_local::home::write_private;
use crewbus_protocol::task::Commit;
use serde::{Deserialize, Serialize};

use crate::Project;

const INTERRUPTED: &str = "the ship command was interrupted; see whether it did its work before you ask again";

/// What it said, or why it failed.
type Outcome = Result<String, String>;

/// Is on disk from before the command starts until the ledger has its outcome.
#[derive(Serialize, Deserialize)]
struct Record(Commit, Outcome);

impl Project {
    fn ship_record(&self) -> PathBuf {
        self.common.join("crewbus/ship.json")
    }

    /// For when the ledger has the outcome.
    pub fn forget_ship_command(&self) -> Result<()> {
        Ok(crewbus_exec::files::remove(&self.ship_record())?)
    }

    pub(super) async fn run_ship_command_once(&self, script: &str, commit: &Commit, limit: Duration) -> Result<String> {
        let earlier = fs::read(self.ship_record()).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let outcome = match earlier {
            Some(Record(tried, outcome)) if tried == *commit => outcome,
            _ => {
                self.require_clean().await?;
                self.record(commit, Err(INTERRUPTED.to_owned()))?;
                let outcome = self.run_ship_command(script, commit, limit).await?;
                self.record(commit, outcome.clone())?;
                outcome
            }
        };
        outcome.map_err(|why| anyhow!(why))
    }

    fn record(&self, commit: &Commit, outcome: Outcome) -> Result<()> {
        write_private(&self.ship_record(), &serde_json::to_string(&Record(commit.clone(), outcome))?)
    }

    async fn run_ship_command(&self, script: &str, commit: &Commit, limit: Duration) -> Result<Outcome> {
        let tasks = self.included_tasks(commit).await?;
        let listed: String = tasks.iter().map(|task| format!("- {}: {}\n", task.id, task.title)).collect();
        let base = self.base_name()?;
        let mut command = shell_command(script);
        for name in AGENT_VARIABLES.iter().chain(&GIT_LOCATION_VARIABLES) {
            command.env_remove(name);
        }
        command.current_dir(self.own_tree()).stdin(input_file(&listed)?);
        command.env("CREWBUS_COMMIT", commit.as_str());
        command.env("CREWBUS_BASE", base.strip_prefix("refs/heads/").unwrap_or(&base));
        let sink = OutputSink { secrets: Secrets::of_environment(), echo: false, log: None };
        let capture = Capture::attach(&mut command, &sink)?;
        let exit = run_with_timeout(command, limit).await?;
        let said = capture.finish().await;
        Ok(match exit {
            Exit::Status(status) if status.success() => {
                Ok(format!("Your ship command has had {}.\n{said}", commit.short()).trim_end().to_owned())
            }
            Exit::Status(status) => Err(format!("the ship command ended with {status}\n{said}")),
            Exit::Killed(why) => Err(format!("the ship command {why}\n{said}")),
        })
    }
}
