//! Listing decisions from the archive index, newest first.

use crewbus_protocol::{
    decision::{Decision, Decisions, ListDecisions},
    json_encoded_len, limits,
};
use crewbus_replica::Reply;

use crate::{
    Context, Decided,
    permissions::{require_known_if_given, require_may_read},
    state::{DECISION_KEY_END, DECISION_KEY_PREFIX, decision_key, decision_number},
};

const MAX_PAGE_DECISIONS: usize = 100;
/// How many decisions one request looks at. If none of them matches, the page is empty but still has a cursor.
const MAX_SCANNED_DECISIONS: usize = 10 * MAX_PAGE_DECISIONS;
const OLDEST_DECISION_ID: &str = "d-1";

/// A cursor is the id of the last decision that the previous page looked at.
pub(crate) fn list_decisions(request: &ListDecisions, cx: &Context) -> Decided {
    require_may_read(cx)?;
    require_known_if_given(request.agent_id.as_ref(), cx)?;

    let after = match request.cursor.as_deref().and_then(decision_number) {
        Some(number) => decision_key(number),
        None => DECISION_KEY_PREFIX.to_owned(),
    };
    let scanned = cx.archive.between::<Decision>(&after, DECISION_KEY_END, MAX_SCANNED_DECISIONS)?;

    let mut page = Decisions { decisions: Vec::new(), cursor: None };
    let mut page_bytes = 0;
    for (_, decision) in scanned {
        page.cursor = if decision.id == OLDEST_DECISION_ID { None } else { Some(decision.id.clone()) };
        if matches_filters(&decision, request) {
            page_bytes += text_bytes(&decision);
            page.decisions.push(decision);
        }
        if page.decisions.len() == MAX_PAGE_DECISIONS || page_bytes > limits::MAX_PART_BYTES {
            break;
        }
    }
    Reply::success(&page).into()
}

fn matches_filters(decision: &Decision, request: &ListDecisions) -> bool {
    let matches_agent = request.agent_id.as_ref().is_none_or(|agent| *agent == decision.agent_id);
    let matches_kind = request.kind.as_ref().is_none_or(|kind| *kind == decision.kind);
    let matches_mark = !request.unmarked || decision.mark.is_none();
    matches_agent && matches_kind && matches_mark
}

/// The size in JSON of the decision's free text. Its other fields are small.
fn text_bytes(decision: &Decision) -> usize {
    let note = decision.mark.as_ref().and_then(|mark| mark.note.as_deref());
    let texts = [decision.summary.as_deref(), decision.error.as_deref(), note];
    texts.into_iter().flatten().map(json_encoded_len).sum()
}
