//! `crewbus token`: issues and revokes the secrets that prove to the bus who is calling.

use anyhow::Result;
use crewbus_local::tokens::{Issued, issue};
use crewbus_protocol::{
    Name, Role,
    access::{List, Members, Revoke},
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
        /// The name of the agent or person who will use it
        name: Name,
        /// What the name may do: agent, judge, guardrail, supervisor, operator, observer, adapter, guest or chief.
        /// Repeat it for more. These replace the roles that the name has
        #[arg(long = "role", value_name = "ROLE")]
        roles: Vec<Role>,
        /// Further ids (ASP ids) under which the name may report its own status; repeat it for more
        #[arg(long = "agent-id", value_name = "GLOB")]
        agent_ids: Vec<String>,
    },
    /// Revoke all of a name's tokens, and close its connections
    Revoke {
        /// The name whose tokens to revoke
        name: Name,
    },
    /// List the names that have been given tokens
    List,
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let intent = if matches!(command, Command::List) { Intent::Read } else { Intent::Change };
    let client = session.connect(intent).await?;

    match command {
        Command::Issue { name, roles, agent_ids } => {
            let Issued { token, member } = issue(&client, &name, roles, agent_ids).await?;
            // The explanation goes to standard error, so that a script can capture the token alone.
            if !session.json {
                note(format!(
                    "A token for {name} ({}). It is shown only now; give it to the agent as CREWBUS_TOKEN.",
                    joined(&member.roles)
                ));
            }
            session.show(&json!({ "token": token.reveal(), "member": member }), |_| token.reveal())
        }
        Command::Revoke { name } => {
            let reply = client.call(&Revoke { name: name.clone() }).await?;
            session.show(&reply, |_| {
                format!(
                    "The tokens of {name} are revoked. A member of a running crew gets a new token; to stop it \
                     working, use `crewbus agent pause {name}`."
                )
            })
        }
        Command::List => {
            let members = client.list_all(|cursor| List { cursor }).await?;
            session.show(&Members { members, cursor: None }, describe_members)
        }
    }
}

fn describe_members(Members { members, .. }: &Members) -> String {
    let rows = members.iter().map(|member| {
        [member.name.to_string(), joined(&member.roles), member.tokens.to_string(), joined(&member.agent_ids)]
    });
    table(["NAME", "ROLES", "TOKENS", "ASP IDS"], rows)
}
