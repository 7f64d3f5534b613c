//! The events of the A2A and Open Floor adapters, in words.

use crewbus_protocol::{a2a, ofp};

use super::first_line;
use crate::text::joined;

pub fn about_a2a(event: a2a::Event) -> Option<String> {
    use a2a::Event::*;
    Some(match event {
        RemoteAdded { remote } => format!("is the A2A agent at {}", remote.address.url),
        RemoteRemoved { .. } => "is no longer a remote A2A agent".to_owned(),
        AgentExposed { exposed, .. } => format!("{} an A2A card", if exposed { "has" } else { "no longer has" }),
        OutboundTaskUpdated {
            task_id,
            outbound_task: Some(a2a::OutboundTask { sending: None, remote_task_id: Some(theirs), .. }),
        } => {
            format!("has {task_id} as its own task {}", first_line(&theirs))
        }
        // Delegation's own events tell of a caller's task.
        _ => return None,
    })
}

pub fn about_floor(event: ofp::Event) -> Option<String> {
    use ofp::Event::*;
    Some(match event {
        ExternalAgentAdded { agent: outsider } => format!("is the Open Floor agent at {}", outsider.address.url),
        ExternalAgentRemoved { .. } => "is no longer an Open Floor agent".to_owned(),
        FloorOpened { conversation } => {
            let source = conversation.source.map(|source| format!(" for {}", source.task_id)).unwrap_or_default();
            format!("opened the conversation {}{source}", conversation.id)
        }
        FloorEventsQueued { id, events: moves, .. } => {
            format!("in {id} {}", joined(moves.iter().map(|said| first_line(&said.describe()))))
        }
        FloorLineAdded { id, ahead: Some(said), .. } => format!("in {id} {}", first_line(&said.describe())),
        FloorClosed { id, reason } => format!("closed {id}, since {reason}"),
        _ => return None,
    })
}
