//! The escalations that wait for the Chief.

use std::cmp::Reverse;

use crewbus_nats::Client;
use crewbus_protocol::{
    Name, Refusal,
    delegation::Impact,
    escalation::{Action, Escalation, List},
};
use serde::Serialize;

use crate::text::joined;

/// How many of an option's actions are spelled out.
const ACTIONS: usize = 3;

#[derive(Serialize)]
pub struct OpenQuestion {
    /// How many unfinished tasks wait for it, directly or not.
    pub blocks: usize,
    #[serde(flatten)]
    pub escalation: Escalation,
}

/// The open questions: those that hold up most first, then those past their deadline, those most asked, and the oldest.
pub async fn open_questions(client: &Client) -> Result<Vec<OpenQuestion>, Refusal> {
    let (open, mut counts) = (client.list_all(|cursor| List { all: false, cursor }).await?, Vec::new());
    for some in open.chunks(20) {
        let groups = some.iter().map(|one| one.tasks().take(90).cloned().collect()).collect();
        counts.extend(client.call(&Impact { groups }).await?.counts);
    }
    let mut items: Vec<_> =
        open.into_iter().zip(counts).map(|(escalation, blocks)| OpenQuestion { blocks, escalation }).collect();
    items.sort_by_key(|OpenQuestion { blocks, escalation: one }| {
        (Reverse((*blocks, one.reminders > 0, one.count)), one.raised_at)
    });
    Ok(items)
}

/// Every kind of action is named, since the Chief answers for them all. Only further ones of a kind are counted.
pub fn describe_actions(actions: &[Action]) -> Option<String> {
    let (mut kinds, mut named) = (Vec::new(), Vec::new());
    for action in actions {
        let kind = std::mem::discriminant(action);
        named.extend((kinds.iter().filter(|seen| **seen == kind).count() < ACTIONS).then_some(action));
        kinds.push(kind);
    }
    let more = (actions.len() > named.len()).then(|| format!(", and {} more like these", actions.len() - named.len()));
    (!named.is_empty()).then(|| format!("this {}{}", joined(named), more.unwrap_or_default()))
}

/// Those who wait for the answer, once each.
pub fn askers(escalation: &Escalation) -> Vec<&Name> {
    let agents = escalation.askers.iter().map(|asker| &asker.agent).filter(|agent| !agent.is_service());
    Vec::from_iter(std::collections::BTreeSet::from_iter(agents))
}

/// Who asks, and how often.
pub fn asked_by(escalation: &Escalation) -> String {
    let who = match &askers(escalation)[..] {
        [] => "the bus".to_owned(),
        [first, _, _, rest @ ..] if !rest.is_empty() => format!("{first} and {} others", rest.len() + 2),
        few => joined(few),
    };
    if escalation.count > 1 { format!("{who} ({} times)", escalation.count) } else { who }
}
