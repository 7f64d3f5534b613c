//! Finds the conversation or the agent that a request names, and decides what its caller may see.

use crewbus_protocol::{
    Code, Name, Refusal, Role,
    ofp::{ConversationId, Floor, FloorReply},
};
use crewbus_replica::{ArchiveIndex, Context, Crew, Reply};

use super::{FloorManager, archive_keys, conversation::Conversation};

impl FloorManager {
    /// Finds a conversation, in memory or in the archive.
    pub(super) fn find_floor(&self, id: &ConversationId, archive: &ArchiveIndex) -> Result<Floor, Refusal> {
        match self.conversations.get(id) {
            Some(conversation) => Ok(conversation.floor.clone()),
            None => archive.get(&archive_keys::floor(id))?.ok_or_else(|| conversation_not_found(id)),
        }
    }

    /// Finds a conversation that the caller may see. Any other is refused as if it did not exist.
    pub(super) fn find_visible_floor(&self, id: &ConversationId, cx: &Context<Self>) -> Result<Floor, Refusal> {
        let floor = self.find_floor(id, &cx.archive)?;
        if caller_may_see(&floor, cx) { Ok(floor) } else { Err(conversation_not_found(id)) }
    }

    /// Finds an open conversation in which the caller may act.
    pub(super) fn find_open(&self, id: &ConversationId, cx: &Context<Self>) -> Result<&Conversation, Refusal> {
        let floor = self.find_visible_floor(id, cx)?;
        if let Some(reason) = floor.closed {
            return Err(Code::AlreadyDecided.because(format!("{id} is closed, since {reason}; start another")));
        }
        if !floor.has_participant(cx.caller_name()) && !cx.caller_has_role(Role::Chief) {
            return Err(Code::Forbidden.because(format!("you have left {id}; someone in it must invite you again")));
        }
        Ok(&self.conversations[id])
    }

    /// Like [`Self::find_open`]. With no id, it finds the only conversation that the caller is in.
    pub(super) fn find_open_or_only(
        &self,
        id: Option<&ConversationId>,
        cx: &Context<Self>,
    ) -> Result<&Conversation, Refusal> {
        if let Some(id) = id {
            return self.find_open(id, cx);
        }

        let caller = cx.caller_name();
        let mut own = self.conversations.values().filter(|conversation| conversation.floor.has_participant(caller));
        let Some(conversation) = own.next() else {
            return Err(Code::NotFound.because("you are in no open conversation; `crewbus ofp start` opens one"));
        };
        if own.next().is_some() {
            let message = "you are in several conversations; name one, which `crewbus ofp list` shows";
            return Err(Refusal::invalid("id", message));
        }
        Ok(conversation)
    }
}

fn conversation_not_found(id: &ConversationId) -> Refusal {
    Code::NotFound.because(format!("you are in no conversation {id}; see `crewbus ofp list`"))
}

/// Unlike [`Crew::require_known`], this does not suggest a similar name, because the caller may be a guest.
pub fn require_known_agent(name: &Name, crew: &Crew) -> Result<(), Refusal> {
    if crew.is_known(name) {
        return Ok(());
    }
    let message = format!("there is no agent {name}; the Chief registers an outside one with `crewbus ofp add`");
    Err(Code::UnknownAgent.because(message))
}

/// A conversation is visible to the Chief, and to everyone who is or has been in it.
pub fn caller_may_see(floor: &Floor, cx: &Context<FloorManager>) -> bool {
    floor.participant(cx.caller_name()).is_some() || cx.caller_has_role(Role::Chief)
}

/// A guest is not shown the task that a conversation is for.
pub fn hide_task_from_guest(mut floor: Floor, is_guest: bool) -> Floor {
    if is_guest {
        floor.source = None;
    }
    floor
}

/// Shows `reader` a conversation as it is once the decision has been applied.
pub fn floor_reply(id: &ConversationId, reader: &Name, crew: &Crew) -> Reply<FloorManager> {
    let id = id.clone();
    let is_guest = crew.is_guest(reader);
    Reply::from_state(move |manager: &FloorManager, archive| {
        let floor = manager.find_floor(&id, archive)?;
        Ok(FloorReply { conversation: hide_task_from_guest(floor, is_guest) })
    })
}
