//! A failure: it is recorded, then delegation holds its tasks, and then the Chief is asked. The reply waits for both.
//!
//! In the other order, an answer could reach delegation before the hold that it was meant to end.

use crewbus_protocol::{
    AssumptionId, Name, Refusal,
    delegation::{HeldTasks, Hold},
    error::read_reply,
    escalation::{Action, Choice, EscalationReply, EscalationToChiefAgentic, EscalationType, Situation},
    memory::{Assumption, Basis, Event, Refute},
    pluralize,
    service_message::Caller,
    sha256, truncate_to_json_bytes,
};
use crewbus_replica::{Outcome, Reply};

use crate::{
    Cx, Decided, Memory,
    assumptions::{Failing, reply},
    evidence::{bare, draft, testimony},
};

const QUOTED_BYTES: usize = 2_000;
/// How many held tasks the question names in words.
const NAMED: usize = 8;

/// The reporter's own ways to go on, or else the two usual ones, and then waiting and giving up.
fn options(id: &AssumptionId, own: &[Choice]) -> Vec<Choice> {
    let usual = [
        Choice::new("workaround", "Find a way round it", "Quick, but it may not last"),
        Choice::new("build", "Build what is missing ourselves", "It lasts, but it takes time"),
    ];
    let others = [
        Choice::new("wait", "Keep its tasks held until a run shows that it holds", "No effort, but no date either"),
        Choice::new("drop", "Do without its tasks", "What waits for them goes too")
            .with_actions([Action::Abandon { assumption_id: id.clone() }]),
    ];
    let is_ours = |option: &&Choice| others.iter().any(|other| other.label.eq_ignore_ascii_case(option.label.trim()));
    let mut ways: Vec<_> = own.iter().filter(|option| !is_ours(option)).cloned().collect();
    ways.extend(usual.into_iter().take(if ways.is_empty() { 2 } else { 0 }));
    ways.into_iter().map(|way| way.with_actions([Action::Resume { assumption_id: id.clone() }])).chain(others).collect()
}

fn question(
    assumption: &Assumption,
    (ticket, caller): (&str, &Name),
    report: &Refute,
    held: HeldTasks,
    cx: &Cx,
) -> EscalationToChiefAgentic {
    let Assumption { id, claim, blast_radius, .. } = assumption;
    let named = held.tasks.iter().take(NAMED).map(|id| id.as_str()).collect::<Vec<_>>().join(", ");
    let impact = match held.count {
        0 => "No unfinished task names it, so none is held.".to_owned(),
        n => format!(
            "It holds {}: {named}{}. The rest of the work goes on.",
            pluralize(n, "task"),
            if n > NAMED { ", …" } else { "" }
        ),
    };
    let situation = Situation {
        summary: report.summary.clone().unwrap_or_else(|| format!("The assumption {id} does not hold: {claim}")),
        impact: blast_radius.iter().fold(impact, |impact, radius| format!("{impact} At stake: {radius}")),
        root_cause: report.evidence.as_deref().map(|evidence| truncate_to_json_bytes(evidence, QUOTED_BYTES)),
        ..Situation::default()
    };
    let (new_id, from) = (cx.new_id(ticket), caller.clone());
    let (kind, options) = (EscalationType::ExternalDependencyFailure, options(id, &report.options));
    EscalationToChiefAgentic {
        topic: Some(id.to_string()),
        affects: held.tasks,
        recommendation: report.recommendation.clone(),
        ..EscalationToChiefAgentic::new(new_id, cx.now.wall, from, kind, situation, options)
    }
}

impl Memory {
    pub(crate) fn refute(&self, report: &Refute, cx: Cx) -> Decided {
        let from_summary =
            || format!("a-{}", &sha256(report.summary.as_ref()?.trim().to_lowercase())[..8]).parse().ok();
        let id = report.id.clone().or_else(from_summary);
        let id: AssumptionId =
            id.ok_or_else(|| Refusal::invalid("id", "name the assumption, or give a summary of it"))?;
        let mut labels: Vec<_> =
            options(&id, &report.options).iter().map(|option| option.label.trim().to_lowercase()).collect();
        labels.sort();
        if labels[0].is_empty() || labels.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(Refusal::invalid("options", "give each option a label of its own"));
        }
        let known = self.assumptions.get(&id);
        if known.is_none() {
            self.make_room(1)?;
            let assumption = draft(bare(id.clone(), report.summary.clone().unwrap_or(id.to_string())), &cx).into();
            cx.record(Event::AssumptionRecorded { assumption });
        }
        let text =
            report.evidence.as_ref().or(report.summary.as_ref()).map_or("reported with no evidence", String::as_str);
        cx.record(Event::AssumptionFailed {
            assumption_id: id.clone(),
            evidence: testimony(Basis::Run, false, text, &cx),
        });
        cx.forward(cx.caller.clone(), &Hold { assumption_id: id.clone(), task_id: report.task_id.clone() });
        let (ticket, caller) = (cx.request_key.to_owned(), cx.caller_name().clone());
        let pending = Event::FailurePending {
            request_key: ticket,
            caller: caller.clone(),
            assumption_id: id,
            report: Some(report.clone().into()),
        };
        cx.record_private(&caller, Vec::new(), pending);
        Ok(Outcome::Pending)
    }

    /// Delegation, or after it escalation, has answered.
    pub(crate) fn go_on(&self, ticket: String, answer: &str, cx: Cx) {
        let Some(Failing { caller, assumption_id, report }) = self.failing.get(&ticket) else { return };
        let outcome = match report.as_ref().map(|report| (report, read_reply::<HeldTasks>(answer.as_bytes()))) {
            Some((report, Ok(held))) if held.is_holding => {
                let question = question(&self.assumptions[assumption_id], (&ticket, caller), report, held, &cx);
                cx.forward_with_key(&ticket, Caller::new(caller.clone()), &question);
                let assumption_id = assumption_id.clone();
                let pending =
                    Event::FailurePending { request_key: ticket, caller: caller.clone(), assumption_id, report: None };
                return cx.record_private(caller, Vec::new(), pending);
            }
            Some((_, held)) => held.map(|_| None),
            None => read_reply(answer.as_bytes())
                .map(|raised: EscalationReply| Some(raised.escalation.question.escalation_id)),
        };
        cx.answer_pending(&ticket, outcome.map_or_else(Reply::refusal, |raised| reply(assumption_id, raised)));
        cx.record_private(caller, Vec::new(), Event::FailureSettled { request_key: ticket });
    }
}
