//! `crewbus memory`: shares observations between agents, each shown with how far its author can be trusted.

use anyhow::Result;
use crewbus_protocol::{
    Label, Name,
    decision::{Forget, Observation, Observations, Recall, Remember, ShowTrust, Trust},
};
use crewbus_views::text::ago;

use crate::{
    commands::models::display::accepted_share,
    output::{BOLD, DIM, block, paint, sanitize_line, table},
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Share an observation with the crew. It replaces your last one about the same thing
    Add {
        /// What it is about, such as a path or customer:42
        about: String,
        /// What you have observed
        text: String,
        /// The kind of decision whose marks show how far to trust you on this [default: task]
        #[arg(long)]
        kind: Option<Label>,
    },
    /// List observations, each with how often its author's decisions were accepted
    List {
        /// Only those whose subject begins with this
        about: Option<String>,
        /// Only this agent's
        #[arg(long, value_name = "NAME")]
        agent: Option<Name>,
    },
    /// Remove one of your observations
    Forget {
        /// What the observation is about
        about: String,
        /// Remove this agent's observation instead of your own (Chief only)
        #[arg(long, value_name = "NAME")]
        agent: Option<Name>,
    },
    /// Show how often an agent's decisions of each kind were accepted
    Trust {
        /// The agent's name
        name: Name,
    },
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let intent = match command {
        Command::List { .. } | Command::Trust { .. } => Intent::Read,
        _ => Intent::Change,
    };
    let client = session.connect(intent).await?;

    match command {
        Command::Add { about, text, kind } => {
            let reply = client.call(&Remember { about, kind, text }).await?;
            session.show(&reply, |reply| describe_observation(&reply.observation))
        }
        Command::Forget { about, agent } => {
            let reply = client.call(&Forget { about, agent_id: agent }).await?;
            session.show(&reply, |_| "Forgotten.".to_owned())
        }
        Command::List { about, agent } => {
            let observations =
                client.list_all(|cursor| Recall { about: about.clone(), agent_id: agent.clone(), cursor }).await?;
            session.show(&Observations { observations, cursor: None }, describe_observations)
        }
        Command::Trust { name } => {
            let trust = client.call(&ShowTrust { agent_id: name.clone() }).await?;
            session.show(&trust, |trust| describe_trust(&name, trust))
        }
    }
}

fn describe_observations(Observations { observations, .. }: &Observations) -> String {
    if observations.is_empty() {
        return "No such observations.".to_owned();
    }
    let texts: Vec<_> = observations.iter().map(describe_observation).collect();
    texts.join("\n")
}

fn describe_observation(Observation { note, trust }: &Observation) -> String {
    let share = accepted_share(trust.confidence, trust.samples);
    let author = format!("({}, {}; accepted at {}: {share})", note.agent_id, ago(note.at), note.kind);
    format!(
        "{} is {} {}\n{}",
        paint(BOLD, sanitize_line(&note.about)),
        trust.standing,
        paint(DIM, sanitize_line(author)),
        block(&note.text, 2)
    )
}

fn describe_trust(name: &Name, trust: &Trust) -> String {
    if trust.kinds.is_empty() {
        return format!("{name} has made no decision yet.");
    }
    let rows = trust.kinds.iter().map(|(kind, marks)| {
        [kind.to_string(), accepted_share(marks.confidence, marks.samples), marks.standing.to_string()]
    });
    table(["KIND", "ACCEPTED", "OBSERVATIONS ARE"], rows)
}
