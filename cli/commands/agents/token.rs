//! `crewbus token`.

use anyhow::Result;
use crewbus_local::tokens::{Issued, issue};
use crewbus_protocol::{
    Name, Role,
    access::{List, Member, Members, Revoke},
};
use crewbus_views::text::joined;
use serde_json::json;

use crate::{
    output::{note, table},
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token for a name, and register the name if it is new
    Issue {
        name: Name,
        /// agent, judge, guardrail, supervisor, operator, observer, adapter, guest or chief; these replace the name's roles
        #[arg(long = "role", value_name = "ROLE")]
        roles: Vec<Role>,
        /// Further ASP ids that the name reports for as itself
        #[arg(long = "agent-id", value_name = "GLOB")]
        agent_ids: Vec<String>,
    },
    /// End all of a name's tokens, and close its connections
    Revoke { name: Name },
    /// List the names that have been given tokens
    List,
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let client = session.connect(if matches!(command, Command::List) { Intent::Read } else { Intent::Change }).await?;
    match command {
        Command::Issue { name, roles, agent_ids } => {
            let Issued { token, member } = issue(&client, &name, roles, agent_ids).await?;
            session.show(&json!({ "token": token.reveal(), "member": member }), |_| {
                note(format!(
                    "A token for {name} ({}). It is shown only now; give it to the agent as CREWBUS_TOKEN.",
                    joined(&member.roles)
                ));
                token.reveal()
            })
        }
        Command::Revoke { name } => {
            let reply = client.call(&Revoke { name: name.clone() }).await?;
            session.show(&reply, |_| format!("The tokens of {name} are revoked. A member of a running crew gets a new one; `crewbus agent pause {name}` stops that one."))
        }
        Command::List => {
            let members = Members { members: client.list_all(|cursor| List { cursor }).await?, cursor: None };
            session.show(&members, |all| {
                let row = |member: &Member| {
                    [
                        member.name.to_string(),
                        joined(&member.roles),
                        member.tokens.to_string(),
                        joined(&member.agent_ids),
                    ]
                };
                table(["NAME", "ROLES", "TOKENS", "ASP IDS"], all.members.iter().map(row))
            })
        }
    }
}
