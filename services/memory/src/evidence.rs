//! Recording claims, the tasks that rest on them, and evidence that they hold.

use std::collections::BTreeSet;

use crewbus_protocol::{
    AssumptionId, Code, Refusal, Role, ServiceName, TaskId,
    delegation::{Imported, Resume},
    limits,
    memory::{Assume, Assumption, AssumptionState, Basis, Confirm, DEFAULT_FRESH_MS, Event, Evidence, Import},
    service_message::Caller,
    truncate_to_json_bytes,
};
use crewbus_replica::Reply;

use crate::{
    Cx, Decided, Memory,
    assumptions::{reply, stale_at, weigh},
};

pub(crate) fn draft(Assume { id, claim, category, method, blast_radius, fresh_ms }: Assume, cx: &Cx) -> Assumption {
    Assumption {
        id,
        claim,
        state: AssumptionState::Unverified,
        category,
        method,
        blast_radius,
        source: None,
        confidence: None,
        fresh_ms: fresh_ms.unwrap_or(DEFAULT_FRESH_MS),
        added_by: cx.caller_name().clone(),
        created_at: cx.now.wall,
        verified_at: None,
        evidence: Vec::new(),
        tasks: Vec::new(),
    }
}

pub(crate) fn bare(id: AssumptionId, claim: String) -> Assume {
    Assume { id, claim, category: None, method: None, blast_radius: None, fresh_ms: None }
}

pub(crate) fn testimony(basis: Basis, holds: bool, text: &str, cx: &Cx) -> Evidence {
    Evidence {
        basis,
        holds,
        text: truncate_to_json_bytes(text, limits::MAX_TASK_TEXT_BYTES),
        by: cx.caller_name().clone(),
        at: cx.now.wall,
    }
}

impl Memory {
    pub(crate) fn make_room(&self, more: usize) -> Result<(), Refusal> {
        match self.assumptions.len() + more <= limits::MAX_ASSUMPTIONS {
            true => Ok(()),
            false => {
                Err(Code::TooLarge.because(format!("a workspace has at most {} assumptions", limits::MAX_ASSUMPTIONS)))
            }
        }
    }

    pub(crate) fn assume(&self, assume: &Assume, cx: Cx) -> Decided {
        let (id, new) = (&assume.id, draft(assume.clone(), &cx));
        let assumption = match self.assumptions.get(id) {
            None => self.make_room(1).map(|()| new)?,
            // Evidence for one claim says nothing of another. One that only a task has named has its id for a claim.
            Some(old) if old.claim != new.claim && old.claim != id.as_str() && !old.evidence.is_empty() => {
                let problem = format!("{id} has evidence for another claim ({:?}); give this one a new id", old.claim);
                return Err(Refusal::invalid("claim", problem));
            }
            Some(old)
                if assume.fresh_ms > Some(old.fresh_ms)
                    && !old.evidence.is_empty()
                    && !cx.caller_has_role(Role::Chief) =>
            {
                return Err(Code::Forbidden.because("only the Chief makes a verification last longer; run it again"));
            }
            Some(old) => Assumption {
                claim: new.claim,
                category: new.category.or(old.category.clone()),
                method: new.method.or(old.method.clone()),
                blast_radius: new.blast_radius.or(old.blast_radius.clone()),
                fresh_ms: assume.fresh_ms.unwrap_or(old.fresh_ms),
                ..old.clone()
            },
        };
        if self.assumptions.get(id) != Some(&assumption) {
            cx.record(Event::AssumptionRecorded { assumption: assumption.into() });
        }
        reply(id, None).into()
    }

    pub(crate) fn confirm(&self, Confirm { id, basis, evidence }: &Confirm, cx: Cx) -> Decided {
        let had_failed = self.find(id)?.state == AssumptionState::Failed;
        let (assumption_id, evidence) = (id.clone(), testimony(*basis, true, evidence, &cx));
        if *basis == Basis::Docs {
            cx.record(Event::AssumptionDocumented { assumption_id, evidence });
            return reply(id, None).into();
        }
        cx.record(Event::AssumptionVerified { assumption_id, evidence });
        if had_failed {
            let resume = Resume { assumption_id: id.clone(), answer: None, cancel: false };
            cx.forward_with_key("", Caller::new(ServiceName::Memory.sender_name()), &resume);
            cx.clear_alarm(id.as_str());
        }
        reply(id, None).into()
    }

    /// A task may name an assumption before anyone has written it out.
    pub(crate) fn rest(&self, task_id: TaskId, assumption_id: AssumptionId, cx: Cx) {
        match self.assumptions.get(&assumption_id) {
            Some(known) if known.tasks.contains(&task_id) => return,
            Some(_) => {}
            None if self.make_room(1).is_err() => return,
            None => {
                let assumption = draft(bare(assumption_id.clone(), assumption_id.to_string()), &cx).into();
                cx.record(Event::AssumptionRecorded { assumption });
            }
        }
        cx.record(Event::AssumptionRestedOn { assumption_id, task_id });
    }

    /// An old failure is history: it holds no task and asks nothing until someone reports it again.
    pub(crate) fn import(&self, Import { assumptions }: &Import, cx: Cx) -> Decided {
        let (mut seen, mut imported) = (BTreeSet::new(), 0);
        for one in assumptions {
            let id = &one.assumption.id;
            if !seen.insert(id) {
                return Err(Refusal::invalid("id", format!("{id} appears twice")));
            }
            if self.assumptions.contains_key(id) {
                continue;
            }
            let (source, confidence, created_at) =
                (one.source.clone(), one.confidence, one.created_at.unwrap_or(cx.now.wall));
            let mut assumption = Assumption { source, confidence, created_at, ..draft(one.assumption.clone(), &cx) };
            for Evidence { basis, holds, text, at, .. } in &one.evidence {
                weigh(&mut assumption, &Evidence { at: cx.now.wall.min(*at), ..testimony(*basis, *holds, text, &cx) });
            }
            if stale_at(&assumption).is_some_and(|at| at <= cx.now.wall) {
                assumption.state = AssumptionState::Stale;
            }
            imported += 1;
            cx.record(Event::AssumptionRecorded { assumption: assumption.into() });
        }
        self.make_room(imported)?;
        Reply::success(&Imported { imported, skipped: assumptions.len() - imported, ..Imported::default() }).into()
    }
}
