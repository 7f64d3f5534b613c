//! `crewbus ofp`: takes part in conversations of the Open Floor Protocol, in which several agents talk together.
//!
//! The *floor* is the right to speak. A conversation may have a *convener*, who decides on invitations and the floor.

mod add;
mod view;

use std::time::Duration;

use anyhow::Result;
use crewbus_local::environment::parse_variable;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Name, TaskId,
    ofp::{
        Close, ConversationId, DecideDelegated, FloorEventType, List, ListExternalAgents, Remove, SendEvent, Show,
        Start,
    },
};
use serde_json::json;

use self::add::AddArgs;
use crate::session::{Intent, Session};

/// How long one request of `follow` waits for a new line. It then sends another.
const FOLLOW_WAIT: Duration = Duration::from_secs(3_600);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Register an agent outside the crew, so that it can be invited
    Add(AddArgs),
    /// Remove an agent outside the crew
    Remove {
        /// The agent's name in the crew
        name: Name,
    },
    /// Open a conversation, and invite agents to it
    Start(StartArgs),
    /// Say something in a conversation
    Say {
        /// What to say
        text: String,
        /// Address it to one participant
        #[arg(long, value_name = "NAME")]
        to: Option<Name>,
        /// Send it only to that participant
        #[arg(long, requires = "to")]
        private: bool,
        #[command(flatten)]
        conversation: ConversationFlag,
    },
    /// Print a conversation so far
    Show(ConversationArg),
    /// Print a conversation as it happens, until it closes
    Follow(ConversationArg),
    /// List your open conversations, and the agents outside the crew
    List,
    /// Invite an agent to the conversation
    Invite(AddressedEventArgs),
    /// Remove an agent from the conversation
    Uninvite(AddressedEventArgs),
    /// Accept an invitation
    Accept(EventArgs),
    /// Decline an invitation
    Decline(EventArgs),
    /// Leave the conversation
    Bye(EventArgs),
    /// Ask for the floor, which is the right to speak
    Request(EventArgs),
    /// Give up the floor
    Yield(EventArgs),
    /// Give an agent the floor
    Grant(AddressedEventArgs),
    /// Take the floor from an agent
    Revoke(AddressedEventArgs),
    /// Ask the participants what they can do
    Manifests(EventArgs),
    /// As the convener, allow the event that waits for your decision
    Allow(ConversationFlag),
    /// As the convener, refuse the event that waits for your decision
    Refuse(ConversationFlag),
    /// End a conversation
    Close(ConversationArg),
}

#[derive(clap::Args)]
pub struct StartArgs {
    /// The agents to invite
    #[arg(value_name = "NAME")]
    invite: Vec<Name>,
    /// The participant who decides on invitations, and on who may speak
    #[arg(long, value_name = "NAME")]
    convener: Option<Name>,
    /// Close the conversation after this many things have been said [default: 50]
    #[arg(long, value_name = "N")]
    max_turns: Option<u32>,
    /// The task that the conversation is for [default: CREWBUS_TASK_ID]
    #[arg(long, value_name = "ID")]
    task: Option<TaskId>,
    /// The conversation's id [default: a new one]
    #[arg(long)]
    id: Option<ConversationId>,
}

#[derive(clap::Args)]
pub struct ConversationArg {
    /// The conversation's id [default: the only one that you have open]
    id: Option<ConversationId>,
}

#[derive(clap::Args)]
pub struct ConversationFlag {
    /// The conversation's id [default: the only one that you are in]
    #[arg(long = "in", value_name = "ID")]
    id: Option<ConversationId>,
}

/// The arguments of an event that is not addressed to anyone in particular.
#[derive(clap::Args)]
pub struct EventArgs {
    /// Your reason, which may include Open Floor's keywords, such as @complete
    #[arg(long)]
    reason: Option<String>,
    #[command(flatten)]
    conversation: ConversationFlag,
}

/// The arguments of an event that is addressed to one agent.
#[derive(clap::Args)]
pub struct AddressedEventArgs {
    /// The agent's name
    name: Name,
    #[command(flatten)]
    event: EventArgs,
}

impl EventArgs {
    fn request(self, event_type: FloorEventType) -> SendEvent {
        SendEvent { id: self.conversation.id, event_type, to: None, private: false, text: self.reason }
    }
}

impl AddressedEventArgs {
    fn request(self, event_type: FloorEventType) -> SendEvent {
        SendEvent { to: Some(self.name), ..self.event.request(event_type) }
    }
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let intent = match command {
        Command::List | Command::Show(_) | Command::Follow(_) => Intent::Read,
        _ => Intent::Change,
    };
    let client = &session.connect(intent).await?;

    let reply = match command {
        // These print their own results.
        Command::Add(args) => return add::run(args, client, session).await,
        Command::Remove { name } => return remove(name, client, session).await,
        Command::List => return list(client, session).await,
        Command::Show(conversation) => return show(conversation, client, session).await,
        Command::Follow(conversation) => return follow(conversation, client, session).await,

        // These give the conversation in its new state.
        Command::Start(StartArgs { invite, convener, max_turns, task, id }) => {
            let task_id = task.or(parse_variable("CREWBUS_TASK_ID")?);
            client.call(&Start { id, invite, convener, max_turns, task_id }).await?
        }
        Command::Close(conversation) => client.call(&Close { id: conversation.resolve(client).await? }).await?,
        Command::Allow(ConversationFlag { id }) => client.call(&DecideDelegated { id, allow: true }).await?,
        Command::Refuse(ConversationFlag { id }) => client.call(&DecideDelegated { id, allow: false }).await?,
        Command::Say { text, to, private, conversation } => {
            let event_type = FloorEventType::Utterance;
            client.call(&SendEvent { id: conversation.id, event_type, to, private, text: Some(text) }).await?
        }
        Command::Invite(args) => client.call(&args.request(FloorEventType::Invite)).await?,
        Command::Uninvite(args) => client.call(&args.request(FloorEventType::Uninvite)).await?,
        Command::Grant(args) => client.call(&args.request(FloorEventType::GrantFloor)).await?,
        Command::Revoke(args) => client.call(&args.request(FloorEventType::RevokeFloor)).await?,
        Command::Accept(args) => client.call(&args.request(FloorEventType::AcceptInvite)).await?,
        Command::Decline(args) => client.call(&args.request(FloorEventType::DeclineInvite)).await?,
        Command::Bye(args) => client.call(&args.request(FloorEventType::Bye)).await?,
        Command::Request(args) => client.call(&args.request(FloorEventType::RequestFloor)).await?,
        Command::Yield(args) => client.call(&args.request(FloorEventType::YieldFloor)).await?,
        Command::Manifests(args) => client.call(&args.request(FloorEventType::GetManifests)).await?,
    };
    session.show(&reply, |reply| view::headline(&reply.conversation))
}

impl ConversationArg {
    /// The id that was given, or else that of the only open conversation.
    async fn resolve(self, client: &Client) -> Result<ConversationId> {
        if let Some(id) = self.id {
            return Ok(id);
        }
        let open = client.list_all(|cursor| List { cursor }).await?;
        let [only] = open.as_slice() else {
            let message = format!("{} conversations are open; name one by its id", open.len());
            return Err(Code::Invalid.because(message).into());
        };
        Ok(only.id.clone())
    }
}

async fn remove(name: Name, client: &Client, session: &Session) -> Result<()> {
    let remaining = client.call(&Remove { name: name.clone() }).await?;
    session.show(&remaining, |_| format!("Removed {name}."))
}

async fn list(client: &Client, session: &Session) -> Result<()> {
    let conversations = client.list_all(|cursor| List { cursor }).await?;
    let external_agents = client.call(&ListExternalAgents {}).await?.agents;
    let result = json!({ "conversations": conversations, "outsiders": external_agents });
    session.show(&result, |_| view::list(&conversations, &external_agents))
}

async fn show(conversation: ConversationArg, client: &Client, session: &Session) -> Result<()> {
    let mut request = Show { id: conversation.resolve(client).await?, after: 0, as_envelopes: false };
    let mut lines = Vec::new();
    loop {
        let page = client.wait(&request, Duration::ZERO).await?;
        let is_last_page = page.is_over() || page.after == page.conversation.lines;
        lines.extend(page.lines);
        if is_last_page {
            let result = json!({ "conversation": page.conversation, "lines": lines });
            return session.show(&result, |_| view::transcript(&lines, &page.conversation));
        }
        request.after = page.after;
    }
}

/// Prints each line as it arrives, and then the closed conversation.
async fn follow(conversation: ConversationArg, client: &Client, session: &Session) -> Result<()> {
    let mut request = Show { id: conversation.resolve(client).await?, after: 0, as_envelopes: false };
    loop {
        let page = client.wait(&request, FOLLOW_WAIT).await?;
        for line in &page.lines {
            session.show(line, view::transcript_line)?;
        }
        if page.is_over() {
            let result = json!({ "conversation": page.conversation });
            return session.show(&result, |_| view::transcript(&[], &page.conversation));
        }
        request.after = page.after;
    }
}
