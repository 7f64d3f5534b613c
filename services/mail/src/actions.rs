//! Turns a message that carries an action into a request, and forwards that to the service that owns the action.

use crewbus_protocol::{
    Refusal, Verb,
    delegation::{Block, Fail, Progress, Submit, Verify},
    escalation::EscalationToChiefAgentic,
    mail::{EngSystemMessage, MessageType, Payload},
    memory::Refute,
    ofp::SendEvent,
    schema,
};
use crewbus_replica::Context;
use serde_json::{Value, json};

use crate::{
    payload::{is_utterance, one_or_many},
    state::Mail,
};

/// How far a message's action has got.
#[derive(PartialEq)]
pub(crate) enum ActionState {
    /// Another service will reply.
    Forwarded,
    /// Delivering the message is all that there is to do.
    NothingToForward,
}

/// Starts the action of a message that has one.
pub(crate) fn start_action(message: &EngSystemMessage, cx: &mut Context<Mail>) -> Result<ActionState, Refusal> {
    // In this form, a field that is missing reads as `null`.
    let payload = serde_json::to_value(&message.payload).expect("a payload is plain data");
    let text = summary_and_details(&message.payload);
    if is_utterance(message) {
        let body = json!({ "id": payload["conversation_id"], "event_type": "utterance", "text": text });
        return forward::<SendEvent>(&body, cx);
    }

    let task_id = &payload["task_id"];
    let fence = &payload["fence"];
    match message.message_type {
        MessageType::StatusUpdate => forward::<Progress>(&json!({ "id": task_id, "note": text }), cx),
        MessageType::TaskComplete | MessageType::VerificationRequest => forward::<Submit>(&submit_body(&payload), cx),
        MessageType::TaskFailed => {
            let body = json!({ "id": task_id, "fence": fence, "commit": payload["commit"], "reason": text });
            forward::<Fail>(&body, cx)
        }
        MessageType::BlockerDetected => {
            let body = json!({ "id": task_id, "blocked_by": one_or_many(&payload["blocked_by"]) });
            forward::<Block>(&body, cx)
        }
        MessageType::VerificationResult => {
            let body =
                json!({ "id": task_id, "fence": fence, "passed": payload["passed"], "evidence": payload["details"] });
            forward::<Verify>(&body, cx)
        }
        MessageType::Escalation => forward::<EscalationToChiefAgentic>(&escalation_body(message, &payload), cx),
        MessageType::AssumptionFailed => forward::<Refute>(&refute_body(&payload), cx),
        MessageType::ConflictAlert => {
            if !one_or_many(&payload["resources"]).iter().all(Value::is_string) {
                return Err(Refusal::invalid("payload.resources", "give a list of paths or class:id names"));
            }
            Ok(ActionState::NothingToForward)
        }
    }
}

/// Validates `body` as a request of the verb `V`, and forwards it in the sender's name.
fn forward<V: Verb>(body: &Value, cx: &mut Context<Mail>) -> Result<ActionState, Refusal> {
    let request: V =
        schema::read(body).map_err(|refusal| Refusal { message: format!("in the payload, {refusal}"), ..refusal })?;
    cx.forward(cx.caller.clone(), &request);
    Ok(ActionState::Forwarded)
}

fn summary_and_details(payload: &Payload) -> String {
    match (&payload.summary, &payload.details) {
        (Some(summary), Some(details)) => format!("{summary}\n{details}"),
        (Some(text), None) | (None, Some(text)) => text.clone(),
        (None, None) => String::new(),
    }
}

fn submit_body(payload: &Value) -> Value {
    json!({
        "id": payload["task_id"],
        "fence": payload["fence"],
        "commit": payload["commit"],
        "summary": payload["summary"],
        "evidence": payload["evidence"].as_object(),
    })
}

fn refute_body(payload: &Value) -> Value {
    json!({
        "id": payload["assumption_id"],
        "summary": payload["summary"],
        "evidence": payload["details"],
        "task_id": payload["task_id"],
        "options": escalation_options(payload),
        "recommendation": payload["recommendation"],
    })
}

fn escalation_body(message: &EngSystemMessage, payload: &Value) -> Value {
    json!({
        "escalation_id": message.message_id,
        "timestamp": message.timestamp,
        "from_agent": message.from_agent,
        "escalation_type": payload["escalation_type"],
        "situation": { "summary": payload["summary"], "impact": payload["details"] },
        "options": escalation_options(payload),
        "recommendation": payload["recommendation"],
        "task_id": payload["task_id"],
        "topic": payload["topic"],
        "deadline_for_decision": payload["deadline_for_decision"],
    })
}

/// The payload's options, in the form that an escalation has. One that has no label is labelled with its number.
fn escalation_options(payload: &Value) -> Vec<Value> {
    let Some(options) = payload["options"].as_array() else { return Vec::new() };
    let mut converted = Vec::new();
    for (index, option) in options.iter().enumerate() {
        let number = (index + 1).to_string();
        let tradeoff = option["tradeoffs"].as_str().or(option["tradeoff"].as_str());
        converted.push(json!({
            "label": option["label"].as_str().unwrap_or(&number),
            "description": option["description"].as_str().unwrap_or_default(),
            "tradeoff": tradeoff.unwrap_or_default(),
            "estimated_time": option["estimated_effort"].as_str(),
        }));
    }
    converted
}
