use crewbus_protocol::{
    ServiceName,
    liveness::{Calibration, DecisionCounts},
    service_message::{AgentChange, ServiceMessage},
};
use proptest::{
    prelude::*,
    test_runner::{Config, RngAlgorithm, TestRng, TestRunner},
};

use super::*;

fn decide(bus: &mut TestService<Registry>, accepted: i64, corrected: i64, errors: i64) {
    let mut added = Calibration { last_decision_at: Some(bus.now()), ..Calibration::default() };
    let counts = DecisionCounts { decisions: accepted + corrected + errors, errors, accepted, corrected };
    added.add_counts(bus.now().date_naive(), &"triage".parse().unwrap(), &counts);
    bus.deliver_message(ServiceName::Memory, ServiceMessage::CalibrationAdded { name: "ana".parse().unwrap(), added });
}

fn standing(bus: &mut TestService<Registry>, name: &str) -> String {
    let agent = bus.call("chief", "show", json!({ "name": name }))["agent"].clone();
    format!("{} {}", agent["liveness"].as_str().unwrap(), agent["autonomy"].as_str().unwrap())
}

#[test]
fn recovery_takes_three_windows_of_marks_and_restores_autonomy() {
    let mut bus = bus(json!({ "calibration_profile": { "triage": 0.8 } }));
    decide(&mut bus, 2, 2, 0);
    assert_eq!(standing(&mut bus, "ana"), "active full", "four marks are too few");
    decide(&mut bus, 1, 0, 0);
    assert_eq!(bus.call_outcome("chief", "enable", json!({ "name": "ana" })), "forbidden");
    for _ in 0..3 {
        decide(&mut bus, 50, 0, 0);
        assert_eq!(standing(&mut bus, "ana"), "degraded supervised");
        bus.suspend_ms(7 * DAY_MS);
    }
    decide(&mut bus, 9, 1, 0);
    assert_eq!(standing(&mut bus, "ana"), "active full");
    let recovery = &events(&mut bus, "agent_liveness")[1]["evidence"]["recovery"];
    assert_eq!((recovery.as_array().unwrap().len(), &recovery[0]["kinds"]["triage"]["accepted"]), (3, &json!(9)));
}

#[test]
fn silence_degrades_only_those_of_whom_work_is_expected() {
    let mut bus = bus(json!({}));
    ["ops", "idle", "running"].iter().for_each(|name| _ = bus.call("chief", "add", json!({ "name": name })));
    bus.call("chief", "enrol", json!({ "name": "claude-1" }));
    bus.call("chief", "apply", applying(&[json!({ "agent_id": "jo" }), json!({ "agent_id": "paused" })]));
    bus.announce("jo", AgentChange::AccessGranted { roles: vec![Role::Judge], agent_ids: Vec::new() });
    bus.call("chief", "pause", json!({ "name": "paused" }));
    bus.announce("running", AgentChange::RunStarted("run".parse().unwrap()));
    bus.suspend_ms(14 * DAY_MS);
    assert_eq!(events(&mut bus, "agent_liveness").len(), 0);
    bus.suspend_ms(DAY_MS);
    let ghosts = events(&mut bus, "agent_liveness");
    assert_eq!(Vec::from_iter(ghosts.iter().map(|event| &event["agent_id"])), ["ana", "idle"]);
    assert_eq!(ghosts[0]["trigger"], "ghost_detection");
}

#[derive(Clone, Debug)]
enum Step {
    Days(u64),
    Decide(i64, i64, i64),
    Ask(&'static str, &'static str, bool),
    FailOver,
}

fn step() -> impl Strategy<Value = Step> {
    let callers = prop::sample::select(vec!["chief", "chief", "ana", "ops", "bus-usage"]);
    prop_oneof![
        10 => (5..8u64).prop_map(Step::Days),
        2 => (10..32u64).prop_map(Step::Days),
        12 => Just(Step::Decide(30, 0, 0)),
        3 => (0..8i64, 0..30i64, 0..2i64).prop_map(|(good, bad, errors)| Step::Decide(good, bad, errors)),
        1 => (20..200i64).prop_map(|errors| Step::Decide(2, 0, errors)),
        4 => callers.clone().prop_map(|caller| Step::Ask(caller, "enable", false)),
        1 => (callers, any::<bool>()).prop_map(|(caller, deleted)| Step::Ask(caller, "retire", deleted)),
        2 => Just(Step::FailOver),
    ]
}

/// The specification's table, written out apart from the code's.
const TABLE: [&str; 13] = [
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

#[test]
fn any_history_keeps_the_table_and_the_invariants() {
    let rng = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut runner =
        TestRunner::new_with_rng(Config { cases: 120, failure_persistence: None, ..Config::default() }, rng);
    let rows = std::cell::RefCell::new(std::collections::BTreeSet::new());
    let check = |steps: Vec<Step>| {
        let mut bus = bus(json!({ "calibration_profile": { "triage": 0.8 }, "schedule": "0 0 * * *" }));
        let (mut state, mut good_days) = ("active".to_owned(), Vec::new());
        for step in steps {
            let before = state.clone();
            match step {
                Step::Days(days) => bus.suspend_ms(days * DAY_MS),
                Step::Decide(good, bad, errors) => {
                    good_days.extend((good > 0).then(|| bus.now()));
                    decide(&mut bus, good, bad, errors);
                }
                Step::Ask(caller, "retire", deleted) => {
                    _ = bus.call(caller, "retire", json!({ "name": "ana", "deleted": deleted }))
                }
                Step::Ask(caller, verb, _) => _ = bus.call(caller, verb, json!({ "name": "ana" })),
                Step::FailOver => bus.fail_over(),
            }
            for (_, event) in bus.take_published() {
                prop_assert!(event["kind"] != "agent_scheduled" || ["active", "degraded"].contains(&state.as_str()));
                if event["kind"] != "agent_liveness" {
                    continue;
                }
                let [from, to, trigger] =
                    ["from_state", "to_state", "trigger"].map(|field| event[field].as_str().unwrap());
                let row = format!("{from} {to} {trigger}");
                prop_assert!(from == state && TABLE.contains(&row.as_str()), "{} after {}", row, state);
                if from == "disabled" || to == "retired" {
                    prop_assert!(matches!(step, Step::Ask("chief", ..)) && event["reviewer"] == "chief");
                }
                if trigger == "recovery" {
                    prop_assert!(good_days.len() >= 3 && (bus.now() - good_days[0]).num_days() >= 14);
                }
                good_days.clear();
                state = to.to_owned();
                rows.borrow_mut().insert(row);
            }
            prop_assert!(standing(&mut bus, "ana").starts_with(&state), "each change from {} is recorded", before);
            let listed = bus.call("chief", "list", json!({}))["agents"].as_array().unwrap().len();
            prop_assert_eq!(listed == 0, state == "retired");
        }
        let again = bus.call_outcome("chief", "add", json!({ "name": "ana" }));
        prop_assert_eq!(again == "agent_disabled", state == "retired");
        Ok(())
    };
    runner.run(&prop::collection::vec(step(), 10..30), check).unwrap();
    assert_eq!(rows.into_inner().len(), TABLE.len(), "the histories reach every row");
}

#[test]
fn each_gate_records_its_reason_and_a_retired_agents_definition_is_kept() {
    let mut bus = bus(json!({ "title": "Kept" }));
    [15, 31].into_iter().for_each(|days| bus.suspend_ms(days * DAY_MS));
    bus.call("chief", "enable", json!({ "name": "ana", "reason": "Mended" }));
    bus.call("chief", "retire", json!({ "name": "ana", "reason": "Replaced" }));
    let [_, disabled, enabled, retired] = &events(&mut bus, "agent_liveness")[..] else { panic!("four transitions") };
    assert!(disabled["disable_reason"].as_str().unwrap().contains("degraded"));
    assert_eq!([&enabled["re_enable_reason"], &retired["retire_reason"]], ["Mended", "Replaced"]);
    assert_eq!(bus.call("chief", "definition", json!({ "name": "ana" }))["definition"]["title"], "Kept");
}

#[test]
fn an_agent_whose_definition_no_longer_holds_is_not_enabled() {
    let mut bus = bus(json!({}));
    // The story begins in January 2027, and the next leap day must be within 400 days.
    bus.suspend_ms(15 * DAY_MS);
    let yearly = applying(&[json!({ "agent_id": "ana", "schedule": "0 0 29 2 *" })]);
    assert_eq!(bus.call_outcome("chief", "apply", yearly), "ok");
    [31, 400].into_iter().for_each(|days| bus.suspend_ms(days * DAY_MS));
    assert_eq!(bus.call("chief", "enable", json!({ "name": "ana" }))["error"]["field"], "schedule");
}
