//! The list of things that wait for the Chief, each with the command that deals with it.

use std::{borrow::Cow, collections::BTreeSet};

use crewbus_protocol::{
    delegation::{Board, TaskSummary},
    entity::{Policies, Proposal},
    escalation::Escalation,
    shorten,
    status::Snapshot,
};
use serde::{Serialize, Serializer};

use super::attention::Attention;
use crate::{
    questions::{OpenQuestion, describe_askers},
    text::{in_parentheses, joined},
};

/// The limit on a proposal's value, and on its reason.
const MAX_PROPOSAL_CHARS: usize = 200;

/// One thing that waits for the Chief.
#[derive(Serialize)]
pub struct Need {
    pub kind: NeedKind,
    /// The id of the escalation, task, proposal, class of entity or agent.
    id: String,
    pub summary: String,
    /// The command that deals with it.
    #[serde(rename = "next")]
    pub command: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum NeedKind {
    /// An open escalation.
    Decision,
    /// A submission that waits for a person's verdict.
    Review,
    /// A task whose agent has asked a question.
    Question,
    /// A task that only the Chief can reopen.
    Stuck,
    /// A proposed change to an entity.
    Proposal,
    /// A class of entity that is written, and has no policy.
    Policy,
    /// An agent that will not recover by itself.
    Agent,
    /// A guardrail that has stopped watching.
    Gap,
}

impl NeedKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Decision => "decision",
            Self::Review => "review",
            Self::Question => "question",
            Self::Stuck => "stuck",
            Self::Proposal => "proposal",
            Self::Policy => "policy",
            Self::Agent => "agent",
            Self::Gap => "gap",
        }
    }
}

impl Serialize for NeedKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// The escalations, tasks and entities that need the Chief. A task that an escalation is about is not listed again.
pub fn work_needs(questions: &[OpenQuestion], board: &Board, policies: &Policies) -> Vec<Need> {
    let mut needs: Vec<_> = questions.iter().map(|open| decision_need(&open.escalation)).collect();

    let escalated: BTreeSet<_> = questions.iter().flat_map(|open| &open.escalation.question.affects).collect();
    for task in board.to_review.iter().filter(|task| !escalated.contains(&task.id)) {
        let id = shell_quote(task.id.as_str());
        let command = format!("crewbus task verify {id} --pass --evidence TEXT    # or: crewbus task reply {id} TEXT");
        needs.push(task_need(NeedKind::Review, task, command));
    }
    for task in board.stuck.iter().filter(|task| !escalated.contains(&task.id)) {
        let id = shell_quote(task.id.as_str());
        if task.is_asking {
            needs.push(task_need(NeedKind::Question, task, format!("crewbus task reply {id} TEXT")));
        } else {
            needs.push(task_need(NeedKind::Stuck, task, format!("crewbus task reopen {id}")));
        }
    }

    for proposal in &policies.proposals {
        needs.push(Need {
            kind: NeedKind::Proposal,
            id: proposal.id.to_string(),
            summary: describe_proposal(proposal),
            command: format!("crewbus entity accept {}", proposal.id),
        });
    }
    // A class that is only leased needs no policy, since the leases keep their holders apart.
    for class in policies.unprotected.iter().filter(|class| class.has_several_writers) {
        needs.push(Need {
            kind: NeedKind::Policy,
            id: class.entity_class.clone(),
            summary: format!("{} write {}, which has no policy", joined(&class.users), class.entity_class),
            command: format!("crewbus policy set {} POLICY", shell_quote(&class.entity_class)),
        });
    }
    needs
}

fn decision_need(escalation: &Escalation) -> Need {
    let question = &escalation.question;
    let askers = describe_askers(escalation);
    let labels = question.labels().join(" / ");
    let target = in_parentheses(question.target.as_ref());
    Need {
        kind: NeedKind::Decision,
        id: question.escalation_id.to_string(),
        summary: format!("{askers} asks: {} [{labels}]{target}", question.situation.summary),
        command: format!("crewbus decide {} LABEL", question.short_id()),
    }
}

fn task_need(kind: NeedKind, task: &TaskSummary, command: String) -> Need {
    let note = task.note.as_deref().unwrap_or_default();
    let summary = format!("{} ({}): {note}{}", task.id, task.title, in_parentheses(task.target.as_ref()));
    Need { kind, id: task.id.to_string(), summary, command }
}

/// One need for each of these agents that will not recover by itself.
pub fn agent_needs(agents: &[&Snapshot]) -> Vec<Need> {
    agents.iter().filter(|agent| Attention::of(agent).needs_a_person()).map(|agent| agent_need(agent)).collect()
}

fn agent_need(agent: &Snapshot) -> Need {
    let id = &agent.agent_id;
    let quoted_id = shell_quote(id);
    let mut summary;
    let command;
    if Attention::of(agent) == Attention::Sanctioned
        && let Some(order) = agent.governance_history.last()
    {
        summary = format!("{id} is {}, set by {}{}", order.to, order.by, in_parentheses(order.reason.as_ref()));
        command = format!("crewbus agent release {quoted_id}");
    } else if !agent.is_present() {
        summary = format!("{id} is {}{}", agent.lifecycle, in_parentheses(agent.lifecycle_reason.as_ref()));
        command = format!("crewbus agent dismiss {quoted_id}");
    } else {
        summary = format!("{id} is {}", agent.health);
        command = format!("crewbus log --agent {quoted_id}");
    }

    let mut kind = NeedKind::Agent;
    if agent.guardrail_gap {
        kind = NeedKind::Gap;
        summary += ", so what it guards is unwatched";
    }
    Need { kind, id: id.clone(), summary, command }
}

/// Who proposes which value for an entity, and why.
pub fn describe_proposal(proposal: &Proposal) -> String {
    let value = shorten(&proposal.value.to_string(), MAX_PROPOSAL_CHARS);
    let reason = proposal.reason.as_ref().map(|reason| shorten(reason, MAX_PROPOSAL_CHARS));
    format!("{} proposes {value} for {}{}", proposal.by, proposal.entity, in_parentheses(reason))
}

/// Quotes an id so that the command can be pasted into a shell. An id with a NUL cannot be quoted, and is left out.
fn shell_quote(word: &str) -> Cow<'_, str> {
    shlex::try_quote(word).unwrap_or_default()
}
