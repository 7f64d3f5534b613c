//! Turns a message into the request that it stands for. The service that owns the request judges it.

use crewbus_protocol::{
    Refusal, ServiceName, Verb,
    delegation::{Block, Fail, Progress, Submit, Verify},
    escalation::EscalationToChiefAgentic,
    mail::{EngSystemMessage, MessageType},
    memory::Refute,
    ofp::SendEvent,
    schema, shorten,
};
use serde_json::{Value, json};

use crate::Cx;

/// How many resources of a conflict are shown, and how much of each.
const CONFLICT_RESOURCES: usize = 20;
const CONFLICT_CHARS: usize = 200;

/// A message to the floor manager is said in the sender's conversation.
fn is_utterance(message: &EngSystemMessage) -> bool {
    message.to_agent == ServiceName::Ofp.sender_name() && message.payload.summary.is_some()
}

/// Whether the payload has the fields that make its type act.
pub fn acts(message: &EngSystemMessage) -> bool {
    let payload = &message.payload;
    let has =
        |fields: &[&str]| fields.iter().all(|field| payload.other.get(*field).is_some_and(|value| !value.is_null()));
    match message.message_type {
        _ if is_utterance(message) => true,
        MessageType::StatusUpdate => has(&["task_id"]),
        MessageType::TaskComplete | MessageType::VerificationRequest => {
            has(&["task_id", "fence"]) && payload.other.contains_key("commit")
        }
        MessageType::TaskFailed => has(&["task_id", "fence"]),
        MessageType::BlockerDetected => has(&["task_id", "blocked_by"]),
        MessageType::VerificationResult => has(&["task_id", "fence", "passed"]) && payload.details.is_some(),
        MessageType::ConflictAlert => has(&["resources"]),
        MessageType::Escalation => {
            has(&["escalation_type"])
                && payload.summary.is_some()
                && payload.details.is_some()
                && payload.options.as_ref().is_some_and(|options| options.len() >= 2)
        }
        MessageType::AssumptionFailed => has(&["assumption_id"]) || payload.summary.is_some(),
    }
}

/// The resources that a `conflict_alert` is about.
pub fn conflict(message: &EngSystemMessage) -> Option<Vec<String>> {
    let resources =
        message.payload.other.get("resources").filter(|_| message.message_type == MessageType::ConflictAlert)?;
    let texts = one_or_many(resources).iter().filter_map(Value::as_str);
    Some(texts.take(CONFLICT_RESOURCES).map(|text| shorten(text, CONFLICT_CHARS)).collect()).filter(|_| acts(message))
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// Asks the owning service to act, and says whether there is an answer to wait for.
pub fn pass_on(message: &EngSystemMessage, cx: Cx) -> Result<bool, Refusal> {
    if !acts(message) {
        return Ok(false);
    }
    let payload = serde_json::to_value(&message.payload).expect("a payload is plain data");
    let (id, fence, commit) = (&payload["task_id"], &payload["fence"], &payload["commit"]);
    let text = [&message.payload.summary, &message.payload.details]
        .into_iter()
        .flatten()
        .cloned()
        .collect::<Vec<_>>()
        .join("\n");
    match message.message_type {
        _ if is_utterance(message) => {
            ask::<SendEvent>(json!({ "id": payload["conversation_id"], "event_type": "utterance", "text": text }), cx)
        }
        MessageType::StatusUpdate => ask::<Progress>(json!({ "id": id, "note": text }), cx),
        MessageType::TaskComplete | MessageType::VerificationRequest => ask::<Submit>(
            json!({ "id": id, "fence": fence, "commit": commit, "summary": payload["summary"], "evidence": payload["evidence"].as_object() }),
            cx,
        ),
        MessageType::TaskFailed => {
            ask::<Fail>(json!({ "id": id, "fence": fence, "commit": commit, "reason": text }), cx)
        }
        MessageType::BlockerDetected => {
            ask::<Block>(json!({ "id": id, "blocked_by": one_or_many(&payload["blocked_by"]) }), cx)
        }
        MessageType::VerificationResult => ask::<Verify>(
            json!({ "id": id, "fence": fence, "passed": payload["passed"], "evidence": payload["details"] }),
            cx,
        ),
        MessageType::Escalation => ask::<EscalationToChiefAgentic>(escalation(message, &payload), cx),
        MessageType::AssumptionFailed => {
            let report = json!({
                "id": payload["assumption_id"], "summary": payload["summary"], "evidence": payload["details"], "task_id": id,
                "options": options(&payload), "recommendation": payload["recommendation"],
            });
            ask::<Refute>(report, cx)
        }
        MessageType::ConflictAlert if one_or_many(&payload["resources"]).iter().all(Value::is_string) => Ok(false),
        MessageType::ConflictAlert => {
            Err(Refusal::invalid("payload.resources", "give a list of paths or class:id names"))
        }
    }
}

fn ask<V: Verb>(body: Value, cx: Cx) -> Result<bool, Refusal> {
    let request: V =
        schema::read(&body).map_err(|refusal| Refusal { message: format!("in the payload, {refusal}"), ..refusal })?;
    cx.forward(cx.caller.clone(), &request);
    Ok(true)
}

fn options(payload: &Value) -> Vec<Value> {
    let options = payload["options"].as_array().into_iter().flatten().zip(1..).map(|(option, n)| {
        let text = |fields: &[&str]| fields.iter().find_map(|field| option[field].as_str()).map(str::to_owned);
        json!({
            "label": text(&["label"]).unwrap_or_else(|| format!("{n}")),
            "description": text(&["description"]).unwrap_or_default(),
            "tradeoff": text(&["tradeoffs", "tradeoff"]).unwrap_or_default(),
            "estimated_time": text(&["estimated_effort"]),
        })
    });
    options.collect()
}

fn escalation(message: &EngSystemMessage, payload: &Value) -> Value {
    json!({
        "escalation_id": message.message_id,
        "timestamp": message.timestamp,
        "from_agent": message.from_agent,
        "escalation_type": payload["escalation_type"],
        "situation": { "summary": payload["summary"], "impact": payload["details"] },
        "options": options(payload),
        "recommendation": payload["recommendation"],
        "task_id": payload["task_id"],
        "topic": payload["topic"],
        "deadline_for_decision": payload["deadline_for_decision"],
    })
}
