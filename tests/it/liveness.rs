//! Liveness under a moved clock, trust, and the audits.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Bus, Caller, Repo, until};

fn until_liveness(chief: &Caller, state: &str) {
    until(&format!("ana is {state}"), || chief.ok(&["agent", "show", "ana"])["agent"]["liveness"] == state);
}

fn passed(report: &Value) -> Vec<&str> {
    let audits = report["audits"].as_array().unwrap();
    assert_eq!(audits.len(), 7);
    audits.iter().filter(|audit| audit["passed"] == true).map(|audit| audit["name"].as_str().unwrap()).collect()
}

#[test]
fn a_silent_agent_is_degraded_then_disabled_spends_nothing_and_comes_back_only_through_the_chief() {
    let mut bus = Bus::up();
    let (chief, ops) = (bus.chief(), bus.chief().enrol("ops", "operator"));
    let ana = bus.defined("ana", "permissions: {canAssignTasks: true}");
    ana.add("Something to do", &[]);

    bus.move_clock(15);
    until_liveness(&chief, "degraded");
    assert!(ana.refused(&["task", "add", "More"], "forbidden")["message"].as_str().unwrap().contains("supervised"));
    ana.ok(&["lease", "acquire", "port:1", "--ttl", "1s"]);

    bus.move_clock(46);
    until_liveness(&chief, "disabled");
    let marker = bus.mark("ran");
    for command in [
        &["task", "claim"][..],
        &["lease", "acquire", "port:2"],
        &["tool", "call", "any"],
        &["decisions", "record", "triage"],
        &["run", "ana", "--", "touch", marker.to_str().unwrap()],
    ] {
        assert_eq!(ana.refused(command, "agent_disabled")["agent_id"], "ana");
    }
    chief.refused(&["task", "add", "For ana", "--to", "ana"], "agent_disabled");
    assert!(!marker.exists() && chief.ok(&["cost", "--since", "2000-01-01"])["rows"] == json!([]));
    for caller in [&ana, &ops] {
        caller.refused(&["agent", "enable", "ana"], "forbidden");
    }

    assert!(passed(&chief.ok(&["audit"])).contains(&"liveness"));
    ana.refused(&["usage", "record", "--tokens-in", "5"], "agent_disabled");
    assert!(!passed(&chief.ok(&["audit"])).contains(&"liveness"), "what it spends by itself is seen");
    assert_eq!(chief.answer("enable")["problems"], Value::Null);
    ana.ok(&["task", "claim"]);
    chief.ok(&["agent", "retire", "ana", "--reason", "Replaced"]);
    ana.refused(&["send", "chief", "Hello"], "agent_disabled");
    chief.refused(&["token", "issue", "ana"], "agent_disabled");
    assert_eq!(chief.ok(&["agent", "list"])["agents"].as_array().unwrap().len(), 1);
    let steps: Vec<_> = chief
        .events("agent_liveness")
        .iter()
        .map(|step| json!([step["to_state"], step["trigger"], step["reviewer"]]))
        .collect();
    assert_eq!(
        json!(steps),
        json!([
            ["degraded", "ghost_detection", null],
            ["disabled", "degraded_too_long", null],
            ["active", "re_enabled", "chief"],
            ["retired", "retirement", "chief"],
        ])
    );
}

#[test]
fn verdicts_on_tasks_are_marks_that_degrade_an_agent_and_quarantine_what_it_says() {
    let bus = Bus::up();
    fs::write(bus.mark("ana.yml"), "agent_id: ana\ncalibration_profile: {task: 0.8}\n").unwrap();
    let (chief, ana) = (bus.chief(), bus.agent("ana"));
    chief.ok(&["agent", "apply", "ana.yml"]);
    chief.ok(&["agent", "thresholds", "min_samples=3"]);
    ana.ok(&["memory", "add", "src/db", "It has no index."]);
    let attempt = |verdict: &str, samples: u64| {
        let id = chief.add("Work", &[]);
        ana.ok(&["task", "claim", &id]);
        ana.ok(&["task", "submit", &id]);
        chief.ok(&["task", "verify", &id, verdict, "--evidence", "Seen"]);
        let seen = || chief.ok(&["memory", "list", "src"])["observations"][0].clone();
        until("the mark counts", || seen()["samples"] == samples);
        seen()["standing"].clone()
    };
    assert_eq!(
        [attempt("--pass", 1), attempt("--fail", 2), attempt("--fail", 3)],
        ["authoritative", "authoritative", "quarantined"]
    );
    until_liveness(&chief, "degraded");
    assert_eq!(chief.events("agent_liveness")[0]["trigger"], "calibration_degradation");
    let most_corrected = &chief.ok(&["decisions", "stats"])["rows"][0];
    assert_eq!(
        json!([most_corrected["agent_id"], most_corrected["kind"], most_corrected["corrected"]]),
        json!(["ana", "task", 2])
    );
}

#[test]
fn an_empty_workspace_passes_no_audit_and_evidence_passes_all_that_need_no_prompt_or_eval() {
    let (bus, repo) = (Bus::up(), Repo::new(&[]));
    let chief = bus.chief_in(&repo);
    let report = chief.ok(&["audit"]);
    assert_eq!((&report["level"], passed(&report)), (&json!(0), Vec::new()));
    let ana = bus.agent("ana");
    assert!(chief.ok(&["audit"])["next"][0].as_str().unwrap().starts_with("apply a file for ana"));
    let file = repo.write("ana.yml", chief.ok(&["agent", "export", "ana"])["yaml"].as_str().unwrap());
    chief.ok(&["agent", "apply", file.to_str().unwrap()]);
    ana.ok(&["lease", "acquire", "port:1"]);
    ana.ok(&["decisions", "record", "triage", "--tokens-in", "10", "--usd", "0.01"]);
    chief.ok(&["decisions", "mark", "d-1", "accepted"]);
    until("the audits pass", || {
        passed(&chief.ok(&["audit"])) == ["definitions", "coordination", "observability", "liveness"]
    });
    assert_eq!(chief.ok(&["audit"])["level"], 1);
    let profile: Value =
        serde_saphyr::from_str(&fs::read_to_string(repo.path().join(".crewbus/conformance.yml")).unwrap()).unwrap();
    assert_eq!(
        json!([profile["agents"][0]["definition_path"], profile["liveness"]["ghost_activity_days"]]),
        json!(["ana.yml", 14])
    );
}
