//! Handing cases to runners, and taking their results.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crewbus_protocol::{
    Code, ServiceName,
    eval::{Batch, CLAIM_TTL_MS, Event, MAX_CASE_BYTES, RenewClaim, Report, Reported},
    service_message::ServiceMessage,
    usage::Channel,
};
use crewbus_replica::Reply;

use crate::{CASES, Cx, Decided, Evals, runs::Open, verdict};

const CLAIM: Duration = Duration::from_millis(CLAIM_TTL_MS);

/// By run.
pub type Claims = BTreeMap<u64, Dealt>;

#[derive(Default)]
pub struct Dealt {
    /// The first case that this leader has not handed out.
    next: usize,
    /// Until when each that is out is its runner's.
    out: BTreeMap<usize, Duration>,
}

impl Dealt {
    fn take(&mut self, open: &Open, now: Duration) -> Option<usize> {
        let lapsed = self.out.iter().find(|(_, until)| **until <= now).map(|(index, _)| *index);
        let index =
            lapsed.or_else(|| (self.next..open.start.cases.len()).find(|index| !open.graded.contains_key(index)))?;
        self.next = self.next.max(index + 1);
        self.out.insert(index, now + CLAIM);
        Some(index)
    }
}

impl Evals {
    pub(crate) fn claim(&self, at_most: usize, cx: Cx) -> Decided {
        cx.memory.retain(|run_id, _| self.open.contains_key(run_id));
        for (run_id, open) in &self.open {
            let payer = open.payer();
            // The Chief may test a disabled or paused agent, but not past a budget.
            let is_barred = !open.gates && cx.crew.is_barred_from_new_work(payer);
            if let Some(why) = cx
                .crew
                .exceeded_budget(payer)
                .map(|why| format!("a budget is spent: {why}"))
                .or(is_barred.then(|| format!("{payer} may take on nothing new")))
            {
                verdict::abandon(open, &why, cx);
                return Reply::refusal(Code::NothingReady.because(why)).into();
            }
            let (dealt, mut cases, mut bytes) = (cx.memory.entry(*run_id).or_default(), Vec::new(), 0);
            while cases.len() < at_most
                && bytes < 3 * MAX_CASE_BYTES
                && let Some(index) = dealt.take(open, cx.now.monotonic)
            {
                bytes += serde_json::to_string(&open.start.cases[index]).map_or(0, |text| text.len());
                cases.push((index, open.start.cases[index].clone()));
            }
            if !cases.is_empty() {
                let judges =
                    self.judges(&cx).filter(|judge| judge.may_gate).map(|judge| (judge.judge, judge.model)).collect();
                return Reply::success(&Batch {
                    run_id: *run_id,
                    payer: payer.clone(),
                    prompt: open.start.prompt.clone(),
                    judges,
                    cases,
                })
                .into();
            }
        }
        cx.wait_or_reply(CASES, || Reply::refusal(Code::NothingReady.because("no case waits for a runner")))
    }

    pub(crate) fn hold(&self, RenewClaim { run_id, indexes }: &RenewClaim, cx: Cx) -> Decided {
        if let Some(dealt) = cx.memory.get_mut(run_id) {
            indexes.iter().for_each(|index| {
                dealt.out.get_mut(index).into_iter().for_each(|until| *until = cx.now.monotonic + CLAIM)
            });
        }
        Reply::success(&Reported { is_running: self.open.contains_key(run_id) }).into()
    }

    pub(crate) fn report(&self, Report { run_id, results, samples, payer }: &Report, cx: Cx) -> Decided {
        // A result that comes too late to count has still been paid for.
        if !samples.is_empty() {
            let agent =
                if cx.crew.liveness(payer).may_work() { payer.clone() } else { crewbus_protocol::Name::chief() };
            cx.send_message(
                ServiceName::Usage,
                ServiceMessage::UsageReported { agent, channel: Channel::Bus, samples: samples.clone() },
            );
        }
        let Some(open) = self.open.get(run_id) else { return Reply::success(&Reported { is_running: false }).into() };
        let (mut seen, dealt) = (BTreeSet::new(), cx.memory.entry(*run_id).or_default());
        results.iter().for_each(|result| _ = dealt.out.remove(&result.index));
        let is_first = |index: usize| index < open.start.cases.len() && !open.graded.contains_key(&index);
        let results: Vec<_> =
            results.iter().filter(|result| is_first(result.index) && seen.insert(result.index)).cloned().collect();
        let is_running = open.graded.len() + results.len() < open.start.cases.len();
        if !results.is_empty() {
            cx.record_private(
                &open.by,
                vec![open.by.clone()],
                Event::EvalReported { run_id: *run_id, results: results.clone() },
            );
        }
        if !is_running {
            self.conclude(open, &results, cx);
        }
        Reply::success(&Reported { is_running }).into()
    }
}
