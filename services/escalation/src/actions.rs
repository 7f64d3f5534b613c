//! Carries out the actions of the option that the Chief has chosen.

use crewbus_protocol::{
    delegation::{Block, Cancel, MoveDate, Reopen, ResetCircuitBreaker, Resume, SettleStack, Ship, Update, Verify},
    escalation::Action,
    limits,
    prompts::RollBack,
    registry::{Enable, Retire},
    shorten,
    task::ChiefAnswer,
    usage::AmendBudget,
};
use crewbus_replica::Context;

use crate::state::EscalationService;

/// Forwards one request to the service that owns the action. It goes in the name of whoever decided, so the same rules
/// apply and the same events are recorded as for that person's own command.
pub(crate) fn carry_out(action: Action, answer: &ChiefAnswer, cx: &mut Context<EscalationService>) {
    let chief = cx.caller.clone();
    match action {
        Action::Retry { task_id } => {
            cx.forward(chief, &Reopen { id: task_id, answer: Some(answer.clone()), restart: false, fence: None });
        }
        Action::Reassign { task_id, to } => {
            cx.forward(chief, &Update { anyone: to.is_none(), to, ..Update::new(task_id) });
        }
        Action::Cancel { task_id } => {
            cx.forward(
                chief,
                &Cancel { id: task_id, reason: Some(describe_choice(answer)), dependents: true, fence: None },
            );
        }
        Action::Prioritize { task_id, priority } => {
            cx.forward(chief, &Update { priority: Some(priority), ..Update::new(task_id) });
        }
        Action::Reschedule { task_id, due } => {
            cx.forward(chief, &Update { no_due: due.is_none(), due, ..Update::new(task_id) });
        }
        Action::MoveDate { from, to } => cx.forward(chief, &MoveDate { from, to }),
        Action::Postpone { task_id, after } => {
            cx.forward(chief, &Block { id: task_id, blocked_by: vec![after], escalation_id: None });
        }
        Action::Verify { task_id, fence, passed } => {
            cx.forward(chief, &Verify::new(task_id, fence, passed, note_or_choice(answer)));
        }
        Action::Resume { assumption_id } => {
            cx.forward(chief, &Resume { assumption_id, answer: Some(answer.clone()), cancel: false });
        }
        Action::Abandon { assumption_id } => cx.forward(chief, &Resume { assumption_id, answer: None, cancel: true }),
        Action::ResetCircuitBreaker { failure } => cx.forward(chief, &ResetCircuitBreaker { failure }),
        Action::Merge { repository, commit, offer, .. } => cx.forward(chief, &Ship { repository, commit, offer }),
        Action::Settle { stack, answer } => cx.forward(chief, &SettleStack { stack, answer }),
        Action::Enable { name } => cx.forward(chief, &Enable { name, reason: Some(short_note_or_choice(answer)) }),
        Action::Retire { name } => {
            cx.forward(chief, &Retire { name, reason: Some(short_note_or_choice(answer)), deleted: false });
        }
        Action::RollBack { prompt_id, version } => cx.forward(chief, &RollBack { prompt_id, version: Some(version) }),
        Action::AmendBudget { id, change } => cx.forward(chief, &AmendBudget { id, change, extra: None }),
    }
}

fn describe_choice(answer: &ChiefAnswer) -> String {
    format!("the Chief chose {:?}", answer.label)
}

fn note_or_choice(answer: &ChiefAnswer) -> String {
    match &answer.note {
        Some(note) if !note.is_empty() => note.clone(),
        _ => describe_choice(answer),
    }
}

/// Like [`note_or_choice`], with the note cut to the length that `registry` accepts for a reason.
fn short_note_or_choice(answer: &ChiefAnswer) -> String {
    match &answer.note {
        Some(note) if !note.is_empty() => shorten(note, limits::MAX_SHORT_TEXT_CHARS),
        _ => describe_choice(answer),
    }
}
