//! `crewbus provider`: lists the ways to reach a model, and prints conversations.

use anyhow::Result;
use crewbus_protocol::{
    Label,
    conversation::{History, Message},
    runner::{ListProviders, Provider},
};

use crate::{
    output::{BOLD, block, optional, paint, table},
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum ProviderCommand {
    /// List the providers, and test whether each can be used
    List,
    /// Print the last 50 messages of a conversation with a model
    History {
        /// The conversation's id, as `crewbus ask` prints it or takes it in --session
        session_id: Label,
    },
}

pub async fn provider(command: ProviderCommand, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    match command {
        ProviderCommand::List => {
            let reply = client.call(&ListProviders {}).await?;
            session.show(&reply, |reply| describe_providers(&reply.providers))
        }
        ProviderCommand::History { session_id } => {
            let reply = client.call(&History { session_id }).await?;
            session.show(&reply, |reply| describe_messages(&reply.messages))
        }
    }
}

fn describe_providers(providers: &[Provider]) -> String {
    let rows = providers.iter().map(|provider| {
        [
            if provider.is_default { format!("{} (default)", provider.name) } else { provider.name.clone() },
            provider.kind.clone(),
            provider.status.clone(),
            optional(provider.model.as_ref()),
            provider.detail.clone(),
        ]
    });
    table(["PROVIDER", "KIND", "STATUS", "MODEL", "DETAIL"], rows)
}

fn describe_messages(messages: &[Message]) -> String {
    let mut lines = Vec::new();
    for message in messages {
        lines.push(paint(BOLD, message.role));
        lines.push(block(&message.content, 2));
    }
    lines.join("\n")
}
