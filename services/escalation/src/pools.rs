//! Pools. A pool is a key that is the same for questions that should be one escalation.
//!
//! Pools are stored, so the way in which they are made must not change.

use std::collections::BTreeSet;

use crewbus_protocol::{ServiceName, escalation::EscalationToChiefAgentic, sha256};
use serde_json::json;

/// The pool of an alarm, which is an escalation that a service raises and withdraws once its cause is gone.
pub(crate) fn alarm_pool(service: ServiceName, topic: &str) -> String {
    format!("{service} {topic}")
}

/// Only an alarm's pool has a space, since an agent's is a hash.
pub(crate) fn is_alarm_pool(pool: &str) -> bool {
    pool.contains(' ')
}

/// The pool of an agent's question. Two questions share one only if every answer means the same to both.
/// An approval has none, because it allows one action.
pub(crate) fn question_pool(question: &EscalationToChiefAgentic) -> Option<String> {
    if question.is_approval() {
        return None;
    }

    // With a topic, the wording of the summary and of the options' descriptions does not count.
    let has_topic = question.topic.is_some();
    let subject = normalize(question.topic.as_ref().unwrap_or(&question.situation.summary));

    // This is a set, so that the order of the options does not count either.
    let mut options = BTreeSet::new();
    for option in &question.options {
        let description = if has_topic { None } else { Some(normalize(&option.description)) };
        options.insert(json!([normalize(&option.label), description, option.carries_out]).to_string());
    }
    Some(sha256(json!([question.escalation_type, has_topic, subject, options]).to_string()))
}

/// The text in lower case, with single spaces, and without the punctuation that ends a sentence.
fn normalize(text: &str) -> String {
    let trimmed = text.trim_end_matches(|c: char| c.is_whitespace() || ".?!".contains(c));
    let words: Vec<_> = trimmed.split_whitespace().collect();
    words.join(" ").to_lowercase()
}
