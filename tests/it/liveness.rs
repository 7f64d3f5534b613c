//! How an agent's liveness changes with time and with its marks, and what the audits say.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Bus, Caller, Repo, until};

fn until_ana_is(chief: &Caller, liveness: &str) {
    until(&format!("ana is {liveness}"), || chief.ok(&["agent", "show", "ana"])["agent"]["liveness"] == liveness);
}

/// The names of the audits that pass in a report of `crewbus audit`.
fn passed_audits(report: &Value) -> Vec<&str> {
    let audits = report["audits"].as_array().unwrap();
    assert_eq!(audits.len(), 7);
    audits.iter().filter(|audit| audit["passed"] == true).map(|audit| audit["name"].as_str().unwrap()).collect()
}

#[test]
fn a_silent_agent_is_degraded_then_disabled_spends_nothing_and_comes_back_only_through_the_chief() {
    let mut bus = Bus::up();
    let chief = bus.chief();
    let operator = chief.enrol("ops", "operator");
    let ana = bus.defined("ana", "permissions: {canAssignTasks: true}");
    ana.add("Something to do", &[]);

    // After 15 silent days ana is degraded. She can still work, but cannot add tasks.
    bus.move_clock(15);
    until_ana_is(&chief, "degraded");
    assert!(ana.refusal_message(&["task", "add", "More"], "forbidden").contains("supervised"));
    ana.ok(&["lease", "acquire", "port:1", "--ttl", "1s"]);

    // A month later she is disabled, and can start nothing.
    bus.move_clock(46);
    until_ana_is(&chief, "disabled");
    let proof_of_run = bus.mark("ran");
    for command in [
        &["task", "claim"][..],
        &["lease", "acquire", "port:2"],
        &["tool", "call", "any"],
        &["decisions", "record", "triage"],
        &["run", "ana", "--", "touch", proof_of_run.to_str().unwrap()],
    ] {
        assert_eq!(ana.refused(command, "agent_disabled")["agent_id"], "ana");
    }
    chief.refused(&["task", "add", "For ana", "--to", "ana"], "agent_disabled");
    assert!(!proof_of_run.exists());
    assert_eq!(chief.ok(&["cost", "--since", "2000-01-01"])["rows"], json!([]));

    // Neither she nor an operator can enable her.
    ana.refused(&["agent", "enable", "ana"], "forbidden");
    operator.refused(&["agent", "enable", "ana"], "forbidden");

    // If she reports spending all the same, the audit fails.
    assert!(passed_audits(&chief.ok(&["audit"])).contains(&"liveness"));
    ana.refused(&["usage", "record", "--tokens-in", "5"], "agent_disabled");
    assert!(!passed_audits(&chief.ok(&["audit"])).contains(&"liveness"), "what it spends by itself is seen");

    // The Chief enables her.
    assert_eq!(chief.answer("enable")["problems"], Value::Null);
    ana.ok(&["task", "claim"]);

    // Once retired, she can do nothing and gets no new token.
    chief.ok(&["agent", "retire", "ana", "--reason", "Replaced"]);
    ana.refused(&["send", "chief", "Hello"], "agent_disabled");
    chief.refused(&["token", "issue", "ana"], "agent_disabled");
    assert_eq!(chief.ok(&["agent", "list"])["agents"].as_array().unwrap().len(), 1);

    // The ledger has each change, with its cause.
    let events = chief.events("agent_liveness");
    let changes: Vec<_> =
        events.iter().map(|event| json!([event["to_state"], event["trigger"], event["reviewer"]])).collect();
    let expected = [
        json!(["degraded", "ghost_detection", null]),
        json!(["disabled", "degraded_too_long", null]),
        json!(["active", "re_enabled", "chief"]),
        json!(["retired", "retirement", "chief"]),
    ];
    assert_eq!(changes, expected);
}

#[test]
fn verdicts_on_tasks_are_marks_that_degrade_an_agent_and_quarantine_what_it_says() {
    let bus = Bus::up();
    let chief = bus.chief();
    let ana = bus.agent("ana");

    // Ana is expected to get 80% of her tasks right, and three marks are enough to tell.
    fs::write(bus.mark("ana.yml"), "agent_id: ana\ncalibration_profile: {task: 0.8}\n").unwrap();
    chief.ok(&["agent", "apply", "ana.yml"]);
    chief.ok(&["agent", "thresholds", "min_samples=3"]);
    ana.ok(&["memory", "add", "src/db", "It has no index."]);
    let observation = || chief.ok(&["memory", "list", "src"])["observations"][0].clone();

    // She does three tasks, and only the first passes.
    for (verdict, marks_so_far, standing) in
        [("--pass", 1, "authoritative"), ("--fail", 2, "authoritative"), ("--fail", 3, "quarantined")]
    {
        let id = chief.add("Work", &[]);
        ana.ok(&["task", "claim", &id]);
        ana.ok(&["task", "submit", &id]);
        chief.ok(&["task", "verify", &id, verdict, "--evidence", "Seen"]);
        until("the mark counts", || observation()["samples"] == marks_so_far);
        assert_eq!(observation()["standing"], standing);
    }

    until_ana_is(&chief, "degraded");
    assert_eq!(chief.events("agent_liveness")[0]["trigger"], "calibration_degradation");
    let most_corrected = &chief.ok(&["decisions", "stats"])["rows"][0];
    assert_eq!(most_corrected["agent_id"], "ana");
    assert_eq!(most_corrected["kind"], "task");
    assert_eq!(most_corrected["corrected"], 2);
}

#[test]
fn an_empty_workspace_passes_no_audit_and_evidence_passes_all_that_need_no_prompt_or_eval() {
    let bus = Bus::up();
    let repo = Repo::new(&[]);
    let chief = bus.chief_in(&repo);

    let empty_report = chief.ok(&["audit"]);
    assert_eq!(empty_report["level"], 0);
    assert!(passed_audits(&empty_report).is_empty());

    // The audit names the next step, and the Chief takes it.
    let ana = bus.agent("ana");
    assert!(chief.ok(&["audit"])["next"][0].as_str().unwrap().starts_with("apply a file for ana"));
    let export = chief.ok(&["agent", "export", "ana"]);
    let definition = repo.write("ana.yml", export["yaml"].as_str().unwrap());
    chief.ok(&["agent", "apply", definition.to_str().unwrap()]);

    // A lease and a marked decision are the evidence for the other audits.
    ana.ok(&["lease", "acquire", "port:1"]);
    ana.ok(&["decisions", "record", "triage", "--tokens-in", "10", "--usd", "0.01"]);
    chief.ok(&["decisions", "mark", "d-1", "accepted"]);
    until("the audits pass", || {
        passed_audits(&chief.ok(&["audit"])) == ["definitions", "coordination", "observability", "liveness"]
    });
    assert_eq!(chief.ok(&["audit"])["level"], 1);

    // The audit has written the conformance profile.
    let profile_text = fs::read_to_string(repo.path().join(".crewbus/conformance.yml")).unwrap();
    let profile: Value = serde_saphyr::from_str(&profile_text).unwrap();
    assert_eq!(profile["agents"][0]["definition_path"], "ana.yml");
    assert_eq!(profile["liveness"]["ghost_activity_days"], 14);
}
