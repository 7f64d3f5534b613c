//! `crewbus services`: lists the processes that run each service, and which of them lead.

use anyhow::Result;
use crewbus_local::host_name;
use crewbus_nats::discovery::{Instance, list_instances};
use crewbus_protocol::Code;
use crewbus_views::text::joined;
use serde_json::json;

use super::connect_as_operator;
use crate::{
    output::table,
    session::{Intent, Session},
};

#[derive(clap::Args)]
pub struct Args {
    /// List only those on this host, and exit with 4 if there are none, as a container's health check needs
    #[arg(long)]
    here: bool,
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    let connections = connect_as_operator(session, Intent::Read).await?;
    let mut instances = list_instances(&connections).await?;
    if args.here {
        let this_host = host_name();
        instances.retain(|instance| instance.metadata.host == this_host);
    }
    if instances.is_empty() {
        return Err(Code::Unavailable.because("no service answers; start them with `crewbus serve`").into());
    }

    session.show(&json!({ "instances": instances }), |_| {
        table(["SERVICE", "HOST", "PID", "VERSION", "LEADS"], instances.iter().map(row))
    })
}

fn row(instance: &Instance) -> [String; 5] {
    let metadata = &instance.metadata;
    let led = instance.workspaces.iter().filter(|entry| entry.metrics.leading).map(|entry| &entry.workspace);
    [metadata.service.to_string(), metadata.host.clone(), metadata.pid.clone(), instance.version.clone(), joined(led)]
}
