//! Starts and cancels runs.

use crewbus_protocol::{
    Code, Name, Refusal, Role,
    eval::{Case, Event, MAX_CASE_BYTES, Start},
    secret,
};
use crewbus_replica::{Context, Outcome};

use crate::{calibration::check_example_counts, finish::abort_run, query::run_reply, state::Evals};

const MAX_OPEN_RUNS: usize = 40;
const MAX_OPEN_RUNS_PER_CHIEF: usize = 20;
const MAX_OPEN_RUNS_PER_AGENT: usize = 1;
/// The `crewbus eval` commands recognise a canceled run by this text.
const CANCELED_VERDICT: &str = "it was canceled";

impl Evals {
    pub(crate) fn start(&self, request: &Start, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let caller = cx.caller_name().clone();
        let is_chief = cx.caller_has_role(Role::Chief);
        let is_calibration = request.calibrates.is_some();

        cx.require_may_start()?;
        let tests_another_agent = request.agent_id.as_ref().is_some_and(|agent| *agent != caller);
        if !is_chief && (is_calibration || tests_another_agent) {
            let message = "only the Chief may calibrate a judge, or test another agent at that agent's cost";
            return Err(Code::Forbidden.because(message));
        }
        if let Some(agent) = &request.agent_id {
            cx.crew.require_known(agent)?;
        }
        self.check_open_run_limits(&caller, is_chief)?;

        for case in &request.cases {
            check_case(case, is_calibration)?;
        }
        if is_calibration {
            check_example_counts(&request.cases)?;
        }

        let run_id = self.last_run_id + 1;
        let event =
            Event::EvalStarted { run_id, by: caller.clone(), gates: is_chief, start: Box::new(request.clone()) };
        cx.record_private(&caller, vec![caller.clone()], event);
        run_reply(run_id).into()
    }

    /// A run that has already ended is shown as it is.
    pub(crate) fn cancel(&self, run_id: u64, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        if let Some(open) = self.open_runs.get(&run_id) {
            if open.started_by != *cx.caller_name() && !cx.caller_has_role(Role::Chief) {
                return Err(Code::Forbidden.because(format!("run {run_id} belongs to {}", open.started_by)));
            }
            abort_run(open, CANCELED_VERDICT, cx);
        }
        run_reply(run_id).into()
    }

    fn check_open_run_limits(&self, caller: &Name, is_chief: bool) -> Result<(), Refusal> {
        let own_runs = self.open_runs.values().filter(|open| open.started_by == *caller).count();
        let max_own_runs = if is_chief { MAX_OPEN_RUNS_PER_CHIEF } else { MAX_OPEN_RUNS_PER_AGENT };
        if own_runs >= max_own_runs || self.open_runs.len() >= MAX_OPEN_RUNS {
            let message = "too many runs are under way; wait for one to end, or see `crewbus eval cancel`";
            return Err(Code::TooLarge.because(message));
        }
        Ok(())
    }
}

fn check_case(case: &Case, is_calibration: bool) -> Result<(), Refusal> {
    let id = &case.eval_id;
    let json = serde_json::json!(case);
    if json.to_string().len() > MAX_CASE_BYTES {
        return Err(Code::TooLarge.because(format!("the case {id} is over {MAX_CASE_BYTES} bytes")));
    }
    if secret::is_in_value(&json) {
        return Err(Refusal::invalid("cases", format!("{id} holds a secret, and cases are stored; take that out")));
    }
    if case.output.is_some() != is_calibration || case.label.is_some() != is_calibration {
        let problem = format!("{id}: a calibration's cases need an output and a label, and other cases take neither");
        return Err(Refusal::invalid("cases", problem));
    }
    Ok(())
}
