//! The assumptions, and how each event changes them.

use std::{collections::BTreeMap, ops::Bound};

use chrono::TimeDelta;
use crewbus_protocol::{
    AssumptionId, Code, Name, Refusal, Timestamp,
    memory::{Assumption, AssumptionReply, AssumptionState, Assumptions, Basis, Event, Evidence, List, Refute},
};
use crewbus_replica::{Deadline, Effects, Reply, paginate};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Decided, Timer, decisions::Decisions, observations::Notes};

/// How much of its evidence, and how many of its tasks, an assumption shows. The ledger has the rest.
const EVIDENCE: usize = 10;
const TASKS: usize = 1_000;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub(crate) assumptions: BTreeMap<AssumptionId, Assumption>,
    /// By ticket.
    pub(crate) failing: BTreeMap<String, Failing>,
    pub(crate) decisions: Decisions,
    pub(crate) notes: Notes,
}

/// A failure that the other services are being told of.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Failing {
    pub caller: Name,
    pub assumption_id: AssumptionId,
    /// Present until its tasks are held.
    pub report: Option<Box<Refute>>,
}

/// The assumption as the decision leaves it.
pub(crate) fn reply(id: &AssumptionId, escalation_id: Option<Uuid>) -> Reply<Memory> {
    let id = id.clone();
    Reply::from_state(move |memory: &Memory, _| {
        Ok(AssumptionReply { assumption: memory.find(&id)?.clone(), escalation_id })
    })
}

pub(crate) fn stale_at(assumption: &Assumption) -> Option<Timestamp> {
    let verified_at = assumption.verified_at.filter(|_| assumption.state == AssumptionState::Verified)?;
    verified_at.checked_add_signed(TimeDelta::milliseconds(assumption.fresh_ms as i64))
}

pub(crate) fn weigh(assumption: &mut Assumption, evidence: &Evidence) {
    use AssumptionState::*;
    assumption.state = match (evidence.holds, evidence.basis, assumption.state) {
        (false, ..) => Failed,
        (true, Basis::Run, _) => Verified,
        (true, Basis::Docs, Unverified) => Documented,
        (true, Basis::Docs, state) => state,
    };
    if evidence.holds && evidence.basis == Basis::Run {
        assumption.verified_at = Some(evidence.at);
    }
    assumption.evidence.drain(..(assumption.evidence.len() + 1).saturating_sub(EVIDENCE));
    assumption.evidence.push(evidence.clone());
}

impl Memory {
    pub(crate) fn find(&self, id: &AssumptionId) -> Result<&Assumption, Refusal> {
        self.assumptions.get(id).ok_or_else(|| {
            Code::NotFound
                .because(format!("there is no assumption {id}; `crewbus assumption add {id} CLAIM` records it"))
        })
    }

    pub(crate) fn list(&self, List { state, cursor }: &List) -> Decided {
        let after = cursor.as_deref().map(str::parse::<AssumptionId>).transpose();
        let after = after.map_err(|why| Refusal::invalid("cursor", why))?.map_or(Bound::Unbounded, Bound::Excluded);
        let wanted = self
            .assumptions
            .range((after, Bound::Unbounded))
            .filter(|(_, one)| state.is_none_or(|state| state == one.state));
        let crewbus_replica::Page { items: assumptions, cursor } = paginate(wanted.map(|(id, one)| (id, one.clone())));
        Reply::success(&Assumptions { assumptions, cursor }).into()
    }

    pub(crate) fn record(&mut self, event: &Event, effects: &mut Effects<Timer>) {
        match event {
            Event::AssumptionRecorded { assumption } => {
                self.assumptions.insert(assumption.id.clone(), (**assumption).clone());
                self.change(&assumption.id, effects, |_| {});
            }
            Event::AssumptionRestedOn { assumption_id, task_id } => self.change(assumption_id, effects, |one| {
                one.tasks.drain(..(one.tasks.len() + 1).saturating_sub(TASKS));
                one.tasks.push(task_id.clone());
            }),
            Event::AssumptionDocumented { assumption_id, evidence }
            | Event::AssumptionVerified { assumption_id, evidence }
            | Event::AssumptionFailed { assumption_id, evidence } => {
                self.change(assumption_id, effects, |one| weigh(one, evidence));
            }
            Event::AssumptionStale { assumption_id } => {
                self.change(assumption_id, effects, |one| one.state = AssumptionState::Stale);
            }
            Event::FailurePending { request_key: ticket, caller, assumption_id, report } => {
                let failing =
                    Failing { caller: caller.clone(), assumption_id: assumption_id.clone(), report: report.clone() };
                self.failing.insert(ticket.clone(), failing);
            }
            Event::FailureSettled { request_key: ticket } => _ = self.failing.remove(ticket),
            Event::DecisionRecorded { decision } => self.decisions.add(decision, effects),
            Event::DecisionMarked { decision, replaced } => self.decisions.weigh(decision, replaced.as_ref(), effects),
            Event::CalibrationReported {} => self.decisions.unreported.clear(),
            Event::ObservationShared { note } => self.notes.insert(note),
            Event::ObservationForgotten { about, author } => self.notes.remove(about, author),
        }
    }

    fn change(&mut self, id: &AssumptionId, effects: &mut Effects<Timer>, change: impl FnOnce(&mut Assumption)) {
        let assumption = self.assumptions.get_mut(id).expect("events name recorded assumptions");
        change(assumption);
        match stale_at(assumption) {
            Some(at) => effects.start_timer(Timer::Stale(id.clone()), Deadline::At(at)),
            None => effects.cancel_timer(Timer::Stale(id.clone())),
        }
    }
}
