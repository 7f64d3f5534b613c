//! Reads conversations from the archive index.

use crewbus_protocol::{
    Code, Label, Refusal, Role,
    conversation::{MAX_HISTORY_MESSAGES, Message, Messages},
};
use crewbus_replica::{ArchiveIndex, Context, Outcome, Reply};

use crate::state::{Conversations, Session, message_key, session_key};

/// Replies with a conversation's latest messages, oldest first.
pub fn show(session_id: &Label, cx: &Context<Conversations>) -> Result<Outcome<Conversations>, Refusal> {
    let Some(session) = find_session(session_id, &cx.archive)? else {
        return Err(Code::NotFound.because(format!("there is no conversation {session_id}")));
    };
    if session.agent != *cx.caller_name() && !cx.caller_has_role(Role::Chief) {
        return Err(belongs_to_another_agent(session_id));
    }

    let first_number = session.message_count.saturating_sub(MAX_HISTORY_MESSAGES);
    let mut messages = Vec::new();
    for number in first_number..session.message_count {
        if let Some(message) = find_message(session_id, number, &cx.archive)? {
            messages.push(message);
        }
    }
    Reply::success(&Messages { session_id: session_id.clone(), messages }).into()
}

/// A conversation exists once its first call has ended.
pub fn find_session(session_id: &Label, archive: &ArchiveIndex) -> Result<Option<Session>, Refusal> {
    archive.get(&session_key(session_id))
}

pub fn find_message(session_id: &Label, number: u64, archive: &ArchiveIndex) -> Result<Option<Message>, Refusal> {
    archive.get(&message_key(session_id, number))
}

pub fn belongs_to_another_agent(session_id: &Label) -> Refusal {
    Code::Forbidden.because(format!("the conversation {session_id} is another agent's; choose another id"))
}
