//! `crewbus up`: runs a broker and every service, in the foreground.

use anyhow::Result;
use crewbus_local::{
    connection::{DEFAULT_HTTP_PORT, DEFAULT_NATS_PORT, LOOPBACK},
    home::Address,
};
use crewbus_server::up::{self, UpOptions};

use super::{print_progress, tls::TlsArgs};
use crate::{logging::start_logging, session::Session};

#[derive(clap::Args)]
pub struct Args {
    /// The port for agents (NATS); 0 picks a free one
    #[arg(long, default_value_t = DEFAULT_NATS_PORT)]
    port: u16,
    /// The port for HTTP; 0 picks a free one
    #[arg(long, default_value_t = DEFAULT_HTTP_PORT)]
    http_port: u16,
    /// The name or address to listen on, as agents will reach it
    #[arg(long, default_value = LOOPBACK)]
    host: String,
    #[command(flatten)]
    tls: TlsArgs,
    /// Run as a background bus that another command started, and that `crewbus stop` stops
    #[arg(long, hide = true)]
    on_demand: bool,
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    start_logging();
    let options = UpOptions {
        host: args.host,
        nats_port: args.port,
        http_port: args.http_port,
        tls: args.tls.into_mode(),
        is_on_demand: args.on_demand,
        report_progress: print_progress,
    };
    up::run(options, &|address| session.show(address, describe)).await
}

fn describe(address: &Address) -> String {
    let Address { nats_url, http_url, workspace, chief_token_file, ca_file } = address;
    let token_file = chief_token_file.display();
    let ca = ca_file.as_ref().map(|file| format!(" ca_file={}", file.display())).unwrap_or_default();
    format!(
        "crewbus is up: nats_url={nats_url} http_url={http_url} workspace={workspace} chief_token_file={token_file}{ca}"
    )
}
