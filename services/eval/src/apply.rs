//! How each ledger event changes the service's state.

use std::{collections::BTreeMap, convert::Infallible};

use crewbus_protocol::{
    Name, Timestamp,
    eval::{CaseResult, CaseState, Event, Run, Start},
};
use crewbus_replica::Effects;

use crate::state::{
    Baseline, CASES_WAIT_KEY, Evals, Grade, Grades, OpenRun, add_to_counts, result_key, run_key, run_wait_key,
};

/// The suites whose baseline is kept. Beyond this, the oldest baseline is dropped.
const MAX_BASELINES: usize = 200;

impl Evals {
    pub(crate) fn apply_event(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Infallible>) {
        match event {
            Event::EvalStarted { run_id, by, gates, start } => {
                self.add_run(*run_id, start, by, *gates, at);
                effects.wake_waiters(CASES_WAIT_KEY);
            }
            Event::EvalReported { run_id, results } => self.add_results(*run_id, results, effects),
            Event::EvalRun { run, is_baseline } => {
                let ended = self.open_runs.remove(&run.run_id).expect("a run ends once");
                effects.archive(run_key(run.run_id), run);
                effects.wake_waiters(run_wait_key(run.run_id));
                if *is_baseline {
                    self.set_baseline(run, &ended);
                }
            }
            Event::JudgeCalibrated { judge: calibration } => {
                self.calibrations.insert(calibration.judge.clone(), calibration.clone());
            }
        }
    }

    fn add_run(&mut self, run_id: u64, request: &Start, started_by: &Name, is_gate: bool, started_at: Timestamp) {
        let run = Run {
            run_id,
            suite: request.suite.clone(),
            tested: request.agent_id.clone(),
            prompt_version: request.prompt.as_ref().map(ToString::to_string),
            started_at,
            cases: request.cases.len(),
            ..Run::default()
        };
        let open =
            OpenRun { request: request.clone(), started_by: started_by.clone(), is_gate, run, grades: Grades::new() };

        self.last_run_id = run_id;
        self.open_runs.insert(run_id, open);
    }

    fn add_results(&mut self, run_id: u64, results: &[CaseResult], effects: &mut Effects<Infallible>) {
        let open = self.open_runs.get_mut(&run_id).expect("only an open run has results");
        for result in results {
            add_to_counts(&mut open.run, &open.request.cases[result.index], result);
            open.grades.insert(result.index, Grade::of(result));
            effects.archive(result_key(run_id, result.index), result);
        }
    }

    fn set_baseline(&mut self, run: &Run, ended: &OpenRun) {
        let mut passed_scores = BTreeMap::new();
        for (&index, grade) in &ended.grades {
            if grade.state == CaseState::Passed {
                passed_scores.insert(ended.request.cases[index].eval_id.clone(), grade.score);
            }
        }
        self.baselines.insert(run.suite.clone(), Baseline { run: run.clone(), passed_scores });

        if self.baselines.len() > MAX_BASELINES
            && let Some(oldest_run_id) = self.baselines.values().map(|baseline| baseline.run.run_id).min()
        {
            self.baselines.retain(|_, baseline| baseline.run.run_id != oldest_run_id);
        }
    }
}
