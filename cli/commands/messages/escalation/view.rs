//! Escalations and their decisions, as text for a terminal.

use crewbus_protocol::{
    Name,
    escalation::{Choice, Escalation, EscalationState, EscalationToChiefAgentic},
};
use crewbus_views::{
    questions::{askers, describe_actions, describe_source},
    text::{ago, in_parentheses, joined},
};
use crewbus_worker::ship::{
    MergeResult,
    decide::{Decided, chosen_actions},
};

use crate::output::{BOLD, DIM, GOOD, WARN, block, note, paint, sanitize_line};

/// The options' labels are padded to the same width, but to no more than this.
const MAX_LABEL_COLUMN_CHARS: usize = 24;

pub fn describe_escalations<'a>(escalations: impl IntoIterator<Item = &'a Escalation>) -> String {
    let descriptions: Vec<_> = escalations.into_iter().map(describe_escalation).collect();
    if descriptions.is_empty() { "No question waits for the Chief.".to_owned() } else { descriptions.join("\n\n") }
}

pub fn describe_escalation(escalation: &Escalation) -> String {
    let heading = describe_heading(escalation);
    let question = situation(&escalation.question, &[]);
    format!("{heading}\n{question}\n  {}", describe_state(escalation))
}

/// One line with an escalation's id and type, who asked, about which branch, and when.
pub fn describe_heading(escalation: &Escalation) -> String {
    let question = &escalation.question;
    let mut details = vec![format!("{} from {}", question.escalation_type, sanitize_line(describe_source(escalation)))];
    if let Some(task_id) = &question.task_id {
        details.push(format!("about {}", sanitize_line(task_id)));
    }
    details.push(ago(escalation.raised_at));
    format!("{} {}", paint(BOLD, question.short_id()), paint(DIM, details.join(", ")))
}

/// A question's situation, options and recommendation. Each option is shown with its key from `option_keys`, if any.
pub fn situation(question: &EscalationToChiefAgentic, option_keys: &[u8]) -> String {
    let situation = &question.situation;
    let mut lines = vec![paint(BOLD, block(&situation.summary, 2))];
    push_remark(&mut lines, "Impact", Some(&situation.impact));
    push_remark(&mut lines, "Cause", situation.root_cause.as_deref());
    push_remark(&mut lines, "Tried", situation.what_has_been_tried.as_deref());

    let longest_label = question.options.iter().map(|option| option.label.chars().count()).max().unwrap_or(0);
    let label_width = longest_label.min(MAX_LABEL_COLUMN_CHARS);
    for (index, option) in question.options.iter().enumerate() {
        lines.push(describe_option(option, option_keys.get(index).copied(), label_width));
    }

    push_remark(&mut lines, "Recommended", question.recommendation.as_deref());
    push_remark(&mut lines, "Needed by", question.deadline_for_decision.as_deref());
    lines.join("\n")
}

/// Adds `name: text`, unless the text is absent or empty.
fn push_remark(lines: &mut Vec<String>, name: &str, text: Option<&str>) {
    if let Some(text) = text
        && !text.is_empty()
    {
        lines.push(block(&format!("{name}: {text}"), 2));
    }
}

/// An option's key, label, description and costs. If choosing it makes the bus act, a second line says how.
fn describe_option(option: &Choice, key: Option<u8>, label_width: usize) -> String {
    let before_label = match key {
        Some(key) => format!("    [{}] ", char::from(key)),
        None => "    ".to_owned(),
    };
    let label = paint(BOLD, format!("{:label_width$}", sanitize_line(&option.label)));
    let mut text = format!("{before_label}{label}  {}", sanitize_line(&option.description));

    let mut costs = vec![sanitize_line(&option.tradeoff)];
    if let Some(time) = &option.estimated_time {
        costs.push(sanitize_line(time));
    }
    if let Some(risk) = option.risk_level {
        costs.push(format!("{risk} risk"));
    }
    costs.retain(|cost| !cost.is_empty());
    if !costs.is_empty() {
        text += &paint(DIM, format!(" ({})", costs.join("; ")));
    }

    if let Some(actions) = describe_actions(&option.carries_out) {
        let under_description = " ".repeat(before_label.len() + label_width + 2);
        text += &format!("\n{under_description}{}", paint(DIM, actions));
    }
    text
}

/// One line with the decision or, if there is none, how to make it or that the question was withdrawn.
pub fn describe_state(escalation: &Escalation) -> String {
    if let Some(decision) = &escalation.decision {
        let label = paint(GOOD, sanitize_line(&decision.label));
        format!("Decided: {label}{}", in_parentheses(decision.note.as_ref().map(sanitize_line)))
    } else if escalation.state == EscalationState::Open {
        format!("The Chief answers with: crewbus decide {} LABEL", escalation.question.short_id())
    } else {
        "Withdrawn.".to_owned()
    }
}

/// What came of a decision that `decider` has just made: who was told, and what was carried out.
pub fn describe_decided(Decided { reply, merge }: &Decided, decider: &Name) -> String {
    let mut first_line = format!("{}.", describe_state(&reply.escalation));
    let mut notified = askers(&reply.escalation);
    notified.retain(|name| *name != decider);
    if !notified.is_empty() {
        first_line += &format!(" Told {}.", joined(notified));
    }
    let mut lines = vec![first_line];

    if let Some(merge) = merge {
        lines.extend(describe_merge(merge));
    } else if reply.problems.is_empty()
        && let Some(actions) = describe_actions(chosen_actions(&reply.escalation))
    {
        lines.push(format!("Done: {actions}."));
    }
    for problem in &reply.problems {
        lines.push(format!("{} {}", paint(WARN, "Not carried out:"), sanitize_line(problem)));
    }
    lines.join("\n")
}

/// Tells the Chief why shipping takes a while.
pub fn note_wait(reason: &str) {
    note(sanitize_line(reason));
}

/// Returns `None` for a failure, which is listed with the decision's other problems.
fn describe_merge(merge: &MergeResult) -> Option<String> {
    match merge {
        MergeResult::Shipped(message) => Some(block(message, 0)),
        MergeResult::Failed(_) => None,
        MergeResult::Waiting(reason) => {
            Some(sanitize_line(format!("The approval stands, and waits because {reason}.")))
        }
        MergeResult::LeftForRepository => {
            Some("A judge will merge it. If none is running, run `crewbus ship` in its repository.".to_owned())
        }
    }
}
