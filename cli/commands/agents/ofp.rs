//! `crewbus ofp`.

use std::time::Duration;

use anyhow::{Result, anyhow};
use crewbus_local::time::parse_duration;
use crewbus_nats::Client;
use crewbus_protocol::{
    Capability, Code, Name, TaskId,
    ofp::{
        Close, ConversationId, DecideDelegated, Disposition, ExternalAgent, Floor, FloorEventType, FloorReply, List,
        ListExternalAgents, Remove, SendEvent, Show, Start, TranscriptLine,
    },
    shorten,
};
use crewbus_views::text::{ago, joined};
use serde_json::{Value, json};

use crate::{
    commands::agents::outside::{self, Proof},
    output::{BOLD, DIM, block, optional, paint, sanitize_line, table},
    session::{Intent, Session},
};

const LONG: Duration = Duration::from_secs(3_600);
const KEYPHRASES: usize = 100;

#[derive(clap::Args)]
pub struct In {
    /// The conversation [default: the only one that you are in]
    #[arg(long = "in", value_name = "ID")]
    id: Option<ConversationId>,
}

#[derive(clap::Args)]
pub struct Own {
    /// Why; Open Floor's tokens, such as @complete, go here
    #[arg(long)]
    reason: Option<String>,
    #[command(flatten)]
    place: In,
}

#[derive(clap::Args)]
pub struct Directed {
    name: Name,
    #[command(flatten)]
    rest: Own,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Register an outside agent, so that it can be invited
    Add {
        name: Name,
        /// Its serviceUrl
        url: String,
        /// Its speakerUri [default: the agent is asked]
        #[arg(long, value_name = "URI")]
        speaker_uri: Option<String>,
        #[command(flatten)]
        proof: Proof,
        /// How long it may take over one envelope
        #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1m")]
        timeout: Duration,
    },
    /// Forget an outside agent
    Remove { name: Name },
    /// Open a conversation, and invite these agents
    Start {
        #[arg(value_name = "NAME")]
        invite: Vec<Name>,
        /// Who rules on invitations and the floor
        #[arg(long, value_name = "NAME")]
        convener: Option<Name>,
        /// Close it after this many utterances [default: 50]
        #[arg(long, value_name = "N")]
        max_turns: Option<u32>,
        /// The task that it serves [default: that of `work`]
        #[arg(long, value_name = "ID")]
        task: Option<TaskId>,
        /// Its id [default: a new one]
        #[arg(long)]
        id: Option<ConversationId>,
    },
    /// Say something
    Say {
        text: String,
        /// Address it to one conversant
        #[arg(long, value_name = "NAME")]
        to: Option<Name>,
        /// Let nobody else hear it
        #[arg(long, requires = "to")]
        private: bool,
        #[command(flatten)]
        place: In,
    },
    /// Print a conversation so far
    Show { id: Option<ConversationId> },
    /// Print a conversation as it goes, until it closes
    Follow { id: Option<ConversationId> },
    /// List your open conversations, and the outside agents
    List,
    /// Ask an agent in
    Invite(Directed),
    /// Put an agent out
    Uninvite(Directed),
    /// Accept an invitation
    Accept(Own),
    /// Decline an invitation
    Decline(Own),
    /// Leave
    Bye(Own),
    /// Ask for the floor
    Request(Own),
    /// Give the floor up
    Yield(Own),
    /// Give an agent the floor
    Grant(Directed),
    /// Take the floor from an agent
    Revoke(Directed),
    /// Ask the conversants what they can do
    Manifests(Own),
    /// As the convener, allow the event that waits for you
    Allow(In),
    /// As the convener, refuse it
    Refuse(In),
    /// End a conversation
    Close { id: Option<ConversationId> },
}

async fn add(
    name: Name,
    url: String,
    uri: Option<String>,
    proof: Proof,
    timeout: Duration,
    session: &Session,
) -> Result<()> {
    let (client, address) = (session.connect(Intent::Change).await?, proof.at(url)?);
    let manifest = match uri {
        Some(uri) => json!({ "identification": { "speakerUri": uri } }),
        None => crewbus_ofp::discover(&outside::caller()?, &address).await.map_err(|trouble| {
            anyhow!("{} {trouble}; check the address, or add --speaker-uri to register it unasked", address.url)
        })?,
    };
    let told = |key| manifest["identification"][key].as_str().unwrap_or_default();
    let [organization, conversational_name, synopsis] =
        ["organization", "conversationalName", "synopsis"].map(|key| shorten(told(key), 200));
    let (speaker_uri, timeout_ms) = (told("speakerUri").to_owned(), timeout.as_millis().try_into().unwrap_or(u64::MAX));
    let outsider =
        ExternalAgent { name, address, speaker_uri, organization, conversational_name, synopsis, timeout_ms };
    outside::register(&client, &outsider.name, &outsider, keyphrases(&manifest)).await?;
    session.show(&json!({ "agent": outsider }), |_| {
        let (name, uri) = (&outsider.name, sanitize_line(&outsider.speaker_uri));
        format!("{name} is {uri}. Talk to it with `crewbus ofp start {name}`.")
    })
}

fn keyphrases(manifest: &Value) -> Vec<String> {
    let lists =
        manifest["capabilities"].as_array().into_iter().flatten().filter_map(|one| one["keyphrases"].as_array());
    let phrases = lists.flatten().filter_map(Value::as_str).filter(|phrase| phrase.parse::<Capability>().is_ok());
    phrases.take(KEYPHRASES).map(str::to_owned).collect()
}

fn seats(floor: &Floor) -> String {
    joined(floor.present().map(|seat| format!("{} ({})", seat.name, seat.state)))
}

fn describe(FloorReply { conversation: floor }: &FloorReply) -> String {
    let id = sanitize_line(&floor.id);
    match (&floor.closed, floor.convener.as_ref().filter(|_| floor.delegated.is_some())) {
        (Some(reason), _) => format!("{id} is closed, since {reason}."),
        (None, Some(convener)) => format!("{id} waits for {convener} to rule. In it: {}.", seats(floor)),
        (None, None) => format!("{id} has {}.", seats(floor)),
    }
}

fn describe_line(TranscriptLine { sent: said, disposition: fate, why, .. }: &TranscriptLine) -> String {
    let remark = match fate {
        Disposition::Passed => String::new(),
        Disposition::Delegated => " (put to the convener)".to_owned(),
        Disposition::Dropped => format!(" (dropped: {})", optional(why.as_ref())),
    };
    format!("{}{} {}", paint(BOLD, said.speaker()), paint(DIM, remark), block(&said.describe(), 4).trim_start())
}

async fn list(session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let (floors, outsiders) =
        (client.list_all(|cursor| List { cursor }).await?, client.call(&ListExternalAgents {}).await?.agents);
    session.show(&json!({ "conversations": floors, "outsiders": outsiders }), |_| {
        let floor = |one: &Floor| {
            let turns = format!("{} of {}", one.turns, one.max_turns);
            [one.id.to_string(), seats(one), optional(one.convener.as_ref()), turns, ago(one.last_at)]
        };
        let outsider = |one: &ExternalAgent| [one.name.to_string(), one.address.url.clone(), one.speaker_uri.clone()];
        let open = match floors.is_empty() {
            true => "No open conversations; `crewbus ofp start NAME` opens one.".to_owned(),
            false => table(["CONVERSATION", "WHO", "CONVENER", "TURNS", "LAST"], floors.iter().map(floor)),
        };
        let outside =
            (!outsiders.is_empty()).then(|| table(["AGENT", "ADDRESS", "SPEAKER"], outsiders.iter().map(outsider)));
        Vec::from_iter([open].into_iter().chain(outside)).join("\n\n")
    })
}

async fn chosen(id: Option<ConversationId>, client: &Client) -> Result<ConversationId> {
    let Some(id) = id else {
        return match &client.list_all(|cursor| List { cursor }).await?[..] {
            [only] => Ok(only.id.clone()),
            all => {
                Err(Code::Invalid.because(format!("{} conversations are open; name one by its id", all.len())).into())
            }
        };
    };
    Ok(id)
}

async fn read(id: Option<ConversationId>, follows: bool, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let (mut show, mut lines) = (Show { id: chosen(id, &client).await?, after: 0, as_envelopes: false }, Vec::new());
    let conversation = loop {
        let page = client.wait(&show, if follows { LONG } else { Duration::ZERO }).await?;
        let is_done = page.is_over() || !follows && page.after == page.conversation.lines;
        show.after = page.after;
        for line in page.lines {
            if follows { session.show(&line, describe_line)? } else { lines.push(line) }
        }
        if is_done {
            break page.conversation;
        }
    };
    let (source, mut whole) = (conversation.source.clone(), json!({ "conversation": conversation }));
    if !follows {
        whole["lines"] = json!(lines);
    }
    session.show(&whole, |_| {
        let source =
            source.map(|source| format!("It is for {}, which came from {}.", source.task_id, joined(&source.chain)));
        Vec::from_iter(lines.iter().map(describe_line).chain([describe(&FloorReply { conversation })]).chain(source))
            .join("\n")
    })
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    use FloorEventType::*;
    let change = async || session.connect(Intent::Change).await;
    let own = |event_type, Own { reason, place }| SendEvent {
        id: place.id,
        event_type,
        to: None,
        private: false,
        text: reason,
    };
    let directed = |event_type, Directed { name, rest }| SendEvent { to: Some(name), ..own(event_type, rest) };
    let act = match command {
        Command::Add { name, url, speaker_uri, proof, timeout } => {
            return add(name, url, speaker_uri, proof, timeout, session).await;
        }
        Command::Remove { name } => {
            let left = change().await?.call(&Remove { name: name.clone() }).await?;
            return session.show(&left, |_| format!("Removed {name}."));
        }
        Command::List => return list(session).await,
        Command::Show { id } => return read(id, false, session).await,
        Command::Follow { id } => return read(id, true, session).await,
        Command::Start { invite, convener, max_turns, task, id } => {
            let task_id = task.or(crewbus_local::environment::parse_variable("CREWBUS_TASK_ID")?);
            return session
                .show(&change().await?.call(&Start { id, invite, convener, max_turns, task_id }).await?, describe);
        }
        Command::Allow(In { ref id }) | Command::Refuse(In { ref id }) => {
            let rule = DecideDelegated { id: id.clone(), allow: matches!(command, Command::Allow(_)) };
            return session.show(&change().await?.call(&rule).await?, describe);
        }
        Command::Close { id } => {
            let client = change().await?;
            return session.show(&client.call(&Close { id: chosen(id, &client).await? }).await?, describe);
        }
        Command::Say { text, to, private, place } => {
            SendEvent { id: place.id, event_type: Utterance, to, private, text: Some(text) }
        }
        Command::Invite(args) => directed(Invite, args),
        Command::Uninvite(args) => directed(Uninvite, args),
        Command::Grant(args) => directed(GrantFloor, args),
        Command::Revoke(args) => directed(RevokeFloor, args),
        Command::Accept(args) => own(AcceptInvite, args),
        Command::Decline(args) => own(DeclineInvite, args),
        Command::Bye(args) => own(Bye, args),
        Command::Request(args) => own(RequestFloor, args),
        Command::Yield(args) => own(YieldFloor, args),
        Command::Manifests(args) => own(GetManifests, args),
    };
    session.show(&change().await?.call(&act).await?, describe)
}
