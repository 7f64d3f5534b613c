//! The runs, how each event changes them, and how they are shown.

use std::{collections::BTreeMap, convert::Infallible};

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Name, Refusal, Role, Timestamp,
    eval::{
        CaseResult, CaseState, Event, JudgeCalibration, ListResults, MAX_CASE_BYTES, Overview, Results, Run, RunReply,
        Start,
    },
    secret,
};
use crewbus_replica::{Effects, Reply, paginate};
use serde::{Deserialize, Serialize};

use crate::{CASES, Cx, Decided, verdict};

const OPEN_RUNS: usize = 20;
const SUITES: usize = 200;
/// A model behind one name changes, so a calibration does not last.
const CALIBRATION_LASTS: TimeDelta = TimeDelta::days(30);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evals {
    last_run: u64,
    pub(crate) open: BTreeMap<u64, Open>,
    /// By suite. The oldest makes room.
    pub(crate) last: BTreeMap<String, Baseline>,
    judges: BTreeMap<String, JudgeCalibration>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Open {
    pub start: Start,
    pub by: Name,
    pub gates: bool,
    /// Its counts so far.
    pub run: Run,
    pub graded: BTreeMap<usize, Graded>,
}

/// As much of a result as the verdict needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Graded {
    pub state: CaseState,
    /// Its judges' lowest.
    pub score: Option<f64>,
    pub model: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Baseline {
    pub run: Run,
    /// The cases that passed, with their scores.
    pub passed: BTreeMap<String, Option<f64>>,
}

fn result_key(run_id: u64, index: impl std::fmt::Display) -> String {
    format!("result {run_id} {index:0>6}")
}

/// The run as the decision leaves it.
pub(crate) fn reply(run_id: u64) -> Decided {
    Reply::from_state(move |evals: &Evals, finished| {
        let run = evals
            .open
            .get(&run_id)
            .map_or_else(|| finished.get(&format!("run {run_id}")), |open| Ok(Some(open.run.clone())))?;
        Ok(RunReply { run: run.ok_or_else(|| Code::NotFound.because(format!("there is no run {run_id}")))? })
    })
    .into()
}

pub(crate) fn results(ListResults { run_id, cursor }: &ListResults, cx: &Cx) -> Decided {
    let after = cursor.clone().unwrap_or_else(|| format!("result {run_id} "));
    let crewbus_replica::Page { items: results, cursor } = paginate(
        cx.archive
            .between::<CaseResult>(&after.max(format!("result {run_id} ")), &format!("result {run_id} ~"), 1_001)?
            .into_iter(),
    );
    Reply::success(&Results { results, cursor }).into()
}

impl Open {
    pub fn payer(&self) -> &Name {
        self.start.agent_id.as_ref().unwrap_or(&self.by)
    }
}

impl Evals {
    pub(crate) fn judges<'a>(&'a self, cx: &'a Cx) -> impl Iterator<Item = JudgeCalibration> {
        self.judges.values().map(|judge| {
            let is_good = judge.accuracy >= cx.crew.thresholds().judge_accuracy
                && cx.now.wall - judge.calibrated_at < CALIBRATION_LASTS;
            JudgeCalibration { may_gate: is_good, ..judge.clone() }
        })
    }

    pub(crate) fn overview(&self, cx: &Cx) -> Decided {
        let brief = |last: &Baseline| Run { regressions: Vec::new(), stale: Vec::new(), ..last.run.clone() };
        let crewbus_replica::Page { items: runs, .. } =
            paginate(self.last.iter().map(|(suite, last)| (suite, brief(last))));
        Reply::success(&Overview { runs, judges: self.judges(cx).collect() }).into()
    }

    pub(crate) fn start(&self, start: &Start, cx: Cx) -> Decided {
        let (me, gates) = (cx.caller_name().clone(), cx.caller_has_role(Role::Chief));
        cx.require_may_start()?;
        if !gates && (start.calibrates.is_some() || start.agent_id.as_ref().is_some_and(|name| *name != me)) {
            return Err(
                Code::Forbidden.because("only the Chief calibrates a judge, or tests another agent at its cost")
            );
        }
        start.agent_id.iter().try_for_each(|name| cx.crew.require_known(name))?;
        let own = self.open.values().filter(|open| open.by == me).count();
        if own >= if gates { OPEN_RUNS } else { 1 } || self.open.len() >= 2 * OPEN_RUNS {
            return Err(
                Code::TooLarge.because("too many runs are under way; wait for one, or see `crewbus eval cancel`")
            );
        }
        for case in &start.cases {
            let (whole, id) = (serde_json::json!(case), &case.eval_id);
            if whole.to_string().len() > MAX_CASE_BYTES {
                return Err(Code::TooLarge.because(format!("the case {id} is over {MAX_CASE_BYTES} bytes")));
            }
            if secret::is_in_value(&whole) {
                return Err(Refusal::invalid(
                    "cases",
                    format!("{id} holds a secret, and cases are stored; take that out"),
                ));
            }
            if (case.output.is_some(), case.label.is_some()) != (start.calibrates.is_some(), start.calibrates.is_some())
            {
                return Err(Refusal::invalid(
                    "cases",
                    format!("{id}: a calibration's cases, and no others, have an output and a label"),
                ));
            }
        }
        verdict::check_examples(start)?;
        let run_id = self.last_run + 1;
        cx.record_private(
            &me,
            vec![me.clone()],
            Event::EvalStarted { run_id, by: me.clone(), gates, start: Box::new(start.clone()) },
        );
        reply(run_id)
    }

    pub(crate) fn cancel(&self, run_id: u64, cx: Cx) -> Decided {
        if let Some(open) = self.open.get(&run_id) {
            if open.by != *cx.caller_name() && !cx.caller_has_role(Role::Chief) {
                return Err(Code::Forbidden.because(format!("run {run_id} is {}'s", open.by)));
            }
            verdict::abandon(open, "it was canceled", cx);
        }
        reply(run_id)
    }

    pub(crate) fn record(&mut self, event: &Event, at: Timestamp, fx: &mut Effects<Infallible>) {
        match event {
            Event::EvalStarted { run_id, by, gates, start } => {
                let (suite, tested, prompt_version) =
                    (start.suite.clone(), start.agent_id.clone(), start.prompt.as_ref().map(ToString::to_string));
                let run = Run {
                    run_id: *run_id,
                    suite,
                    tested,
                    prompt_version,
                    started_at: at,
                    cases: start.cases.len(),
                    ..Run::default()
                };
                self.last_run = *run_id;
                self.open.insert(
                    *run_id,
                    Open { start: (**start).clone(), by: by.clone(), gates: *gates, run, graded: BTreeMap::new() },
                );
                fx.wake_waiters(CASES);
            }
            Event::EvalReported { run_id, results } => {
                let open = self.open.get_mut(run_id).expect("only an open run has results");
                for result in results {
                    open.graded
                        .insert(result.index, verdict::count(&mut open.run, &open.start.cases[result.index], result));
                    fx.archive(result_key(*run_id, result.index), result);
                }
            }
            Event::EvalRun { run, is_baseline } => {
                let Open { start, graded, .. } = self.open.remove(&run.run_id).expect("a run ends once");
                fx.archive(format!("run {}", run.run_id), run);
                fx.wake_waiters(run.run_id.to_string());
                if *is_baseline {
                    let passed = graded.iter().filter(|(_, one)| one.state == CaseState::Passed);
                    let passed = passed.map(|(index, one)| (start.cases[*index].eval_id.clone(), one.score)).collect();
                    self.last.insert(run.suite.clone(), Baseline { run: (**run).clone(), passed });
                    let oldest =
                        self.last.values().map(|last| last.run.run_id).min().filter(|_| self.last.len() > SUITES);
                    self.last.retain(|_, last| Some(last.run.run_id) != oldest);
                }
            }
            Event::JudgeCalibrated { judge } => _ = self.judges.insert(judge.judge.clone(), judge.clone()),
        }
    }
}
