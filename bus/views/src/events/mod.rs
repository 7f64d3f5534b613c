//! Reads the ledger's events, and puts them into words.
//!
//! Each sentence is written to follow the name of the event's agent: "ana" + "claimed t-1".

mod adapters;
mod agents;
mod leases;
mod memory;
mod messages;
mod models;
mod tasks;
mod usage;

use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal, ServiceEvent, ServiceName,
    ledger::{LoggedEvent, Read},
    shorten,
};

/// The limit on text that a sentence quotes, such as a title or a reason.
const MAX_QUOTED_CHARS: usize = 120;

/// Passes each event that `request` selects to `handle`, up to the end of the ledger. Returns the cursor there.
pub async fn for_each_event(
    client: &Client,
    mut request: Read,
    mut handle: impl FnMut(LoggedEvent),
) -> Result<String, Refusal> {
    loop {
        let page = client.call(&request).await?;
        for event in page.events {
            handle(event);
        }
        if !page.more {
            return Ok(page.cursor);
        }
        request.cursor = Some(page.cursor);
    }
}

/// An event as a sentence. Returns `None` for an internal step, which says nothing that another event does not.
pub fn describe_event(event: &LoggedEvent) -> Option<String> {
    match event.service {
        ServiceName::Access => describe_with(event, agents::describe_access),
        ServiceName::Registry => describe_with(event, agents::describe_registry),
        ServiceName::Status => describe_with(event, agents::describe_status),
        ServiceName::Lease => describe_with(event, leases::describe),
        ServiceName::Delegation => describe_with(event, tasks::describe),
        ServiceName::Mail => describe_with(event, messages::describe_mail),
        ServiceName::Escalation => describe_with(event, messages::describe_escalation),
        ServiceName::Memory => describe_with(event, memory::describe),
        ServiceName::Usage => describe_with(event, usage::describe_usage),
        ServiceName::Tools => describe_with(event, usage::describe_tools),
        ServiceName::Prompts => describe_with(event, models::describe_prompts),
        ServiceName::Eval => describe_with(event, models::describe_eval),
        ServiceName::Conversation => describe_with(event, models::describe_conversation),
        ServiceName::A2a => describe_with(event, adapters::describe_a2a),
        ServiceName::Ofp => describe_with(event, adapters::describe_open_floor),
        // These record no events in this version.
        ServiceName::Invoker
        | ServiceName::Runner
        | ServiceName::Artifacts
        | ServiceName::Ledger
        | ServiceName::Gateway => Some(event.kind.clone()),
    }
}

fn describe_with<E: ServiceEvent>(event: &LoggedEvent, describe: fn(E) -> Option<String>) -> Option<String> {
    match typed_event(event) {
        Some(decoded) => describe(decoded),
        // A newer bus has added this kind of event, so its name is all that we can show.
        None => Some(event.kind.clone()),
    }
}

/// Reads an event into its service's own type. Returns `None` if that type has no such event.
pub fn typed_event<E: ServiceEvent>(event: &LoggedEvent) -> Option<E> {
    let json = serde_json::to_string(event).ok()?;
    E::from_json(&json).ok()
}

fn first_line(text: &str) -> String {
    shorten(text.lines().next().unwrap_or_default(), MAX_QUOTED_CHARS)
}

/// A reason or a summary to append to a sentence, as `: detail`. It is empty if there is none.
fn detail_suffix(detail: Option<&str>) -> String {
    match detail {
        None | Some("") => String::new(),
        Some(detail) => format!(": {}", first_line(detail)),
    }
}
