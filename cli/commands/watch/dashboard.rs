//! `crewbus dashboard`.

use std::{
    io::{IsTerminal, stdout},
    path::Path,
};

use anyhow::{Context, Result};
use crewbus_local::home::Home;
use crewbus_nats::is_loopback;
use crewbus_protocol::{Code, Repository, error::read_reply, token::Token};
use serde::Deserialize;
use serde_json::json;

use crate::{
    bus::tls,
    output::note,
    paths,
    session::{self, Intent, Session},
};

#[derive(clap::Args)]
pub struct Args {
    /// Only print the address, which signs in once
    #[arg(long)]
    print: bool,
    /// The gateway's address [default: that of the bus which `up` started]
    #[arg(long)]
    url: Option<reqwest::Url>,
}

#[derive(Deserialize)]
struct Issued {
    ticket: String,
}

/// An address that signs in with this token, once.
pub async fn address(
    gateway: &reqwest::Url,
    ca: Option<&Path>,
    token: &Token,
    repository: Option<Repository>,
) -> Result<String> {
    anyhow::ensure!(
        gateway.scheme() == "https" || gateway.host_str().is_some_and(is_loopback),
        "off loopback the address must begin https://"
    );
    tls::install_provider();
    let authority = ca.map(|ca| anyhow::Ok(reqwest::Certificate::from_pem(&std::fs::read(ca)?)?)).transpose()?;
    let http = reqwest::Client::builder().no_proxy().tls_certs_merge(authority).build()?;
    let request = http.post(gateway.join("dashboard/tickets")?).bearer_auth(token.reveal());
    let away = |error: reqwest::Error| {
        Code::Unavailable.because(format!("no gateway answers at {gateway} ({})", error.without_url()))
    };
    let reply = request
        .body(json!({ "repository": repository }).to_string())
        .send()
        .await
        .map_err(away)?
        .bytes()
        .await
        .map_err(away)?;
    Ok(format!("{gateway}#ticket={}", read_reply::<Issued>(&reply)?.ticket))
}

pub async fn run(Args { print, url }: Args, session: &Session) -> Result<()> {
    let endpoint = session::endpoint()?;
    let own = Home::find()?
        .address()
        .filter(|address| address.nats_url == endpoint.url)
        .and_then(|address| address.http_url.parse().ok());
    let gateway = url.or(own).context("this bus was not started here; give its HTTP address with --url")?;
    let repository = paths::current_repository().ok().flatten();
    let url = address(&gateway, endpoint.ca.as_deref(), &session.token(Intent::Change)?, repository).await?;
    if !print && !session.json && stdout().is_terminal() && open::that_detached(&url).is_err() {
        note("No browser could be started. Open this within ten minutes:");
    }
    session.show(&json!({ "url": url }), |_| url.clone())
}
