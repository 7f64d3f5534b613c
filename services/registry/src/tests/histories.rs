//! Runs random histories of one agent, and checks every change of its liveness against the specification.

use std::{cell::RefCell, collections::BTreeSet};

use crewbus_protocol::Timestamp;
use crewbus_replica::test_service::TestService;
use proptest::{
    prelude::*,
    test_runner::{Config, RngAlgorithm, TestCaseResult, TestRng, TestRunner},
};
use serde_json::{Value, json};

use super::{DAY_MS, Decisions, count_listed_agents, report_decisions, service_with_definition, show_agent};
use crate::Registry;

/// The specification's transitions, as "from to trigger". They are written out here, apart from the code's own table.
const ALLOWED_TRANSITIONS: [&str; 13] = [
    "active degraded calibration_degradation",
    "active degraded error_rate_exceeded",
    "active degraded ghost_detection",
    "degraded active recovery",
    "degraded disabled degraded_too_long",
    "degraded disabled auto_disable",
    "disabled active re_enabled",
    "disabled retired retirement",
    "active retired retirement",
    "degraded retired retirement",
    "active retired registry_deletion",
    "degraded retired registry_deletion",
    "disabled retired registry_deletion",
];

#[derive(Clone, Copy, Debug)]
enum Step {
    PassDays(u64),
    Decide(Decisions),
    Enable { caller: &'static str },
    Retire { caller: &'static str, deleted: bool },
    FailOver,
}

fn any_step() -> impl Strategy<Value = Step> {
    let callers = prop::sample::select(vec!["chief", "chief", "ana", "ops", "bus-usage"]);
    let good = Just(Decisions { accepted: 30, corrected: 0, errors: 0 });
    let inaccurate = (0..8i64, 0..30i64, 0..2i64).prop_map(|(accepted, corrected, errors)| Decisions {
        accepted,
        corrected,
        errors,
    });
    let failing = (20..200i64).prop_map(|errors| Decisions { accepted: 2, corrected: 0, errors });
    prop_oneof![
        10 => (5..8u64).prop_map(Step::PassDays),
        2 => (10..32u64).prop_map(Step::PassDays),
        12 => good.prop_map(Step::Decide),
        3 => inaccurate.prop_map(Step::Decide),
        1 => failing.prop_map(Step::Decide),
        4 => callers.clone().prop_map(|caller| Step::Enable { caller }),
        1 => (callers, any::<bool>()).prop_map(|(caller, deleted)| Step::Retire { caller, deleted }),
        2 => Just(Step::FailOver),
    ]
}

/// The service, and what its events have said about `ana` so far.
struct History {
    service: TestService<Registry>,
    liveness: String,
    /// When it had decisions accepted, since its last transition.
    accepted_at: Vec<Timestamp>,
    transitions: BTreeSet<String>,
}

impl History {
    fn new() -> Self {
        let definition = json!({ "calibration_profile": { "triage": 0.8 }, "schedule": "0 0 * * *" });
        Self {
            service: service_with_definition(definition),
            liveness: "active".to_owned(),
            accepted_at: Vec::new(),
            transitions: BTreeSet::new(),
        }
    }

    /// A request may be refused. The checks look only at what the service does.
    fn take_step(&mut self, step: Step) {
        match step {
            Step::PassDays(days) => self.service.suspend_ms(days * DAY_MS),
            Step::Decide(decisions) => {
                if decisions.accepted > 0 {
                    self.accepted_at.push(self.service.now());
                }
                report_decisions(&mut self.service, decisions);
            }
            Step::Enable { caller } => {
                self.service.call(caller, "enable", json!({ "name": "ana" }));
            }
            Step::Retire { caller, deleted } => {
                self.service.call(caller, "retire", json!({ "name": "ana", "deleted": deleted }));
            }
            Step::FailOver => self.service.fail_over(),
        }
    }

    fn check_after(&mut self, step: Step) -> TestCaseResult {
        for (_, event) in self.service.take_published() {
            if event["kind"] == "agent_scheduled" {
                prop_assert!(self.liveness == "active" || self.liveness == "degraded");
            } else if event["kind"] == "agent_liveness" {
                self.check_transition(&event, step)?;
            }
        }

        let shown = show_agent(&mut self.service, "ana");
        prop_assert_eq!(&shown["liveness"], &self.liveness, "each change has an event");
        prop_assert_eq!(count_listed_agents(&mut self.service) == 0, self.liveness == "retired");
        Ok(())
    }

    fn check_transition(&mut self, event: &Value, step: Step) -> TestCaseResult {
        let from = event["from_state"].as_str().unwrap();
        let to = event["to_state"].as_str().unwrap();
        let trigger = event["trigger"].as_str().unwrap();
        let transition = format!("{from} {to} {trigger}");
        prop_assert_eq!(from, &self.liveness);
        prop_assert!(ALLOWED_TRANSITIONS.contains(&transition.as_str()), "{}", transition);

        if from == "disabled" || to == "retired" {
            let is_chiefs_request =
                matches!(step, Step::Enable { caller: "chief" } | Step::Retire { caller: "chief", .. });
            prop_assert!(is_chiefs_request);
            prop_assert_eq!(&event["reviewer"], "chief");
        }
        if trigger == "recovery" {
            prop_assert!(self.accepted_at.len() >= 3);
            prop_assert!((self.service.now() - self.accepted_at[0]).num_days() >= 14);
        }

        self.accepted_at.clear();
        self.liveness = to.to_owned();
        self.transitions.insert(transition);
        Ok(())
    }

    fn check_name_is_refused_only_if_retired(&mut self) -> TestCaseResult {
        let outcome = self.service.call_outcome("chief", "add", json!({ "name": "ana" }));
        prop_assert_eq!(outcome == "agent_disabled", self.liveness == "retired");
        Ok(())
    }
}

#[test]
fn any_history_makes_only_the_specified_transitions() {
    let config = Config { cases: 120, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let reached = RefCell::new(BTreeSet::new());

    let check_history = |steps: Vec<Step>| {
        let mut history = History::new();
        for step in steps {
            history.take_step(step);
            history.check_after(step)?;
        }
        history.check_name_is_refused_only_if_retired()?;
        reached.borrow_mut().extend(history.transitions);
        Ok(())
    };
    runner.run(&prop::collection::vec(any_step(), 10..30), check_history).unwrap();

    assert_eq!(reached.into_inner().len(), ALLOWED_TRANSITIONS.len(), "the histories reach every transition");
}
