//! Commands for whoever runs the bus. `crewbus_server` does their work.
//!
//! Most use the services' credentials instead of a token, since a token is valid in only one workspace.

pub mod backup;
pub mod broker;
pub mod broker_config;
pub mod doctor;
pub mod ledger;
pub mod notify;
pub mod restore;
pub mod serve;
pub mod services;
mod tls;
pub mod up;
pub mod workspace;

use anyhow::Result;
use crewbus_local::environment::variable;
use crewbus_nats::ServiceConnections;
use crewbus_protocol::{Code, Name, pluralize, token::Token};
use crewbus_server::ledger::FileSummary;

use crate::{
    output::note,
    session::{Intent, Session},
};

/// Connects with the services' credentials, if the caller is the Chief.
///
/// An agent's shell can read those credentials in the home. This check keeps it from using them by accident.
async fn connect_as_operator(session: &Session, intent: Intent) -> Result<ServiceConnections> {
    if let Some(text) = variable("CREWBUS_TOKEN") {
        let token: Token = text.parse()?;
        if token.name != Name::chief() {
            let message = format!("this is for whoever runs the bus, and you are {}; ask the Chief", token.name);
            return Err(Code::Forbidden.because(message).into());
        }
    } else if variable("CREWBUS_SERVICE_CREDS").is_none() {
        session.permit(intent)?;
    }
    crewbus_server::connect().await
}

/// Prints a sentence about finding or downloading `nats-server`.
pub fn print_progress(text: &str) {
    note(text);
}

/// Describes the ledgers in a file. `action` is what was done to them, such as "Saved".
fn describe_file(action: &str, summary: &FileSummary) -> String {
    let records = pluralize(summary.records as usize, "record");
    let mut text = format!("{action} {records}. Keep the heads elsewhere, for `crewbus ledger verify --head`:");
    for (workspace, ledger) in &summary.workspaces {
        text += &format!("\n  {workspace}  {}", ledger.head);
    }
    text
}
