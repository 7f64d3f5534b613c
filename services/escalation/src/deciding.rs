//! Closing a question: carrying out what was chosen, and telling all who wait for it.

use crewbus_protocol::{
    Code, Name, Refusal, Role, ServiceName,
    delegation::{Block, Cancel, MoveDate, Reopen, ResetCircuitBreaker, Resume, Ship, Unblock, Update, Verify},
    error::read_reply,
    escalation::{Action, Asker, Choice, Decide, Decision, Escalation, EscalationState, Event},
    limits,
    mail::{MessageType, Payload},
    prompts::RollBack,
    registry::{Enable, Retire},
    service_message::Caller,
    shorten,
    task::ChiefAnswer,
    truncate_to_json_bytes,
    usage::AmendBudget,
};
use crewbus_replica::{Outcome, Reply};
use serde::de::IgnoredAny;
use serde_json::json;
use uuid::Uuid;

use crate::{Cx, Decided, Desk, asking::service_pool, desk::audience, reply};

/// How much of a question and its chosen option a task keeps for its brief.
const QUOTED_BYTES: usize = 2_000;

fn still_open(escalation: &Escalation) -> Result<(), Refusal> {
    let id = escalation.question.short_id();
    let message = match (&escalation.decision, escalation.state) {
        (_, EscalationState::Open) => return Ok(()),
        (Some(decision), _) => {
            format!("{id} was already decided as {:?}; a change of mind needs a new question", decision.label)
        }
        (None, _) => format!("{id} was withdrawn, so it needs no answer"),
    };
    Err(Code::AlreadyDecided.because(message).with_detail("state", escalation.state))
}

fn option<'a>(Escalation { question, .. }: &'a Escalation, label: &str) -> Result<&'a Choice, Refusal> {
    let wanted = label.trim().to_lowercase();
    question.options.iter().find(|option| option.label.trim().to_lowercase() == wanted).ok_or_else(|| {
        let labels = question.labels().join(", ");
        Refusal::invalid("label", format!("{:?} is not an option; choose one of {labels}", shorten(label, 60)))
    })
}

/// Asks delegation for it as the one who chose it, so the rules and the record are those of the same command.
fn carry_out(action: Action, answer: &ChiefAnswer, cx: Cx) {
    let (chief, why) = (cx.caller.clone(), format!("the Chief chose {:?}", answer.label));
    let reason = answer
        .note
        .as_deref()
        .filter(|note| !note.is_empty())
        .map_or(why.clone(), |note| shorten(note, limits::MAX_SHORT_TEXT_CHARS));
    match action {
        Action::Retry { task_id } => {
            cx.forward(chief, &Reopen { id: task_id, answer: Some(answer.clone()), restart: false })
        }
        Action::Reassign { task_id, to } => {
            cx.forward(chief, &Update { anyone: to.is_none(), to, ..Update::new(task_id) })
        }
        Action::Cancel { task_id } => cx.forward(chief, &Cancel { id: task_id, reason: Some(why), dependents: true }),
        Action::Prioritize { task_id, priority } => {
            cx.forward(chief, &Update { priority: Some(priority), ..Update::new(task_id) })
        }
        Action::Reschedule { task_id, due } => {
            cx.forward(chief, &Update { no_due: due.is_none(), due, ..Update::new(task_id) })
        }
        Action::MoveDate { from, to } => cx.forward(chief, &MoveDate { from, to }),
        Action::Postpone { task_id, after } => {
            cx.forward(chief, &Block { id: task_id, blocked_by: vec![after], escalation_id: None });
        }
        Action::Verify { task_id, fence, passed } => {
            let evidence = answer.note.clone().filter(|note| !note.is_empty()).unwrap_or(why);
            cx.forward(chief, &Verify { id: task_id, fence, passed, evidence, merge: None });
        }
        Action::Resume { assumption_id } => {
            cx.forward(chief, &Resume { assumption_id, answer: Some(answer.clone()), cancel: false });
        }
        Action::Abandon { assumption_id } => cx.forward(chief, &Resume { assumption_id, answer: None, cancel: true }),
        Action::ResetCircuitBreaker { failure } => cx.forward(chief, &ResetCircuitBreaker { failure }),
        Action::Merge { repository, commit } => cx.forward(chief, &Ship { repository, commit }),
        Action::Enable { name } => cx.forward(chief, &Enable { name, reason: Some(reason) }),
        Action::Retire { name } => cx.forward(chief, &Retire { name, reason: Some(reason), deleted: false }),
        Action::RollBack { prompt_id, version } => cx.forward(chief, &RollBack { prompt_id, version: Some(version) }),
        Action::AmendBudget { id, change } => cx.forward(chief, &AmendBudget { id, change }),
    }
}

/// Frees the askers' tasks, and replies once that and `steps` earlier requests have been answered.
fn free_tasks(id: Uuid, askers: &[Asker], answer: Option<&ChiefAnswer>, mut steps: usize, cx: Cx) -> Decided {
    for Asker { escalation_id, task_id, .. } in askers {
        if let Some(task_id) = task_id {
            let unblock = Unblock { id: task_id.clone(), escalation_id: *escalation_id, answer: answer.cloned() };
            cx.forward(Caller::new(ServiceName::Escalation.sender_name()), &unblock);
            steps += 1;
        }
    }
    if steps == 0 {
        return reply(id, Vec::new()).into();
    }
    let closing = Event::EscalationClosing { request_key: cx.request_key.to_owned(), escalation_id: id, steps };
    cx.record_private(&cx.caller_name().clone(), Vec::new(), closing);
    Ok(Outcome::Pending)
}

/// The question is withdrawn with the last of its askers.
fn leave(open: &Escalation, leaving: &[Asker], cx: Cx) {
    let (escalation_id, askers) =
        (open.question.escalation_id, leaving.iter().map(|asker| asker.escalation_id).collect());
    let event = match leaving.len() == open.askers.len() {
        true => Event::EscalationWithdrawn { escalation_id },
        false => Event::EscalationLeft { escalation_id, askers },
    };
    cx.record_private(leaving.first().map_or(&open.question.from_agent, |asker| &asker.agent), audience(open), event);
}

impl Desk {
    pub(crate) fn choose(&self, Decide { id, label, note }: &Decide, cx: Cx) -> Decided {
        let escalation = self.find(id, &cx.archive)?;
        still_open(&escalation)?;
        let (option, escalation_id, me) =
            (option(&escalation, label)?, escalation.question.escalation_id, cx.caller_name().clone());
        let decision = Decision {
            label: option.label.clone(),
            note: note.clone(),
            decided_by: me.clone(),
            decided_at: cx.now.wall,
        };
        cx.record_private(
            &me,
            audience(&escalation),
            Event::EscalationDecided { escalation_id, decision: decision.clone() },
        );

        let [question, label, description] =
            [&escalation.question.situation.summary, &option.label, &option.description]
                .map(|text| truncate_to_json_bytes(text, QUOTED_BYTES));
        let mut told: Vec<&Name> = Vec::new();
        for Asker { agent, escalation_id, .. } in escalation.askers.iter().filter(|asker| !asker.agent.is_service()) {
            if !told.contains(&agent) {
                told.push(agent);
                let fields = json!({ "escalation_id": escalation_id, "decision": decision });
                let payload = Payload::with_summary(format!("The Chief chose {label:?}: {question}"), fields);
                cx.send_mail(
                    agent,
                    &escalation_id.to_string(),
                    MessageType::StatusUpdate,
                    Payload { details: note.clone(), ..payload },
                );
            }
        }
        let note = note.as_ref().map(|note| truncate_to_json_bytes(note, limits::MAX_TASK_TEXT_BYTES));
        let answer = ChiefAnswer { escalation_id, question, label, description, note };
        // The actions go first, so that a task which is to be canceled is never ready.
        option.carries_out.iter().for_each(|action| carry_out(action.clone(), &answer, cx));
        free_tasks(escalation_id, &escalation.askers, Some(&answer), option.carries_out.len(), cx)
    }

    /// The decision stands even if an action is refused. The reply says so.
    pub(crate) fn step_is_done(&self, ticket: String, answer: &str, cx: Cx) {
        let Some(closing) = self.closing.get(&ticket) else { return };
        let (me, problem) =
            (cx.caller_name().clone(), read_reply::<IgnoredAny>(answer.as_bytes()).err().map(|why| why.message));
        cx.record_private(
            &me,
            Vec::new(),
            Event::EscalationStepFinished { request_key: ticket.clone(), problem: problem.clone() },
        );
        if closing.steps == 1 {
            cx.answer_pending(
                &ticket,
                reply(closing.escalation_id, closing.problems.iter().cloned().chain(problem).collect()),
            );
            cx.record_private(&me, Vec::new(), Event::EscalationSettled { request_key: ticket });
        }
    }

    pub(crate) fn withdraw(&self, id: &str, cx: Cx) -> Decided {
        let escalation = self.visible(id, &cx)?;
        still_open(&escalation)?;
        let (id, is_chief) = (escalation.question.escalation_id, cx.caller_has_role(Role::Chief));
        if !is_chief && self.open[&id.to_string()].pool.as_ref().is_some_and(|pool| pool.contains(' ')) {
            return Err(
                Code::Forbidden.because("the bus withdraws this one when its cause is gone; put that right instead")
            );
        }
        let leaving: Vec<_> =
            escalation.askers.iter().filter(|asker| is_chief || asker.agent == *cx.caller_name()).cloned().collect();
        leave(&escalation, &leaving, cx);
        free_tasks(id, &leaving, None, 0, cx)
    }

    pub(crate) fn task_is_gone(&self, asked_as: Uuid, cx: Cx) {
        if let Ok(open) = self.find(&asked_as.to_string(), &cx.archive)
            && open.state == EscalationState::Open
            && let Some(asker) = open.askers.iter().find(|asker| asker.escalation_id == asked_as)
        {
            leave(&open, std::slice::from_ref(asker), cx);
        }
    }

    pub(crate) fn cause_is_gone(&self, from: ServiceName, topic: &str, cx: Cx) {
        if let Some(open) = self.in_pool(&service_pool(from, topic)) {
            leave(open, &open.askers, cx);
        }
    }

    pub(crate) fn spend(&self, id: &str, cx: Cx) -> Decided {
        let escalation = self.visible(id, &cx)?;
        let id = escalation.question.short_id();
        if escalation.decision.is_none() {
            return Err(undecided(&escalation));
        }
        if let Some(at) = escalation.used_at {
            let message = format!("{id} was used at {at}, and a decision is good for one action; ask again");
            return Err(Code::AlreadyDecided.because(message).with_detail("used_at", at));
        }
        let (used, me) = (Box::new(Escalation { used_at: Some(cx.now.wall), ..escalation }), cx.caller_name().clone());
        let reply = reply(used.question.escalation_id, Vec::new());
        cx.record_private(&me, audience(&used), Event::EscalationUsed { escalation: used });
        reply.into()
    }

    pub(crate) fn await_decision(&self, id: &str, cx: Cx) -> Decided {
        let escalation = self.visible(id, &cx)?;
        match escalation.state {
            EscalationState::Decided => reply(escalation.question.escalation_id, Vec::new()).into(),
            EscalationState::Withdrawn => Err(undecided(&escalation)),
            EscalationState::Open => {
                cx.wait_or_reply(escalation.question.escalation_id, || Reply::refusal(undecided(&escalation)))
            }
        }
    }
}

fn undecided(Escalation { state, question, .. }: &Escalation) -> Refusal {
    let why = match state {
        EscalationState::Withdrawn => "was withdrawn and will not be decided; ask again if it still matters",
        _ => "is not decided yet, and that is not a yes; do other work, or wait with --wait",
    };
    Code::Undecided.because(format!("{} {why}", question.short_id())).with_detail("state", state)
}
