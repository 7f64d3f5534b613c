//! `crewbus send` and `crewbus inbox`.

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
use uuid::Uuid;

use crate::{
    output::{BOLD, DIM, block, paint, sanitize_line},
    session::{Intent, Session},
};

#[derive(clap::Args)]
pub struct SendArgs {
    /// An agent, `chief`, or `crew` for everyone
    #[arg(required_unless_present = "file")]
    to: Option<Name>,
    /// What to say
    #[arg(required_unless_present = "file")]
    text: Option<String>,
    /// The message's type
    #[arg(long = "type", value_name = "TYPE", default_value = "status_update")]
    message_type: MessageType,
    /// low, normal, high or critical
    #[arg(long)]
    priority: Option<Priority>,
    /// The task that it is about; a status_update then records progress on it
    #[arg(long, value_name = "ID")]
    task: Option<TaskId>,
    /// Deliver it only to the recipient's current run, and not to a later one
    #[arg(long)]
    this_run: bool,
    /// Deliver it only to the current attempt at this task
    #[arg(long, value_name = "ID")]
    this_attempt: Option<TaskId>,
    /// Be told if it is still unread after this [default: 5m if critical, 30m if high]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    read_within: Option<Duration>,
    /// Send the EngSystemMessage in this JSON file, or with - on standard input
    #[arg(long, conflicts_with_all = ["to", "text", "message_type", "priority", "task", "this_run", "this_attempt", "read_within"])]
    file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct InboxArgs {
    /// Wait this long for a message, if there is none
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// The attempt that you are on, for mail that is tied to it [default: that of `work`]
    #[arg(long, value_name = "N")]
    fence: Option<u64>,
    /// Leave the messages unread
    #[arg(long)]
    peek: bool,
}

/// Drops the fields that no flag set, and adds the id, the time and the sender unless they are there.
pub fn stamped(mut message: Value, id_field: &str, client: &Client) -> Value {
    let fields = message.as_object_mut().expect("a message is an object");
    fields.retain(|_, value| !value.is_null());
    for (field, value) in [
        (id_field, json!(Uuid::new_v4())),
        ("timestamp", json!(chrono::Utc::now())),
        ("from_agent", json!(client.me())),
    ] {
        fields.entry(field).or_insert(value);
    }
    message
}

pub async fn send(args: SendArgs, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Change).await?;
    let message = match &args.file {
        Some(file) => read_message(file)?,
        None => {
            let mut payload = json!({ "summary": args.text });
            args.task.iter().for_each(|id| payload["task_id"] = json!(id));
            millis(args.read_within).iter().for_each(|ms| payload["read_within_ms"] = json!(ms));
            if args.this_run {
                payload["to_run"] = json!(true);
            }
            if let Some(id) = args.this_attempt {
                let task = client.call(&Show { id }).await?.task;
                let none = format!(
                    "the recipient has no attempt at {}, which is {}; send it untied if it still matters",
                    task.id, task.state
                );
                payload["to_fence"] =
                    json!(task.fence.filter(|_| task.holder == args.to).ok_or_else(|| Code::StaleFence.because(none))?);
            }
            json!({ "to_agent": args.to, "message_type": args.message_type, "priority": args.priority, "payload": payload })
        }
    };
    let sent = client.call_json::<EngSystemMessage>(stamped(message, "message_id", &client)).await?;
    session.show(&sent, |sent| {
        format!("Sent to {}{}.", sent.message.to_agent, if sent.acted { ", and acted on" } else { "" })
    })
}

fn describe(message: &EngSystemMessage) -> String {
    let payload = &message.payload;
    let priority = message.priority.map(|priority| format!(", {priority}")).unwrap_or_default();
    let about = paint(DIM, format!("{}{priority}, {}", message.message_type, ago(message.timestamp)));
    let mut lines = vec![format!("{} {about}", paint(BOLD, &message.from_agent))];
    lines.extend([&payload.summary, &payload.details].into_iter().flatten().map(|text| block(text, 2)));
    lines.extend(
        payload
            .options
            .iter()
            .flatten()
            .map(|option| format!("  - {}", sanitize_line(option.description.as_deref().unwrap_or_default()))),
    );
    lines.extend(
        payload
            .other
            .iter()
            .map(|(field, value)| paint(DIM, format!("  {}", sanitize_line(format!("{field}: {value}"))))),
    );
    lines.join("\n")
}

pub async fn inbox(args: InboxArgs, session: &Session) -> Result<()> {
    let client = session.connect(if args.peek { Intent::Read } else { Intent::Change }).await?;
    let fence =
        args.fence.map(Fence).or(inherited_fence(|id| variable("CREWBUS_TASK_ID").is_some_and(|task| task == id))?);
    let (began, wait) = (Instant::now(), args.wait.unwrap_or_default());
    while began.elapsed() < wait
        && client.wait(&Inbox { fence, cursor: None }, wait.saturating_sub(began.elapsed())).await?.messages.is_empty()
    {
    }
    let unread = Messages { messages: client.list_all(|cursor| Inbox { fence, cursor }).await?, cursor: None };
    session.show(&unread, |unread| match &unread.messages[..] {
        [] => "No unread messages.".to_owned(),
        messages => messages.iter().map(describe).collect::<Vec<_>>().join("\n\n"),
    })?;
    for printed in unread.messages.chunks(1_000).filter(|_| !args.peek) {
        client.call(&Ack { message_ids: printed.iter().map(|message| message.message_id).collect() }).await?;
    }
    Ok(())
}
