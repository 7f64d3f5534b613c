//! `crewbus serve`: some of the services, against a broker that runs elsewhere.

use std::path::PathBuf;

use anyhow::Result;
use crewbus_nats::{Links, Stream};
use crewbus_protocol::{Name, ServiceName};
use serde_json::json;

use super::{
    HTTP_PORT,
    config::{CREDENTIALS_FILE, read_credentials},
    services::{Services, bind_http, start_logging},
};
use crate::{
    group::Interrupts,
    home::{Home, variable},
    output::joined,
    session::{self, Session},
};

#[derive(clap::Args)]
#[command(
    after_help = "CREWBUS_URL names the broker, and CREWBUS_SERVICE_CREDS the file of credentials that `crewbus broker-config` \
wrote for it. With neither, the services join the bus that `up` started, as standbys."
)]
pub struct Args {
    /// `all`, or any of access, registry, lease, delegation, mail, escalation, status, ledger and gateway
    #[arg(required = true, value_name = "SERVICE", value_parser = choice)]
    services: Vec<Choice>,
    /// The gateway's port; 0 picks a free one
    #[arg(long, default_value_t = HTTP_PORT)]
    http_port: u16,
}

#[derive(Clone)]
struct Choice(Vec<ServiceName>);

fn choice(word: &str) -> Result<Choice, String> {
    Ok(Choice(if word.eq_ignore_ascii_case("all") { ServiceName::ALL.to_vec() } else { vec![word.parse()?] }))
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    start_logging();
    let chosen = |name: &ServiceName| args.services.iter().any(|choice| choice.0.contains(name));
    let names: Vec<_> = ServiceName::ALL.iter().copied().filter(chosen).collect();
    let (home, workspace, url) = (Home::find()?, session::workspace()?, session::url()?);
    let credentials =
        variable("CREWBUS_SERVICE_CREDS").map_or_else(|| home.join("broker").join(CREDENTIALS_FILE), PathBuf::from);
    let credentials = read_credentials(&credentials)
        .map_err(|error| error.context("CREWBUS_SERVICE_CREDS must name the services' credentials"))?;
    let http = if chosen(&ServiceName::Gateway) { Some(bind_http(args.http_port).await?) } else { None };
    let http_url =
        http.as_ref().map(|http| http.local_addr().map(|address| format!("http://{address}"))).transpose()?;
    let chief_token_file = chosen(&ServiceName::Access).then(|| home.token_file(&workspace, &Name::chief()));

    let links = Links::connect(&url, credentials).await?;
    if links.syncs_always().await != Some(true) {
        tracing::warn!(
            "the broker does not sync every write, so a power cut can lose acknowledged work; set `sync_interval: always`"
        );
    }
    let stream = Stream::open(&links.ledger, &workspace, 1).await?;
    let mut interrupts = Interrupts::listen()?;
    let mut services = Services::start(names.clone(), links, stream, &home, http).await?;
    let serve = async {
        services.ready(&home).await?;
        let ready = json!({ "services": names, "workspace": workspace, "http_url": http_url, "chief_token_file": chief_token_file });
        session.show(&ready, |_| format!("serving {} for the workspace {workspace}", joined(&names)))?;
        Err(services.failure().await)
    };
    let result = tokio::select! {
        result = serve => result,
        _ = interrupts.next() => Ok(()),
    };
    services.stop().await;
    result
}
