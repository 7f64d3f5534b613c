//! Reminders, and the list of escalations that the Chief has yet to be notified of. A deadline never decides anything.

use chrono::{NaiveDate, NaiveTime, TimeDelta};
use crewbus_protocol::{
    Refusal, Timestamp,
    escalation::{EscalationToChiefAgentic, Event},
};
use crewbus_replica::{Context, Outcome, paginate};
use uuid::Uuid;

use crate::{
    queries::list_reply,
    state::{EscalationService, UNNOTIFIED_WAKE_KEY, audience},
};

/// The time between reminders, and before the first one unless the question has a deadline that can be read.
const REMINDER_INTERVAL: TimeDelta = TimeDelta::days(1);
const MAX_FIRST_REMINDER_DELAY: TimeDelta = TimeDelta::days(366);

pub(crate) fn first_reminder_at(question: &EscalationToChiefAgentic, now: Timestamp) -> Timestamp {
    let deadline = question.deadline_for_decision.as_deref().and_then(|text| parse_deadline(text.trim(), now));
    deadline.unwrap_or(now + REMINDER_INTERVAL).clamp(now, now + MAX_FIRST_REMINDER_DELAY)
}

/// The published format leaves the deadline as free text. This understands a time, a date, and a duration such as
/// "within 2h".
fn parse_deadline(text: &str, now: Timestamp) -> Option<Timestamp> {
    if let Ok(time) = text.parse::<Timestamp>() {
        return Some(time);
    }
    if let Ok(date) = text.parse::<NaiveDate>() {
        return Some(date.and_time(NaiveTime::MIN).and_utc());
    }
    let text = text.to_lowercase();
    let duration = humantime::parse_duration(text.trim_start_matches("within ").trim_start_matches("in ")).ok()?;
    now.checked_add_signed(TimeDelta::from_std(duration).ok()?)
}

impl EscalationService {
    pub(crate) fn remind(&self, escalation_id: Uuid, cx: &mut Context<Self>) {
        let Some(open) = self.get_open(escalation_id) else { return };
        let event = Event::EscalationReminded { escalation_id, remind_at: cx.now.wall + REMINDER_INTERVAL };
        cx.record_private(&open.escalation.question.from_agent, audience(&open.escalation), event);
    }

    /// Lists as many as fit in a reply. The rest follow once these have been marked as notified.
    pub(crate) fn list_unnotified(&self, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let unnotified = self.unnotified.iter().filter_map(|id| self.get_open(*id));
        let page = paginate(unnotified.map(|open| (open.escalation.question.escalation_id, open.escalation.clone())));
        if page.items.is_empty() && cx.can_wait {
            return Ok(Outcome::Wait(UNNOTIFIED_WAKE_KEY.to_owned()));
        }
        list_reply(page.items).into()
    }

    pub(crate) fn mark_notified(&self, ids: &[Uuid], cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let escalation_ids: Vec<_> = ids.iter().copied().filter(|id| self.unnotified.contains(id)).collect();
        if !escalation_ids.is_empty() {
            let caller = cx.caller_name().clone();
            cx.record_private(&caller, Vec::new(), Event::EscalationNotified { escalation_ids });
        }
        list_reply(Vec::new()).into()
    }
}
