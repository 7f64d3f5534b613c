//! What conversants and the courier may read.

use crewbus_protocol::{
    Code, Refusal, Role,
    ofp::{
        ConversationId, Delivery, Floor, Floors, List, ListPendingDeliveries, PendingDeliveries, Show, ShowDelivery,
        Transcript, TranscriptLine,
    },
};
use crewbus_replica::{ArchiveIndex, Outcome, Reply, paginate};
use serde_json::Value;

use super::{Cx, DUE, Decided, Hall, Room, entering::AGENDA, floor_key, line_key};
use crate::envelope;

/// With the largest events and the most seats, this many envelopes still fit in a reply.
const ENVELOPES: usize = 4;
const LINES: usize = 200;

fn not_found(id: &ConversationId) -> Refusal {
    Code::NotFound.because(format!("you are in no conversation {id}; see `crewbus ofp list`"))
}

fn may_see(floor: &Floor, cx: &Cx) -> bool {
    floor.participant(cx.caller_name()).is_some() || cx.caller_has_role(Role::Chief)
}

/// A guest is not shown the task that a conversation serves.
pub fn shown(floor: Floor, is_guest: bool) -> Floor {
    Floor { source: floor.source.filter(|_| !is_guest), ..floor }
}

impl Hall {
    pub(super) fn find(&self, id: &ConversationId, finished: &ArchiveIndex) -> Result<Floor, Refusal> {
        match self.rooms.get(id) {
            Some(room) => Ok(room.floor.clone()),
            None => finished.get(&floor_key(id))?.ok_or_else(|| not_found(id)),
        }
    }

    pub(super) fn visible(&self, id: &ConversationId, cx: &Cx) -> Result<Floor, Refusal> {
        Some(self.find(id, &cx.archive)?).filter(|floor| may_see(floor, cx)).ok_or_else(|| not_found(id))
    }

    fn envelope(&self, floor: &Floor, TranscriptLine { sent: said, .. }: &TranscriptLine, cx: &Cx) -> Value {
        envelope::write(self.conversation(floor, cx), &self.identification(&said.from, cx), &[self.outgoing(said, cx)])
    }

    pub(super) fn show(&self, Show { id, after, as_envelopes }: &Show, cx: Cx) -> Decided {
        let conversation = shown(self.visible(id, &cx)?, cx.crew.is_guest(cx.caller_name()));
        if cx.can_wait && conversation.lines <= *after && conversation.closed.is_none() {
            return Ok(Outcome::Wait(id.to_string()));
        }
        let (from, limit) = (conversation.lines.min(*after), if *as_envelopes { ENVELOPES } else { LINES });
        let stored =
            cx.archive.between::<TranscriptLine>(&line_key(id, from), &line_key(id, conversation.lines + 1), limit)?;
        let crewbus_replica::Page { items: mut lines, .. } = paginate(stored.into_iter());
        let (me, after) = (cx.caller_name(), lines.last().map_or(from, |line| line.number));
        lines.retain(|line| {
            line.heard_by.contains(me) || !as_envelopes && (line.sent.from == *me || cx.caller_has_role(Role::Chief))
        });
        let envelopes =
            lines.extract_if(.., |_| *as_envelopes).map(|line| self.envelope(&conversation, &line, &cx)).collect();
        Reply::success(&Transcript { conversation, lines, after, envelopes }).into()
    }

    pub(super) fn list(&self, List { cursor }: &List, cx: Cx) -> Decided {
        let floors = self.rooms.values().map(|room| &room.floor).filter(|floor| floor.closed.is_none());
        let own = floors.filter(|floor| Some(floor.id.as_str()) > cursor.as_deref() && may_see(floor, &cx));
        let crewbus_replica::Page { items: conversations, cursor } =
            paginate(own.map(|floor| (&floor.id, shown(floor.clone(), cx.crew.is_guest(cx.caller_name())))));
        Reply::success(&Floors { conversations, cursor }).into()
    }

    pub(super) fn due(&self, ListPendingDeliveries { version }: &ListPendingDeliveries, cx: Cx) -> Decided {
        if cx.can_wait && *version == Some(self.version) {
            return Ok(Outcome::Wait(DUE.to_owned()));
        }
        let due_in = |room: &Room| {
            let names = room.queues.keys().filter(|name| room.agenda.len() < AGENDA || room.is_convener(name));
            Vec::from_iter(names.map(|name| ShowDelivery { id: room.floor.id.clone(), name: name.clone() }))
        };
        let crewbus_replica::Page { items: parcels, .. } =
            paginate(self.rooms.values().flat_map(due_in).map(|parcel| ("", parcel)));
        Reply::success(&PendingDeliveries { version: self.version, deliveries: parcels }).into()
    }

    pub(super) fn parcel(&self, ShowDelivery { id, name }: &ShowDelivery, cx: Cx) -> Decided {
        let nothing = || Code::NotFound.because(format!("nothing in {id} is due to {name}"));
        let Room { floor, queues, .. } = self.rooms.get(id).ok_or_else(nothing)?;
        let (queue, outsider) = queues.get(name).zip(self.outsiders.get(name)).ok_or_else(nothing)?;
        let line: TranscriptLine = cx.archive.get(&line_key(id, queue[0]))?.ok_or_else(nothing)?;
        let (envelope, trace) =
            (self.envelope(floor, &line, &cx), floor.source.as_ref().and_then(|source| source.trace.clone()));
        Reply::success(&Delivery { line: line.number, envelope, recipient: outsider.clone(), trace }).into()
    }
}
