//! The verbs by which participants read conversations.

use crewbus_protocol::{
    Refusal, Role,
    ofp::{Floor, Floors, Show, Transcript, TranscriptLine},
};
use crewbus_replica::{ArchiveIndex, Context, Outcome, Reply, paginate};

use super::{
    FloorManager, archive_keys,
    lookup::{caller_may_see, hide_task_from_guest},
};

/// This many envelopes fit in a reply, even with the largest events and the most participants.
const MAX_ENVELOPES_PER_REPLY: usize = 4;
const MAX_LINES_PER_REPLY: usize = 200;

impl FloorManager {
    pub(super) fn show(&self, request: &Show, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let caller = cx.caller_name();
        let floor = self.find_visible_floor(&request.id, cx)?;
        let floor = hide_task_from_guest(floor, cx.crew.is_guest(caller));
        if cx.can_wait && floor.lines <= request.after && floor.closed.is_none() {
            return Ok(Outcome::Wait(request.id.to_string()));
        }

        let start_after = request.after.min(floor.lines);
        let limit = if request.as_envelopes { MAX_ENVELOPES_PER_REPLY } else { MAX_LINES_PER_REPLY };
        let page = read_lines(&floor, start_after, limit, &cx.archive)?;
        // The caller's next request also skips the lines that it may not see.
        let after = page.last().map_or(start_after, |line| line.number);

        let mut lines = Vec::new();
        let mut envelopes = Vec::new();
        for line in page {
            let was_received = line.heard_by.contains(caller);
            if request.as_envelopes {
                if was_received {
                    envelopes.push(self.render_envelope(&floor, &line.sent, cx));
                }
            } else if was_received || line.sent.from == *caller || cx.caller_has_role(Role::Chief) {
                lines.push(line);
            }
        }
        Reply::success(&Transcript { conversation: floor, lines, after, envelopes }).into()
    }

    /// Lists the open conversations that the caller may see.
    pub(super) fn list(&self, cursor: Option<&str>, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let is_guest = cx.crew.is_guest(cx.caller_name());
        let floors = self
            .conversations
            .values()
            .map(|conversation| &conversation.floor)
            .filter(|floor| floor.closed.is_none() && caller_may_see(floor, cx))
            .filter(|floor| cursor.is_none_or(|cursor| floor.id.as_str() > cursor));

        let page = paginate(floors.map(|floor| (&floor.id, hide_task_from_guest(floor.clone(), is_guest))));
        Reply::success(&Floors { conversations: page.items, cursor: page.cursor }).into()
    }
}

/// Reads at most `limit` lines that follow the one numbered `after`, or fewer if they would not fit in a reply.
fn read_lines(floor: &Floor, after: u64, limit: usize, archive: &ArchiveIndex) -> Result<Vec<TranscriptLine>, Refusal> {
    let after_key = archive_keys::line(&floor.id, after);
    let before_key = archive_keys::line(&floor.id, floor.lines + 1);
    let lines = archive.between::<TranscriptLine>(&after_key, &before_key, limit)?;
    Ok(paginate(lines.into_iter()).items)
}
