//! `crewbus send` and `crewbus inbox`: messages between agents, and to and from the Chief.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use crewbus_local::{
    environment::{inherited_fence, variable},
    input::read_message,
    time::{millis, parse_duration},
};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Fence, Name, Priority, TaskId,
    delegation::Show,
    mail::{Ack, EngSystemMessage, Inbox, MessageType, Messages},
};
use crewbus_views::text::ago;
use serde_json::{Value, json};

use super::envelope::fill_envelope;
use crate::{
    output::{BOLD, DIM, block, optional, paint, sanitize_line},
    session::{Intent, Session},
};

const MAX_IDS_PER_ACK: usize = 1_000;

#[derive(clap::Args)]
pub struct SendArgs {
    /// The recipient: an agent's name, `chief`, or `crew` for everyone
    #[arg(required_unless_present = "file")]
    to: Option<Name>,
    /// The text of the message
    #[arg(required_unless_present = "file")]
    text: Option<String>,
    /// The type of the message, such as status_update or conflict_alert
    #[arg(long = "type", value_name = "TYPE", default_value = "status_update")]
    message_type: MessageType,
    /// How urgent it is: low, normal, high or critical
    #[arg(long)]
    priority: Option<Priority>,
    /// The task that it is about; a status_update is then also recorded as progress on that task
    #[arg(long, value_name = "ID")]
    task: Option<TaskId>,
    /// Deliver it only to the recipient's current process, and drop it if that ends first
    #[arg(long)]
    this_run: bool,
    /// Deliver it only to the recipient's current attempt at this task
    #[arg(long, value_name = "ID")]
    this_attempt: Option<TaskId>,
    /// Get a notice if it is still unread after this long [default: 5m if critical, 30m if high]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    read_within: Option<Duration>,
    /// Send the whole message (an EngSystemMessage) from this JSON file; - reads standard input
    #[arg(
        long,
        conflicts_with_all = [
            "to", "text", "message_type", "priority", "task", "this_run", "this_attempt", "read_within",
        ]
    )]
    file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct InboxArgs {
    /// If there is no message, wait up to this long for one
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// The fence of your current attempt, to also get mail that was sent to that attempt [default: set by `work`]
    #[arg(long, value_name = "N")]
    fence: Option<u64>,
    /// Do not mark the messages as read
    #[arg(long)]
    peek: bool,
}

pub async fn send(args: SendArgs, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Change).await?;
    let message = match &args.file {
        Some(file) => read_message(file)?,
        None => message_from_flags(args, &client).await?,
    };

    let message = fill_envelope(message, "message_id", client.me());
    let sent = client.call_json::<EngSystemMessage>(message).await?;
    session.show(&sent, |sent| {
        let recipient = &sent.message.to_agent;
        if sent.acted { format!("Sent to {recipient}, and acted on.") } else { format!("Sent to {recipient}.") }
    })
}

async fn message_from_flags(args: SendArgs, client: &Client) -> Result<Value> {
    let mut payload = json!({ "summary": args.text });
    if let Some(task_id) = args.task {
        payload["task_id"] = json!(task_id);
    }
    if let Some(read_within_ms) = millis(args.read_within) {
        payload["read_within_ms"] = json!(read_within_ms);
    }
    if args.this_run {
        payload["to_run"] = json!(true);
    }
    if let Some(task_id) = args.this_attempt {
        payload["to_fence"] = json!(fence_of_attempt(task_id, args.to.as_ref(), client).await?);
    }
    Ok(json!({ "to_agent": args.to, "message_type": args.message_type, "priority": args.priority, "payload": payload }))
}

/// The fence of the recipient's current attempt at a task.
async fn fence_of_attempt(id: TaskId, recipient: Option<&Name>, client: &Client) -> Result<Fence> {
    let task = client.call(&Show { id }).await?.task;
    if let Some(fence) = task.fence
        && task.holder.as_ref() == recipient
    {
        return Ok(fence);
    }

    let message = format!(
        "the recipient has no attempt at {}, which is {}; if the message still matters, send it without --this-attempt",
        task.id, task.state
    );
    Err(Code::StaleFence.because(message).into())
}

pub async fn inbox(args: InboxArgs, session: &Session) -> Result<()> {
    let intent = if args.peek { Intent::Read } else { Intent::Change };
    let client = session.connect(intent).await?;
    let is_current_task = |id: &str| variable("CREWBUS_TASK_ID").is_some_and(|task_id| task_id == id);
    let worker_fence = inherited_fence(is_current_task)?;
    let fence = args.fence.map(Fence).or(worker_fence);

    if let Some(wait) = args.wait {
        wait_for_message(&client, fence, wait).await?;
    }
    let messages = client.list_all(|cursor| Inbox { fence, cursor }).await?;
    let unread = Messages { messages, cursor: None };
    session.show(&unread, describe_messages)?;

    // They are marked only after they are printed, so that a failure loses none.
    if !args.peek {
        for batch in unread.messages.chunks(MAX_IDS_PER_ACK) {
            let message_ids = batch.iter().map(|message| message.message_id).collect();
            client.call(&Ack { message_ids }).await?;
        }
    }
    Ok(())
}

/// Returns once there is an unread message, or the time has run out.
async fn wait_for_message(client: &Client, fence: Option<Fence>, wait: Duration) -> Result<()> {
    let started = Instant::now();
    while started.elapsed() < wait {
        let time_left = wait.saturating_sub(started.elapsed());
        let page = client.wait(&Inbox { fence, cursor: None }, time_left).await?;
        if !page.messages.is_empty() {
            break;
        }
    }
    Ok(())
}

fn describe_messages(unread: &Messages) -> String {
    if unread.messages.is_empty() {
        return "No unread messages.".to_owned();
    }
    let descriptions: Vec<_> = unread.messages.iter().map(describe_message).collect();
    descriptions.join("\n\n")
}

fn describe_message(message: &EngSystemMessage) -> String {
    let age = ago(message.timestamp);
    let details = match message.priority {
        Some(priority) => format!("{}, {priority}, {age}", message.message_type),
        None => format!("{}, {age}", message.message_type),
    };
    let mut lines = vec![format!("{} {}", paint(BOLD, &message.from_agent), paint(DIM, details))];

    let payload = &message.payload;
    if let Some(summary) = &payload.summary {
        lines.push(block(summary, 2));
    }
    if let Some(details) = &payload.details {
        lines.push(block(details, 2));
    }
    for option in payload.options.as_deref().unwrap_or_default() {
        lines.push(format!("  - {}", optional(option.description.as_ref())));
    }
    for (field, value) in &payload.other {
        let line = sanitize_line(format!("{field}: {value}"));
        lines.push(paint(DIM, format!("  {line}")));
    }
    lines.join("\n")
}
