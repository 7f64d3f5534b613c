//! `crewbus serve`: runs some of the services, against a broker that runs elsewhere.

use anyhow::Result;
use crewbus_local::connection::{DEFAULT_HTTP_PORT, LOOPBACK};
use crewbus_protocol::ServiceName;
use crewbus_server::serve::{self, ServeOptions, Serving};
use crewbus_views::text::joined;

use super::tls::TlsArgs;
use crate::{logging::start_logging, session::Session};

#[derive(clap::Args)]
#[command(after_help = "CREWBUS_URL names the broker, and CREWBUS_SERVICE_CREDS the file of credentials that \
                        `crewbus broker-config` wrote for it. With neither, the services join the bus that `up` \
                        started.")]
pub struct Args {
    #[arg(required = true, value_name = "SERVICE", value_parser = parse_selection, help = services_help())]
    services: Vec<Selection>,
    /// The gateway's port; 0 picks a free one
    #[arg(long, default_value_t = DEFAULT_HTTP_PORT)]
    http_port: u16,
    /// The name or address for the gateway to listen on
    #[arg(long, default_value = LOOPBACK)]
    host: String,
    #[command(flatten)]
    tls: TlsArgs,
}

/// One word of the list of services.
#[derive(Clone, PartialEq)]
enum Selection {
    All,
    One(ServiceName),
}

fn parse_selection(word: &str) -> Result<Selection, String> {
    if word.eq_ignore_ascii_case("all") { Ok(Selection::All) } else { word.parse().map(Selection::One) }
}

fn services_help() -> String {
    format!("The services to run: `all`, or any of {}", joined(ServiceName::ALL))
}

/// The selected services in their usual order, each once.
fn selected_services(selections: &[Selection]) -> Vec<ServiceName> {
    let mut services = ServiceName::ALL.to_vec();
    if !selections.contains(&Selection::All) {
        services.retain(|service| selections.contains(&Selection::One(*service)));
    }
    services
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    start_logging();
    let options = ServeOptions {
        services: selected_services(&args.services),
        host: args.host,
        http_port: args.http_port,
        tls: args.tls.into_mode(),
    };
    serve::run(options, &|serving| session.show(serving, describe)).await
}

fn describe(serving: &Serving) -> String {
    format!("serving {} for every workspace of the broker", joined(&serving.services))
}
