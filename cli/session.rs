//! The flags that every command has, and the connection and the output that follow from them.

use anyhow::Result;
use crewbus_hooks::{
    git_hooks, guards,
    identity::{self, ChiefFlag, Identity},
};
pub use crewbus_hooks::{identity::Intent, local_bus::endpoint};
use crewbus_nats::Client;
use crewbus_protocol::{Name, error::success_reply, token::Token};
use crewbus_worker::ConnectOptions;
use serde::Serialize;

use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Session {
    /// Print one JSON object, the same as the reply on the wire
    #[arg(long, global = true)]
    pub json: bool,
    /// Let this command make changes as the Chief, even though it is not run from a terminal
    #[arg(long, global = true)]
    chief: bool,
    /// Act on behalf of another name; the ledger records both names
    #[arg(long = "as", global = true, value_name = "NAME")]
    acting_as: Option<Name>,
    /// Whether an agent gave `--chief`, and the Chief has approved this very command line.
    #[arg(skip)]
    is_approved: bool,
}

impl Session {
    fn identity(&self) -> Identity {
        let chief_flag = if self.is_approved {
            ChiefFlag::Approved
        } else if self.chief {
            ChiefFlag::Given
        } else {
            ChiefFlag::Absent
        };
        Identity { chief_flag, acting_as: self.acting_as.clone() }
    }

    /// Fails if an agent has given `--chief` without the Chief's approval. Call it before running any command.
    pub async fn check_chief_flag(&mut self) -> Result<()> {
        if self.chief && identity::is_agent() {
            guards::require_approval_of_chief_flag(Box::pin(self.connect(Intent::Read))).await?;
            self.is_approved = true;
        }
        Ok(())
    }

    /// The token with which the command connects.
    pub fn token(&self, intent: Intent) -> Result<Token> {
        self.identity().token(intent)
    }

    /// Fails unless the command may use the Chief's credentials on this machine.
    pub fn permit(&self, intent: Intent) -> Result<()> {
        self.identity().check_chief_access(intent)
    }

    /// How a worker, a judge or a replay reaches the bus.
    pub fn connect_options(&self) -> Result<ConnectOptions> {
        Ok(ConnectOptions { endpoint: endpoint()?, token: self.token(Intent::Change)? })
    }

    pub async fn connect(&self, intent: Intent) -> Result<Client> {
        // A hook manager may have overwritten the guards while no session was open to notice.
        if let Err(error) = git_hooks::restore_in_current_project() {
            output::warn(format!("git's hooks lack crewbus's guards: {error:#}"));
        }
        self.identity().connect(intent).await
    }

    /// Prints a result: as JSON with `--json`, and otherwise as the text that `describe` returns.
    pub fn show<T: Serialize>(&self, result: &T, describe: impl FnOnce(&T) -> String) -> Result<()> {
        let text = if self.json { success_reply(result) } else { describe(result) };
        Ok(output::print(&text)?)
    }
}
