//! `crewbus dashboard`: opens the dashboard in a browser, with a link that signs in.

use std::{
    fs,
    io::{IsTerminal, stdout},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use crewbus_local::home::Home;
use crewbus_nats::{Endpoint, is_loopback};
use crewbus_protocol::{Code, Target, error::read_reply, token::Token};
use crewbus_server::tls::install_crypto_provider;
use reqwest::{Certificate, Url};
use serde::Deserialize;
use serde_json::json;

use crate::{
    output::note,
    session::{self, Intent, Session},
    target,
};

#[derive(clap::Args)]
pub struct Args {
    /// Print the sign-in link, which works once, and do not open a browser
    #[arg(long)]
    print: bool,
    /// The bus's HTTP address [default: that of the bus running on this machine]
    #[arg(long)]
    url: Option<Url>,
}

#[derive(Deserialize)]
struct TicketReply {
    ticket: String,
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    let endpoint = session::endpoint()?;
    let local_gateway = local_gateway(&endpoint)?;
    let gateway =
        args.url.or(local_gateway).context("this bus was not started here; give its HTTP address with --url")?;
    // The dashboard also works without a repository or a branch. It then proposes none for new tasks.
    let target = target::here().unwrap_or(None);
    let token = session.token(Intent::Change)?;
    let link = address(&gateway, endpoint.ca.as_deref(), &token, target).await?;

    let wants_browser = !args.print && !session.json && stdout().is_terminal();
    if wants_browser && open::that_detached(&link).is_err() {
        note("No browser could be started. Open this within ten minutes:");
    }
    session.show(&json!({ "url": link }), |_| link.clone())
}

/// The HTTP address of the bus at `endpoint`, if that bus was started on this machine.
fn local_gateway(endpoint: &Endpoint) -> Result<Option<Url>> {
    match Home::find()?.address() {
        Some(local) if local.nats_url == endpoint.url => Ok(local.http_url.parse().ok()),
        _ => Ok(None),
    }
}

/// Asks the gateway for a link that signs in with this token, once.
pub async fn address(gateway: &Url, ca: Option<&Path>, token: &Token, target: Option<Target>) -> Result<String> {
    let is_private = gateway.scheme() == "https" || gateway.host_str().is_some_and(is_loopback);
    ensure!(is_private, "an address that is not on this machine must begin with https://");

    let request = http_client(ca)?
        .post(gateway.join("dashboard/tickets")?)
        .bearer_auth(token.reveal())
        .body(json!({ "target": target }).to_string());
    let unavailable = |error: reqwest::Error| {
        Code::Unavailable.because(format!("no gateway answers at {gateway} ({})", error.without_url()))
    };
    let response = request.send().await.map_err(unavailable)?;
    let body = response.bytes().await.map_err(unavailable)?;

    let TicketReply { ticket } = read_reply(&body)?;
    Ok(format!("{gateway}#ticket={ticket}"))
}

/// A client that also trusts the certificate authority in the file `ca`.
fn http_client(ca: Option<&Path>) -> Result<reqwest::Client> {
    install_crypto_provider();
    let mut authorities = Vec::new();
    if let Some(path) = ca {
        authorities.push(Certificate::from_pem(&fs::read(path)?)?);
    }
    Ok(reqwest::Client::builder().no_proxy().tls_certs_merge(authorities).build()?)
}
