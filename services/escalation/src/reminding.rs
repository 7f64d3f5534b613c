//! Deadlines, which only ever remind, and the list of what the Chief has yet to be notified of.

use chrono::{NaiveDate, NaiveTime, TimeDelta};
use crewbus_protocol::{
    Timestamp,
    escalation::{EscalationToChiefAgentic, Escalations, Event},
};
use crewbus_replica::{Outcome, Reply, paginate};
use uuid::Uuid;

use crate::{Cx, Decided, Desk, NOTICES, desk::audience};

/// Between reminders, and before the first if the question names no deadline that can be read.
const INTERVAL: TimeDelta = TimeDelta::days(1);
const FURTHEST: TimeDelta = TimeDelta::days(366);

/// The published format leaves the deadline as free text. A time, a date and a length of time are understood.
pub(crate) fn first_reminder(question: &EscalationToChiefAgentic, now: Timestamp) -> Timestamp {
    let text = question.deadline_for_decision.as_deref().unwrap_or_default().trim();
    let date = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN).and_utc());
    let length = || {
        let words = text.to_lowercase();
        let length = humantime::parse_duration(words.trim_start_matches("within ").trim_start_matches("in ")).ok()?;
        now.checked_add_signed(TimeDelta::from_std(length).ok()?)
    };
    text.parse().ok().or_else(date).or_else(length).unwrap_or(now + INTERVAL).clamp(now, now + FURTHEST)
}

impl Desk {
    pub(crate) fn remind(&self, escalation_id: Uuid, cx: Cx) {
        if let Some(open) = self.get(escalation_id) {
            let reminded = Event::EscalationReminded { escalation_id, remind_at: cx.now.wall + INTERVAL };
            cx.record_private(&open.question.from_agent, audience(open), reminded);
        }
    }

    pub(crate) fn unnoticed(&self, cx: Cx) -> Decided {
        let crewbus_replica::Page { items: escalations, .. } =
            paginate(self.unnoticed.iter().filter_map(|id| Some((id, self.get(*id)?.clone()))));
        if escalations.is_empty() && cx.can_wait {
            return Ok(Outcome::Wait(NOTICES.to_owned()));
        }
        Reply::success(&Escalations { escalations, cursor: None }).into()
    }

    pub(crate) fn note_noticed(&self, ids: &[Uuid], cx: Cx) -> Decided {
        let escalation_ids: Vec<_> = ids.iter().copied().filter(|id| self.unnoticed.contains(id)).collect();
        if !escalation_ids.is_empty() {
            cx.record_private(&cx.caller_name().clone(), Vec::new(), Event::EscalationNotified { escalation_ids });
        }
        Reply::success(&Escalations { escalations: Vec::new(), cursor: None }).into()
    }
}
