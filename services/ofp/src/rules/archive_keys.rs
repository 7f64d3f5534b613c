//! The keys under which the service keeps things in its archive index.

use crewbus_protocol::ofp::ConversationId;

/// The key of a conversation that has ended.
pub fn floor(id: &ConversationId) -> String {
    format!("floor {id}")
}

/// The key of one line of a transcript. The number is padded, so that a conversation's lines sort in order.
pub fn line(id: &ConversationId, number: u64) -> String {
    format!("line {id}\t{number:010}")
}
