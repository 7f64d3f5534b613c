//! Messages that are bound to one run or one attempt of their recipient, so that a "stop" cannot reach the next one.
//!
//! In a payload, `to_run` is a run's id, or `true` for the current run. `to_fence` names an attempt. It also binds the
//! message to the current run, so that the message does not stay unread for ever.

use crewbus_protocol::{
    Code, Fence, Name, Refusal,
    mail::{EngSystemMessage, Event, RecipientBinding},
};
use crewbus_replica::Context;
use serde_json::Value;

use crate::{payload::extra_field, state::Mail};

/// `to_run` or `to_fence`. A `false` counts as absent.
fn binding_field<'a>(message: &'a EngSystemMessage, field: &str) -> Option<&'a Value> {
    extra_field(message, field).filter(|value| **value != false)
}

/// Refuses a binding that is malformed, or that names a run which is over.
pub(crate) fn require_valid_binding(message: &EngSystemMessage, cx: &Context<Mail>) -> Result<(), Refusal> {
    let to_run = binding_field(message, "to_run");
    let to_fence = binding_field(message, "to_fence");
    let is_run_valid = to_run.is_none_or(|run| run.is_string() || *run == true);
    if !is_run_valid || !to_fence.is_none_or(Value::is_u64) {
        return Err(Refusal::invalid("payload", "to_fence is an attempt's fence, and to_run is a run's id or true"));
    }

    let recipient = &message.to_agent;
    if recipient.is_crew() && (to_run.is_some() || to_fence.is_some()) {
        return Err(Refusal::invalid("to_agent", "a message for one run or attempt has one recipient"));
    }

    let Some(wanted_run) = to_run else { return Ok(()) };
    if let Some(current_run) = cx.crew.current_run(recipient)
        && (*wanted_run == true || *wanted_run == current_run.as_str())
    {
        return Ok(());
    }
    let problem = format!(
        "that run of {recipient} is over, so the message was not delivered; if it still matters, send it without \
         naming a run"
    );
    Err(Code::StaleFence.because(problem).with_detail("run", wanted_run))
}

/// The run and the attempt that a message is bound to, if it is delivered now.
pub(crate) fn binding_of(message: &EngSystemMessage, cx: &Context<Mail>) -> Option<RecipientBinding> {
    let to_run = binding_field(message, "to_run");
    let to_fence = binding_field(message, "to_fence");
    if to_run.is_none() && to_fence.is_none() {
        return None;
    }

    let named_run = to_run.and_then(Value::as_str).and_then(|id| id.parse().ok());
    Some(RecipientBinding {
        run: named_run.or_else(|| cx.crew.current_run(&message.to_agent).cloned()),
        fence: to_fence.and_then(Value::as_u64).map(Fence),
    })
}

/// Whether a message with this binding is meant for the caller, who is working on the attempt `caller_fence`.
pub(crate) fn is_bound_to_caller(binding: &RecipientBinding, caller_fence: Option<Fence>, cx: &Context<Mail>) -> bool {
    let caller_run = cx.caller.run.as_ref().or(cx.crew.current_run(cx.caller_name()));
    let is_same_run = binding.run.is_none() || binding.run.as_ref() == caller_run;
    let is_same_attempt = binding.fence.is_none() || binding.fence == caller_fence;
    is_same_run && is_same_attempt
}

impl Mail {
    /// Takes the messages out of an agent's inbox that are bound to any run but its current one.
    pub(crate) fn drop_mail_for_ended_runs(&self, reader: &Name, cx: &mut Context<Self>) {
        let current_run = cx.crew.current_run(reader);
        let mut message_ids = Vec::new();
        for (_, unread) in self.inbox(reader, 0) {
            if let Some(RecipientBinding { run: Some(run), .. }) = &unread.binding
                && Some(run) != current_run
            {
                message_ids.push(unread.message.message_id);
            }
        }

        if !message_ids.is_empty() {
            let event = Event::MessagesLapsed { reader: reader.clone(), message_ids };
            cx.record_private(reader, vec![reader.clone()], event);
        }
    }
}
