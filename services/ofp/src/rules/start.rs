//! Opens conversations.

use crewbus_protocol::{
    Code, Name, Refusal,
    delegation::{self, TaskReply},
    error::read_reply,
    ofp::{ConversationId, DEFAULT_MAX_TURNS, Event, Floor, FloorEventType, FloorState, Participant, Source, Start},
};
use crewbus_replica::{Context, Outcome, Reply};

use super::{
    FloorManager,
    conversation::Conversation,
    lookup::{floor_reply, require_known_agent},
    processor::EventProcessor,
    routing::exclusion_reason,
};

const MAX_CONVERSATIONS: usize = 1_000;
const MAX_CONVERSATIONS_PER_OPENER: usize = 100;

impl FloorManager {
    /// Opens a conversation. If it is for a task, `delegation` is first asked about that task, and
    /// [`Self::on_delegation_reply`] does the rest.
    pub(super) fn start(&self, request: &Start, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let opener = cx.caller_name().clone();
        let Some(task_id) = &request.task_id else {
            let conversation = self.open_conversation(&opener, request, None, cx)?;
            return floor_reply(&conversation.floor.id, &opener, cx.crew).into();
        };

        cx.forward(cx.proxied_caller(), &delegation::Show { id: task_id.clone() });
        let request_key = cx.request_key.to_owned();
        let event = Event::FloorPending { request_key, by: opener.clone(), start: request.clone() };
        cx.record_private(&opener, vec![opener.clone()], event);
        Ok(Outcome::Pending)
    }

    /// Answers a pending `start`, now that `delegation` has described its task.
    pub(super) fn on_delegation_reply(&self, request_key: String, reply: &str, cx: &mut Context<Self>) {
        let Some((opener, request)) = self.pending_starts.get(&request_key) else { return };

        let opened =
            task_source(reply, opener).and_then(|source| self.open_conversation(opener, request, Some(source), cx));
        let answer = match opened {
            Ok(conversation) => floor_reply(&conversation.floor.id, opener, cx.crew),
            Err(refusal) => Reply::refusal(refusal),
        };
        cx.answer_pending(&request_key, answer);
        cx.record_private(opener, vec![opener.clone()], Event::FloorSettled { request_key });
    }

    /// Records a new conversation and its invitations. Returns it as it is after those.
    pub(super) fn open_conversation(
        &self,
        opener: &Name,
        request: &Start,
        source: Option<Source>,
        cx: &mut Context<Self>,
    ) -> Result<Conversation, Refusal> {
        let id = request.id.clone().unwrap_or_else(|| self.new_conversation_id(cx));
        self.check_start(opener, request, &id, cx)?;

        let floor = Floor {
            id,
            opened_by: opener.clone(),
            convener: request.convener.clone(),
            participants: vec![Participant { name: opener.clone(), state: FloorState::Joined, has_rights: true }],
            turns: 0,
            max_turns: request.max_turns.unwrap_or(DEFAULT_MAX_TURNS),
            lines: 0,
            last_at: cx.now.wall,
            delegated: None,
            closed: None,
            source,
        };
        let mut processor = EventProcessor::open(self, floor, &request.invite, cx);

        // The convener is invited first, so that it decides on the other invitations.
        let others = request.invite.iter().filter(|name| Some(*name) != request.convener.as_ref());
        let invitees = request.convener.iter().chain(others).filter(|name| *name != opener);
        let invitations = invitees.map(|name| self.new_event(opener, FloorEventType::Invite, name, None)).collect();
        processor.receive(opener, invitations);
        Ok(processor.finish().conversation)
    }

    fn new_conversation_id(&self, cx: &Context<Self>) -> ConversationId {
        format!("c-{:.8}", self.new_id(cx)).parse().expect("it is short, and on one line")
    }

    fn check_start(
        &self,
        opener: &Name,
        request: &Start,
        id: &ConversationId,
        cx: &Context<Self>,
    ) -> Result<(), Refusal> {
        for name in request.invite.iter().chain(&request.convener).chain([opener]) {
            require_known_agent(name, cx.crew)?;
            if let Some(reason) = exclusion_reason(name, cx.crew) {
                return Err(Code::Forbidden.because(reason));
            }
        }
        if request.convener.as_ref().is_some_and(|convener| convener.is_chief() && convener != opener) {
            let message = "only the Chief makes the Chief a convener; ask with `crewbus escalate`";
            return Err(Code::Forbidden.because(message));
        }
        if self.find_floor(id, &cx.archive).is_ok() {
            return Err(Refusal::invalid("id", format!("{id} has been used; choose another")));
        }

        let own = self.conversations.values().filter(|conversation| conversation.floor.opened_by == *opener);
        if own.count() >= MAX_CONVERSATIONS_PER_OPENER || self.conversations.len() >= MAX_CONVERSATIONS {
            let message = format!(
                "one name may have at most {MAX_CONVERSATIONS_PER_OPENER} open conversations, and a workspace \
                 {MAX_CONVERSATIONS}; close one"
            );
            return Err(Code::TooLarge.because(message));
        }
        Ok(())
    }
}

/// Reads the task in `delegation`'s reply. The opener must hold that task, have added it, or be the Chief. A refusal
/// from `delegation` gets the same answer as someone else's task.
fn task_source(reply: &str, opener: &Name) -> Result<Source, Refusal> {
    if let Ok(TaskReply { task, .. }) = read_reply::<TaskReply>(reply.as_bytes())
        && (task.holder.as_ref() == Some(opener) || task.delegator == *opener || opener.is_chief())
    {
        return Ok(Source { task_id: task.id, chain: task.chain, origin: task.origin, trace: task.trace });
    }
    Err(Refusal::invalid("task_id", "name a task that you hold or have added"))
}
