//! `crewbus memory`: what agents have observed, and how far to trust them.

use anyhow::Result;
use crewbus_protocol::{
    Label, Name,
    decision::{Forget, Observation, Observations, Recall, Remember, ShowTrust},
};
use crewbus_views::text::ago;

use crate::{
    commands::agents::agent_view::confidence,
    output::{BOLD, DIM, block, paint, sanitize_line, table},
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Share an observation; it replaces your last one about the same thing
    Add {
        /// Such as a path, or customer:42
        about: String,
        text: String,
        /// The kind of decision whose record vouches for it; by default task
        #[arg(long)]
        kind: Option<Label>,
    },
    /// Read observations, each with its author's record
    List {
        /// The start of what they are about
        about: Option<String>,
        /// Only this agent's
        #[arg(long, value_name = "NAME")]
        agent: Option<Name>,
    },
    /// Take an observation back
    Forget {
        about: String,
        /// Whose, if not yours; for the Chief
        #[arg(long, value_name = "NAME")]
        agent: Option<Name>,
    },
    /// Show an agent's confidence for each kind of decision
    Trust { name: Name },
}

fn describe(Observation { note, trust }: &Observation) -> String {
    let record = format!(
        "{}, {}; accepted at {}: {}",
        note.agent_id,
        ago(note.at),
        note.kind,
        confidence(trust.confidence, trust.samples)
    );
    format!(
        "{} is {} {}\n{}",
        paint(BOLD, sanitize_line(&note.about)),
        trust.standing,
        paint(DIM, sanitize_line(format!("({record})"))),
        block(&note.text, 2)
    )
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let reads = matches!(command, Command::List { .. } | Command::Trust { .. });
    let client = session.connect(if reads { Intent::Read } else { Intent::Change }).await?;
    match command {
        Command::Add { about, text, kind } => {
            session.show(&client.call(&Remember { about, kind, text }).await?, |reply| describe(&reply.observation))
        }
        Command::Forget { about, agent } => {
            session.show(&client.call(&Forget { about, agent_id: agent }).await?, |_| "Forgotten.".to_owned())
        }
        Command::List { about, agent } => {
            let observations =
                client.list_all(|cursor| Recall { about: about.clone(), agent_id: agent.clone(), cursor }).await?;
            session.show(&Observations { observations, cursor: None }, |all| {
                all.observations
                    .iter()
                    .map(describe)
                    .reduce(|all, next| format!("{all}\n{next}"))
                    .unwrap_or("No such observations.".to_owned())
            })
        }
        Command::Trust { name } => session.show(&client.call(&ShowTrust { agent_id: name.clone() }).await?, |trust| {
            let rows = trust.kinds.iter().map(|(kind, own)| {
                [kind.to_string(), confidence(own.confidence, own.samples), own.standing.to_string()]
            });
            if trust.kinds.is_empty() {
                format!("{name} has made no decision yet.")
            } else {
                table(["KIND", "ACCEPTED", "OBSERVATIONS ARE"], rows)
            }
        }),
    }
}
