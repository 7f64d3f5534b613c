//! `crewbus brief`: for an agent, what it holds and what waits for it. For the Chief, a digest.

use anyhow::Result;
use crewbus_local::time::parse_past_time;
use crewbus_protocol::{Role, Timestamp, access::Whoami};
use serde_json::json;

use crate::{
    commands::watch::digest,
    session::{Intent, Session},
};

#[derive(clap::Args)]
pub struct Args {
    /// For the Chief: from a time, or from a while ago (12h) [default: when you last looked]
    #[arg(long, value_name = "WHEN", value_parser = parse_past_time)]
    since: Option<Timestamp>,
    /// For the Chief: do not count this as having looked
    #[arg(long)]
    peek: bool,
}

pub async fn run(Args { since, peek }: Args, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    if client.call(&Whoami {}).await?.member.roles.contains(&Role::Chief) {
        // An agent's shell that reads with the Chief's token has not looked for the Chief.
        return digest::run(
            &client,
            since,
            !peek && since.is_none() && session.permit(Intent::Change).is_ok(),
            session,
        )
        .await;
    }
    let text = crewbus_mcp::brief(&client).await?;
    session.show(&json!({ "text": text }), |_| text.clone())
}
