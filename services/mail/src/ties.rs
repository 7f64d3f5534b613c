//! Messages that are only for one run, or one attempt, of their recipient. A "stop" must not reach its successor.
//!
//! `to_run` in a payload names a run, or is `true` for the current one. `to_fence` names an attempt, and also ties the
//! message to the current run, so that it does not stay unread for ever.

use crewbus_protocol::{
    Code, Fence, Refusal,
    mail::{EngSystemMessage, Event, RecipientBinding},
    service_message::AgentUpdate,
};
use serde_json::Value;

use crate::{Cx, Mail};

fn fields(message: &EngSystemMessage) -> [Option<&Value>; 2] {
    ["to_run", "to_fence"]
        .map(|field| message.payload.other.get(field).filter(|value| !value.is_null() && **value != false))
}

pub fn check(message: &EngSystemMessage, cx: &Cx) -> Result<(), Refusal> {
    let ([run, fence], to) = (fields(message), &message.to_agent);
    if fence.is_some_and(|fence| !fence.is_u64()) || run.is_some_and(|run| !run.is_string() && *run != true) {
        return Err(Refusal::invalid("payload", "to_fence is an attempt's fence, and to_run is a run's id or true"));
    }
    if to.is_crew() && run.or(fence).is_some() {
        return Err(Refusal::invalid("to_agent", "a message for one run or attempt has one recipient"));
    }
    match (run, cx.crew.current_run(to)) {
        (None, _) => Ok(()),
        (Some(wanted), Some(current)) if *wanted == true || *wanted == current.as_str() => Ok(()),
        (Some(wanted), _) => {
            let message = format!(
                "that run of {to} is over, so the message was not delivered; send it untied if it still matters"
            );
            Err(Code::StaleFence.because(message).with_detail("run", wanted))
        }
    }
}

pub fn of(message: &EngSystemMessage, cx: &Cx) -> Option<RecipientBinding> {
    let [run, fence] = fields(message);
    let named = run.and_then(|run| run.as_str()?.parse().ok());
    run.or(fence).map(|_| RecipientBinding {
        run: named.or_else(|| cx.crew.current_run(&message.to_agent).cloned()),
        fence: fence.and_then(Value::as_u64).map(Fence),
    })
}

/// Whether a reader who is on the attempt `fence` is the one meant.
pub fn reaches(tie: &RecipientBinding, fence: Option<Fence>, cx: &Cx) -> bool {
    let run = cx.caller.run.as_ref().or(cx.crew.current_run(cx.caller_name()));
    tie.run.as_ref().is_none_or(|own| Some(own) == run) && tie.fence.is_none_or(|own| Some(own) == fence)
}

impl Mail {
    pub(crate) fn lapse(&self, AgentUpdate { name, .. }: &AgentUpdate, cx: Cx) {
        let is_over =
            |tie: &RecipientBinding| tie.run.as_ref().is_some_and(|run| Some(run) != cx.crew.current_run(name));
        let lapsed = self.unread(name, 0).filter(|(_, letter)| letter.tie.as_ref().is_some_and(is_over));
        let message_ids: Vec<_> = lapsed.map(|(_, letter)| letter.message.message_id).collect();
        if !message_ids.is_empty() {
            cx.record_private(name, vec![name.clone()], Event::MessagesLapsed { reader: name.clone(), message_ids });
        }
    }
}
