//! What `a2a add` and `ofp add` share. Both register an agent that runs outside the crew, and that the bus calls by HTTP.

use std::time::Duration;

use anyhow::Result;
use crewbus_http::outgoing::OutgoingClient;
use crewbus_local::{environment, home::Home};
use crewbus_nats::Client;
use crewbus_protocol::{Name, Verb, address::Address, registry, tools::Identifier};
use crewbus_server::tls::install_crypto_provider;

/// How the bus authenticates itself to the agent.
#[derive(clap::Args)]
pub struct CredentialArgs {
    /// Send the agent this credential, which you have stored with `crewbus credential set NAME`
    #[arg(long, value_name = "NAME")]
    credential: Option<Identifier>,
    /// Send the credential in this header, instead of as a bearer token
    #[arg(long, value_name = "NAME", requires = "credential")]
    auth_header: Option<String>,
}

impl CredentialArgs {
    /// The address `url` with this credential, if the bus may call it.
    pub fn address(&self, url: String) -> Result<Address> {
        let address = Address { url, credential: self.credential.clone(), auth_header: self.auth_header.clone() };
        address.check()?;
        Ok(address)
    }
}

/// An HTTP client that can send the credentials which are stored on this machine.
pub fn http_client() -> Result<OutgoingClient> {
    install_crypto_provider();
    let credentials_directory = Home::find()?.credentials(&environment::workspace()?);
    Ok(OutgoingClient::new(credentials_directory))
}

pub fn timeout_ms(timeout: Duration) -> u64 {
    timeout.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Registers the agent's name, and sends `request` to its adapter.
pub async fn register<V: Verb>(client: &Client, name: &Name, request: &V, capabilities: Vec<String>) -> Result<()> {
    client.call(&registry::Add { name: name.clone(), capabilities: Vec::new() }).await?;
    client.call(request).await?;
    // The capabilities come last, so that a name which the adapter refuses gains none.
    client.call(&registry::Add { name: name.clone(), capabilities }).await?;
    Ok(())
}
