//! Marking a decision as accepted or corrected.

use crewbus_protocol::{
    Code, Refusal, Role,
    decision::{Decision, DecisionReply, Mark, Marking},
    memory::Event,
    secret,
};
use crewbus_replica::Reply;

use super::report::report_to_prompts;
use crate::{
    Context, Decided,
    state::{counts_for_mark, decision_key, decision_number},
};

pub(crate) fn mark_decision(request: &Mark, cx: &mut Context) -> Decided {
    let mut decision = find_decision(&request.id, cx)?;
    require_may_mark(&request.id, &decision, cx)?;

    let mark = Marking {
        verdict: request.verdict,
        by: cx.caller_name().clone(),
        at: cx.now.wall,
        note: request.note.as_ref().map(|note| secret::redact(note).into_owned()),
    };
    let replaced = decision.mark.replace(mark);

    report_to_prompts(&decision, counts_for_mark(request.verdict, replaced.as_ref()), cx);
    cx.record_for(&decision.agent_id, Event::DecisionMarked { decision: Box::new(decision.clone()), replaced });
    Reply::success(&DecisionReply { decision }).into()
}

fn find_decision(id: &str, cx: &Context) -> Result<Decision, Refusal> {
    let found = match decision_number(id) {
        Some(number) => cx.archive.get(&decision_key(number))?,
        None => None,
    };
    found.ok_or_else(|| Code::NotFound.because(format!("there is no decision {id:?}; see `crewbus decisions list`")))
}

/// `id` is the decision's id as the caller wrote it.
fn require_may_mark(id: &str, decision: &Decision, cx: &Context) -> Result<(), Refusal> {
    let is_own = decision.agent_id == *cx.caller_name() || decision.agent_id == *cx.caller.credential();
    if is_own {
        return Err(Code::SelfVerification.because(format!("{id} is your own, so someone else must mark it")));
    }
    if let Some(Marking { verdict, by, .. }) = &decision.mark
        && !cx.caller_has_role(Role::Chief)
    {
        let message = format!("{by} has marked {id} {verdict}, and only the Chief changes that");
        return Err(Code::AlreadyDecided.because(message));
    }
    Ok(())
}
