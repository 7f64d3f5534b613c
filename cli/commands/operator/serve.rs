//! `crewbus serve`: some of the services, against a broker that runs elsewhere.

use std::time::Duration;

use anyhow::Result;
use crewbus_exec::Interrupts;
use crewbus_local::environment;
use crewbus_local::{
    connection::{DEFAULT_HTTP_PORT, LOOPBACK},
    home::Home,
};
use crewbus_nats::ServiceConnections;
use crewbus_protocol::{Name, Refusal, ServiceName};
use crewbus_views::text::joined;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    bus::{
        connect,
        services::Services,
        settings::{bind_http, settings},
        telemetry, tls,
    },
    logging::start_logging,
    session::Session,
};

/// Enough for brokers that start beside the services. Waiting for ever would hide a wrong address.
const BROKER_PATIENCE: Duration = Duration::from_secs(30);
const TRY_AGAIN: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(after_help = "CREWBUS_URL names the broker, and CREWBUS_SERVICE_CREDS the file of credentials that \
                        `crewbus broker-config` wrote for it. With neither, the services join the bus that `up` \
                        started.")]
pub struct Args {
    /// `all`, or any of access, registry, lease, delegation, mail, escalation, status, memory, usage, tools, invoker,
    /// prompts, eval, conversation, runner, a2a, ofp, ledger and gateway
    #[arg(required = true, value_name = "SERVICE", value_parser = choice)]
    services: Vec<Choice>,
    /// The gateway's port; 0 picks a free one
    #[arg(long, default_value_t = DEFAULT_HTTP_PORT)]
    http_port: u16,
    /// The name or address for the gateway to listen on
    #[arg(long, default_value = LOOPBACK)]
    host: String,
    #[command(flatten)]
    tls: tls::Args,
}

#[derive(Clone)]
struct Choice(Vec<ServiceName>);

fn choice(word: &str) -> Result<Choice, String> {
    Ok(Choice(if word.eq_ignore_ascii_case("all") { ServiceName::ALL.to_vec() } else { vec![word.parse()?] }))
}

async fn connect_patiently() -> Result<ServiceConnections> {
    let (gives_up_at, mut has_warned) = (Instant::now() + BROKER_PATIENCE, false);
    let is_transient = |refusal: &Refusal| refusal.code.is_transient();
    loop {
        match connect().await {
            Err(error) if error.downcast_ref().is_some_and(is_transient) && Instant::now() < gives_up_at => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("trying again for {} s: {error}", BROKER_PATIENCE.as_secs());
                }
                sleep(TRY_AGAIN).await;
            }
            result => return result,
        }
    }
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    start_logging();
    let chosen = |name: &ServiceName| args.services.iter().any(|choice| choice.0.contains(name));
    let names: Vec<_> = ServiceName::ALL.iter().copied().filter(chosen).collect();
    let (home, workspace, settings, _telemetry) =
        (Home::find()?, environment::workspace()?, settings()?, telemetry::start()?);
    let bind =
        || bind_http(&args.host, args.http_port, args.tls.certificates(&[&args.host], &home.join("gateway"))?.as_ref());
    let http = chosen(&ServiceName::Gateway).then(bind).transpose()?;
    let http_url = http.as_ref().map(|(_, url)| url.clone());
    let chief_token_file = chosen(&ServiceName::Access).then(|| home.token_file(&workspace, &Name::chief()));

    let links = connect_patiently().await?;
    if links.broker_syncs_every_write().await != Some(true) {
        tracing::warn!(
            "the broker does not sync every write, so a power cut can lose acknowledged work; set `sync_interval: \
             always`"
        );
    }
    let mut services = Services::start(names.clone(), links, &workspace, settings, &home, http).await?;
    let mut interrupts = Interrupts::listen()?;
    let serve = async {
        services.ready(&home).await?;
        let ready = json!({ "services": names, "workspace": workspace, "http_url": http_url, "chief_token_file": chief_token_file });
        session.show(&ready, |_| format!("serving {} for every workspace of the broker", joined(&names)))?;
        Err(services.supervise().await)
    };
    let result = tokio::select! {
        result = serve => result,
        _ = interrupts.next() => Ok(()),
    };
    services.stop().await;
    result
}
