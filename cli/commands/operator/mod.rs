//! Commands for whoever runs the bus. They use the services' credentials, since no token reaches across workspaces.

pub mod backup;
pub mod broker;
pub mod broker_config;
pub mod doctor;
pub mod file;
pub mod ledger;
pub mod notify;
pub mod restore;
pub mod serve;
pub mod services;
pub mod up;
pub mod workspace;

use anyhow::Result;
use crewbus_local::environment::variable;
use crewbus_nats::{LedgerStream, ServiceConnections};
use crewbus_protocol::{Code, Name, Workspace, token::Token};

use crate::{
    bus,
    session::{Intent, Session},
};

/// An agent's shell can read the credentials in the home, but must not use them by accident.
async fn connect(session: &Session, intent: Intent) -> Result<ServiceConnections> {
    match variable("CREWBUS_TOKEN").map(|text| text.parse::<Token>()).transpose()? {
        Some(token) if token.name != Name::chief() => {
            return Err(Code::Forbidden
                .because(format!("this is for whoever runs the bus, and you are {}; ask the Chief", token.name))
                .into());
        }
        None if variable("CREWBUS_SERVICE_CREDS").is_none() => session.permit(intent)?,
        _ => {}
    }
    bus::connect().await
}

async fn existing(links: &ServiceConnections, workspace: &Workspace) -> Result<LedgerStream> {
    let missing =
        || Code::NotFound.because(format!("there is no workspace {workspace}; `crewbus workspace list` shows them"));
    Ok(LedgerStream::find(&links.ledger, workspace).await?.ok_or_else(missing)?)
}
