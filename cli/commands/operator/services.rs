//! `crewbus services`: which processes run what, and which lead.

use anyhow::Result;
use crewbus_local::host_name;
use crewbus_nats::discovery::{Instance, list_instances};
use crewbus_protocol::Code;
use crewbus_views::text::joined;
use serde_json::json;

use crate::{
    commands::operator::connect,
    output::table,
    session::{Intent, Session},
};

#[derive(clap::Args)]
pub struct Args {
    /// Only those on this host; it exits 4 if there are none, which suits a container's health check
    #[arg(long)]
    here: bool,
}

pub async fn run(Args { here }: Args, session: &Session) -> Result<()> {
    let mut found = list_instances(&connect(session, Intent::Read).await?).await?;
    found.retain(|instance| !here || instance.metadata.host == host_name());
    if found.is_empty() {
        return Err(Code::Unavailable.because("no service answers; start them with `crewbus serve`").into());
    }
    session.show(&json!({ "instances": found }), |_| {
        let row = |Instance { metadata, version, workspaces: endpoints, .. }: &Instance| {
            let leads =
                joined(endpoints.iter().filter(|reading| reading.metrics.leading).map(|reading| &reading.workspace));
            [metadata.service.to_string(), metadata.host.clone(), metadata.pid.clone(), version.clone(), leads]
        };
        table(["SERVICE", "HOST", "PID", "VERSION", "LEADS"], found.iter().map(row))
    })
}
