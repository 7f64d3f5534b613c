//! The events of the A2A and Open Floor adapters, in words.

use crewbus_protocol::{
    a2a::{self, OutboundTask},
    ofp,
};

use super::first_line;
use crate::text::joined;

pub fn describe_a2a(event: a2a::Event) -> Option<String> {
    use a2a::Event::*;

    let sentence = match event {
        RemoteAdded { remote } => format!("was added as the A2A agent at {}", remote.address.url),
        RemoteRemoved { .. } => "is no longer a remote A2A agent".to_owned(),
        AgentExposed { exposed: true, .. } => "now has an A2A card".to_owned(),
        AgentExposed { exposed: false, .. } => "no longer has an A2A card".to_owned(),
        OutboundTaskUpdated {
            task_id,
            outbound_task: Some(OutboundTask { sending: None, remote_task_id: Some(remote_id), .. }),
        } => format!("is working on {task_id} under the remote id {}", first_line(&remote_id)),
        // The `delegation` service has events of its own for inbound tasks.
        _ => return None,
    };
    Some(sentence)
}

pub fn describe_open_floor(event: ofp::Event) -> Option<String> {
    use ofp::Event::*;

    let sentence = match event {
        ExternalAgentAdded { agent } => format!("was added as the Open Floor agent at {}", agent.address.url),
        ExternalAgentRemoved { .. } => "is no longer an Open Floor agent".to_owned(),
        FloorOpened { conversation } => match &conversation.source {
            Some(source) => format!("opened the conversation {} for {}", conversation.id, source.task_id),
            None => format!("opened the conversation {}", conversation.id),
        },
        FloorEventsQueued { id, events, .. } => {
            format!("in {id} {}", joined(events.iter().map(|sent| first_line(&sent.describe()))))
        }
        // An event that went through the queue was described when it joined it.
        FloorLineAdded { id, ahead: Some(sent), .. } => format!("in {id} {}", first_line(&sent.describe())),
        FloorClosed { id, reason } => format!("closed the conversation {id}, since {reason}"),
        _ => return None,
    };
    Some(sentence)
}
