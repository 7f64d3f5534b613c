//! The escalations that wait for the Chief.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    mem::discriminant,
};

use crewbus_nats::Client;
use crewbus_protocol::{
    Name, Refusal,
    delegation::Impact,
    escalation::{Action, Escalation, List},
};
use serde::Serialize;

use crate::{target::TargetFilter, text::joined};

/// These two keep each request for the number of blocked tasks within the limit on a body's size.
const MAX_ESCALATIONS_PER_REQUEST: usize = 20;
const MAX_TASKS_PER_ESCALATION: usize = 90;

const MAX_NAMED_ACTIONS_PER_KIND: usize = 3;
const MAX_NAMED_ASKERS: usize = 3;

/// An escalation that the Chief has not decided yet.
#[derive(Serialize)]
pub struct OpenQuestion {
    /// How many unfinished tasks wait for it, directly or not.
    #[serde(rename = "blocks")]
    pub blocked_tasks: usize,
    #[serde(flatten)]
    pub escalation: Escalation,
}

/// Lists the open questions, the most urgent first.
///
/// They are ordered by how many tasks they block, then by whether they are past their deadline, then by how often they
/// were asked, and then by age.
pub async fn open_questions(client: &Client, filter: &TargetFilter) -> Result<Vec<OpenQuestion>, Refusal> {
    let mut escalations = client.list_all(|cursor| List { all: false, cursor }).await?;
    escalations.retain(|escalation| filter.includes(escalation.question.target.as_ref()));
    let mut blocked_counts = Vec::new();
    for batch in escalations.chunks(MAX_ESCALATIONS_PER_REQUEST) {
        let groups = batch
            .iter()
            .map(|escalation| escalation.tasks().take(MAX_TASKS_PER_ESCALATION).cloned().collect())
            .collect();
        blocked_counts.extend(client.call(&Impact { groups }).await?.counts);
    }

    let mut questions = Vec::new();
    for (escalation, blocked_tasks) in escalations.into_iter().zip(blocked_counts) {
        questions.push(OpenQuestion { blocked_tasks, escalation });
    }
    questions.sort_by_key(|OpenQuestion { blocked_tasks, escalation }| {
        let is_overdue = escalation.reminders > 0;
        (Reverse(*blocked_tasks), Reverse(is_overdue), Reverse(escalation.count), escalation.raised_at)
    });
    Ok(questions)
}

/// What the bus does if an option is chosen, such as "this reopens t-3". Returns `None` if it does nothing.
///
/// A long list is shortened, but every kind of action is named, since the Chief is responsible for them all.
pub fn describe_actions(actions: &[Action]) -> Option<String> {
    if actions.is_empty() {
        return None;
    }

    let mut count_by_kind = HashMap::new();
    let mut named = Vec::new();
    for action in actions {
        let count = count_by_kind.entry(discriminant(action)).or_insert(0);
        *count += 1;
        if *count <= MAX_NAMED_ACTIONS_PER_KIND {
            named.push(action);
        }
    }

    let left_out = actions.len() - named.len();
    let mut text = format!("this {}", joined(named));
    if left_out > 0 {
        text += &format!(", and {left_out} more like these");
    }
    Some(text)
}

/// The agents that wait for the answer, once each and in order of name. The bus's own services are left out.
pub fn askers(escalation: &Escalation) -> Vec<&Name> {
    let agents: BTreeSet<_> = escalation.askers.iter().map(|asker| &asker.agent).collect();
    agents.into_iter().filter(|agent| !agent.is_service()).collect()
}

/// Who asked, and how often, such as "ana, bo (3 times)".
pub fn describe_askers(escalation: &Escalation) -> String {
    let askers = askers(escalation);
    let who = match askers.len() {
        0 => "the bus".to_owned(),
        1..=MAX_NAMED_ASKERS => joined(askers),
        count => format!("{} and {} others", askers[0], count - 1),
    };
    if escalation.count > 1 { format!("{who} ({} times)", escalation.count) } else { who }
}

/// Who asked and about which branch, such as "ana, for main in shop".
pub fn describe_source(escalation: &Escalation) -> String {
    let askers = describe_askers(escalation);
    match &escalation.question.target {
        Some(target) => format!("{askers}, for {target}"),
        None => askers,
    }
}
