//! What `a2a add` and `ofp add` share.

use anyhow::Result;
use crewbus_http::outgoing::OutgoingClient;
use crewbus_local::{environment, home::Home};
use crewbus_nats::Client;
use crewbus_protocol::{Name, Verb, address::Address, registry, tools::Identifier};

use crate::bus::tls;

#[derive(clap::Args)]
pub struct Proof {
    /// Send it this credential, which `crewbus credential set NAME` keeps
    #[arg(long, value_name = "NAME")]
    credential: Option<Identifier>,
    /// Send the credential in this header, and not as a bearer token
    #[arg(long, value_name = "NAME", requires = "credential")]
    auth_header: Option<String>,
}

impl Proof {
    pub fn at(&self, url: String) -> Result<Address> {
        let address = Address { url, credential: self.credential.clone(), auth_header: self.auth_header.clone() };
        address.check()?;
        Ok(address)
    }
}

pub fn caller() -> Result<OutgoingClient> {
    tls::install_provider();
    Ok(OutgoingClient::new(Home::find()?.credentials(&environment::workspace()?)))
}

/// The capabilities come last, so that a name which the adapter refuses gains none.
pub async fn register<V: Verb>(client: &Client, name: &Name, request: &V, capabilities: Vec<String>) -> Result<()> {
    client.call(&registry::Add { name: name.clone(), capabilities: Vec::new() }).await?;
    client.call(request).await?;
    client.call(&registry::Add { name: name.clone(), capabilities }).await?;
    Ok(())
}
