//! Examples of how an agent's liveness changes. `histories` tries random sequences.

use crewbus_protocol::{Role, service_message::AgentChange};
use crewbus_replica::test_service::TestService;
use serde_json::json;

use super::{DAY_MS, Decisions, apply_request, report_decisions, service_with_definition, show_agent, take_events};
use crate::Registry;

fn liveness_and_autonomy(service: &mut TestService<Registry>) -> String {
    let agent = show_agent(service, "ana");
    format!("{} {}", agent["liveness"].as_str().unwrap(), agent["autonomy"].as_str().unwrap())
}

#[test]
fn recovery_takes_three_windows_of_marks_and_restores_autonomy() {
    let service = &mut service_with_definition(json!({ "calibration_profile": { "triage": 0.8 } }));
    report_decisions(service, Decisions { accepted: 2, corrected: 2, errors: 0 });
    assert_eq!(liveness_and_autonomy(service), "active full", "four marks are too few");

    report_decisions(service, Decisions { accepted: 1, corrected: 0, errors: 0 });
    assert_eq!(service.call_outcome("chief", "enable", json!({ "name": "ana" })), "forbidden");

    // The marks of the day on which it was degraded do not count.
    for _ in 0..3 {
        report_decisions(service, Decisions { accepted: 50, corrected: 0, errors: 0 });
        assert_eq!(liveness_and_autonomy(service), "degraded supervised");
        service.suspend_ms(7 * DAY_MS);
    }
    report_decisions(service, Decisions { accepted: 9, corrected: 1, errors: 0 });
    assert_eq!(liveness_and_autonomy(service), "active full");

    let windows = &take_events(service, "agent_liveness")[1]["evidence"]["recovery"];
    assert_eq!(windows.as_array().unwrap().len(), 3);
    assert_eq!(windows[0]["kinds"]["triage"]["accepted"], 9);
}

#[test]
fn inactivity_degrades_only_agents_that_are_expected_to_work() {
    let service = &mut service_with_definition(json!({}));
    for name in ["ops", "idle", "running"] {
        service.call("chief", "add", json!({ "name": name }));
    }
    service.call("chief", "enrol", json!({ "name": "claude-1" }));
    service.call("chief", "apply", apply_request([&json!({ "agent_id": "jo" }), &json!({ "agent_id": "paused" })]));
    service.announce("jo", AgentChange::AccessGranted { roles: vec![Role::Judge], agent_ids: Vec::new() });
    service.call("chief", "pause", json!({ "name": "paused" }));
    service.announce("running", AgentChange::RunStarted("run".parse().unwrap()));

    service.suspend_ms(14 * DAY_MS);
    assert_eq!(take_events(service, "agent_liveness").len(), 0);

    service.suspend_ms(DAY_MS);
    let transitions = take_events(service, "agent_liveness");
    let degraded: Vec<_> = transitions.iter().map(|event| &event["agent_id"]).collect();
    assert_eq!(degraded, ["ana", "idle"]);
    assert_eq!(transitions[0]["trigger"], "ghost_detection");
}

#[test]
fn each_transition_records_its_reason_and_a_retired_agents_definition_is_kept() {
    let service = &mut service_with_definition(json!({ "title": "Kept" }));
    service.suspend_ms(15 * DAY_MS);
    service.suspend_ms(31 * DAY_MS);
    service.call("chief", "enable", json!({ "name": "ana", "reason": "Fixed" }));
    service.call("chief", "retire", json!({ "name": "ana", "reason": "Replaced" }));

    let [_degraded, disabled, enabled, retired] = &take_events(service, "agent_liveness")[..] else {
        panic!("there are four transitions")
    };
    assert!(disabled["disable_reason"].as_str().unwrap().contains("degraded"));
    assert_eq!(enabled["re_enable_reason"], "Fixed");
    assert_eq!(retired["retire_reason"], "Replaced");
    assert_eq!(service.call("chief", "definition", json!({ "name": "ana" }))["definition"]["title"], "Kept");
}

#[test]
fn an_agent_whose_definition_is_no_longer_valid_is_not_enabled() {
    let service = &mut service_with_definition(json!({}));
    // The clock starts in January 2027, and a schedule is valid only if it fires within 400 days.
    service.suspend_ms(15 * DAY_MS);
    let on_leap_days = json!({ "agent_id": "ana", "schedule": "0 0 29 2 *" });
    assert_eq!(service.call_outcome("chief", "apply", apply_request([&on_leap_days])), "ok");

    service.suspend_ms(31 * DAY_MS);
    service.suspend_ms(400 * DAY_MS);
    assert_eq!(service.call("chief", "enable", json!({ "name": "ana" }))["error"]["field"], "schedule");
}
