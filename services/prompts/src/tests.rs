use crewbus_protocol::{
    Role, ServiceName,
    liveness::DecisionCounts,
    prompts::{Gate, VersionRef},
    service_message::ServiceMessage,
};
use crewbus_replica::test_service::TestService;
use serde_json::{Value, json};

use crate::Library;

const ACCEPTED: DecisionCounts = DecisionCounts { decisions: 0, errors: 0, accepted: 1, corrected: 0 };
const CORRECTED: DecisionCounts = DecisionCounts { decisions: 0, errors: 0, accepted: 0, corrected: 1 };

type Bus = TestService<Library>;

fn bus() -> Bus {
    TestService::new(&[("ana", Role::Agent)])
}

fn error_code(reply: &Value) -> String {
    reply["error"]["code"].as_str().unwrap().to_owned()
}

fn deploy(bus: &mut Bus, files: Value) -> Vec<String> {
    deploy_with_share(bus, files, None)
}

/// Returns each version in the reply as `id@version stage`, or else the refusal's code.
fn deploy_with_share(bus: &mut Bus, files: Value, share: Option<u8>) -> Vec<String> {
    let reply = bus.call("chief", "deploy", json!({ "prompts": files, "share": share }));
    let Some(versions) = reply["versions"].as_array() else { return vec![error_code(&reply)] };

    let mut described = Vec::new();
    for version in versions {
        let prompt_id = version["prompt_id"].as_str().unwrap();
        let stage = version["stage"].as_str().unwrap();
        described.push(format!("{prompt_id}@{} {stage}", version["version"]));
    }
    described
}

/// Delivers the result of a run of evals that names no suite file.
fn finish_evals(bus: &mut Bus, version: &str, passed: bool) {
    let prompt = VersionRef::parse(version).unwrap();
    let gate = Gate { run_id: 1, passed, summary: String::new(), file: None };
    bus.deliver_message(ServiceName::Eval, ServiceMessage::PromptGated { prompt, gate });
}

fn pass_evals(bus: &mut Bus, version: &str) {
    finish_evals(bus, version, true);
}

fn fail_evals(bus: &mut Bus, version: &str) {
    finish_evals(bus, version, false);
}

fn add_marks(bus: &mut Bus, version: &str, mark: DecisionCounts, times: usize) {
    for _ in 0..times {
        let prompt = VersionRef::parse(version).unwrap();
        bus.deliver_message(ServiceName::Memory, ServiceMessage::PromptServed { prompt, counts: mark });
    }
}

/// Returns the text that one call gets, or else the refusal's code.
fn serve(bus: &mut Bus, prompt_id: &str) -> String {
    let reply = bus.call("ana", "serve", json!({ "prompt_id": prompt_id }));
    match reply["text"].as_str() {
        Some(text) => text.to_owned(),
        None => error_code(&reply),
    }
}

#[test]
fn only_a_version_that_has_passed_serves_and_one_that_does_badly_never_does_again() {
    let mut bus = bus();
    for (text, passed, expected) in
        [("one", false, "gate_failed"), ("two", true, "two"), ("three", false, "two"), ("four", true, "four")]
    {
        let staged = deploy(&mut bus, json!([{ "prompt_id": "p", "text": text }]));
        assert_ne!(serve(&mut bus, "p"), text);
        finish_evals(&mut bus, staged[0].trim_end_matches(" staged"), passed);
        assert_eq!(serve(&mut bus, "p"), expected);
    }

    // An older version that passes late changes nothing. Nor do 15 corrections in 50, which is just on the threshold.
    pass_evals(&mut bus, "p@3");
    add_marks(&mut bus, "p@4", ACCEPTED, 200);
    add_marks(&mut bus, "p@4", CORRECTED, 15);
    assert_eq!(serve(&mut bus, "p"), "four");
    assert!(bus.take_sent_messages().is_empty());

    // More corrections roll it back and raise one alarm. Passing its evals again does not bring it back.
    add_marks(&mut bus, "p@4", CORRECTED, 2);
    pass_evals(&mut bus, "p@4");
    assert_eq!(serve(&mut bus, "p"), "two");
    let verbs: Vec<_> = bus.take_sent_messages().iter().map(|message| json!(message)["ask"]["verb"].clone()).collect();
    assert_eq!(verbs, ["prompt_rolled_back", "raise"]);

    let reused_number = json!([{ "prompt_id": "p", "text": "five", "version": 4 }]);
    assert_eq!(deploy(&mut bus, reused_number), ["invalid"]);
    let agents_deploy = json!({ "prompts": [{ "prompt_id": "p", "text": "mine" }] });
    assert_eq!(bus.call_outcome("ana", "deploy", agents_deploy), "forbidden");
}

#[test]
fn a_change_to_a_base_and_its_rollback_both_reach_all_that_is_built_on_it() {
    let mut bus = bus();
    let built_on_voice = |id: &str| json!({ "prompt_id": id, "base": "voice", "text": id });
    assert_eq!(deploy(&mut bus, json!([built_on_voice("a")])), ["invalid"]);

    deploy(&mut bus, json!([built_on_voice("a"), built_on_voice("b"), { "prompt_id": "voice", "text": "Kind." }]));
    pass_evals(&mut bus, "a@1");
    pass_evals(&mut bus, "b@1");

    let staged = deploy(&mut bus, json!([{ "prompt_id": "voice", "text": "Brief." }]));
    assert_eq!(staged, ["voice@2 staged", "a@2 staged", "b@2 staged"]);
    pass_evals(&mut bus, "a@2");
    fail_evals(&mut bus, "b@2");
    assert_eq!(serve(&mut bus, "a"), "Brief.\n\na");
    assert_eq!(serve(&mut bus, "b"), "Kind.\n\nb");

    bus.call("chief", "rollback", json!({ "prompt_id": "voice" }));
    pass_evals(&mut bus, "b@2");
    assert_eq!(serve(&mut bus, "a"), "Kind.\n\na");
    assert_eq!(serve(&mut bus, "b"), "Kind.\n\nb");

    let cycle = json!([{ "prompt_id": "voice", "base": "a", "text": "Round." }]);
    assert_eq!(deploy(&mut bus, cycle), ["invalid"]);
}

#[test]
fn a_candidate_gets_its_share_and_is_promoted_only_on_enough_marks_that_are_no_worse() {
    let mut bus = bus();
    for (version, text) in [("p@1", "old"), ("p@2", "new")] {
        deploy_with_share(&mut bus, json!([{ "prompt_id": "p", "text": text }]), Some(25));
        pass_evals(&mut bus, version);
    }

    // The last column is how many of the next 20 calls get the new version.
    for (version, mark, times, expected_calls) in [
        ("p@1", ACCEPTED, 19, 5),
        ("p@1", CORRECTED, 1, 5),
        ("p@2", ACCEPTED, 18, 5),
        ("p@2", CORRECTED, 2, 5),
        ("p@2", ACCEPTED, 20, 20),
    ] {
        add_marks(&mut bus, version, mark, times);
        let texts: Vec<_> = (0..20).map(|_| serve(&mut bus, "p")).collect();
        assert_eq!(texts.iter().filter(|text| *text == "new").count(), expected_calls);
    }
}

#[test]
fn another_suite_a_rollback_or_a_new_base_cannot_put_an_unproven_version_into_use() {
    let mut bus = bus();
    let p_with_text = |text: &str| json!([{ "prompt_id": "p", "base": "voice", "text": text }]);
    let voice = json!({ "prompt_id": "voice", "text": "V" });
    deploy(&mut bus, json!([voice, { "prompt_id": "q", "text": "Q", "eval_suite": "own.yml" }]));
    pass_evals(&mut bus, "q@1");
    assert_eq!(serve(&mut bus, "q"), "gate_failed", "another suite has passed");

    deploy(&mut bus, p_with_text("one"));
    pass_evals(&mut bus, "p@1");

    // Deploying a staged text again with a share makes a new version, which becomes the candidate.
    deploy(&mut bus, p_with_text("two"));
    assert_eq!(deploy_with_share(&mut bus, p_with_text("two"), Some(10)), ["p@3 staged"]);
    pass_evals(&mut bus, "p@3");

    deploy(&mut bus, p_with_text("three"));
    pass_evals(&mut bus, "p@4");
    add_marks(&mut bus, "p@4", CORRECTED, 5);
    assert_eq!(serve(&mut bus, "p"), "V\n\none", "the candidate was never live");

    // The text that was rolled back is not staged again on the new base.
    assert_eq!(deploy(&mut bus, json!([{ "prompt_id": "voice", "text": "W" }])), ["voice@2 staged"]);
}

fn add_task_marks(bus: &mut Bus, version: &str, mark: DecisionCounts, times: usize) {
    for _ in 0..times {
        let prompt = VersionRef::parse(version).unwrap();
        bus.deliver_message(ServiceName::Delegation, ServiceMessage::PromptUsedOnTask { prompt, counts: mark });
    }
}

#[test]
fn rejected_tasks_roll_back_a_version_only_if_another_can_take_its_place() {
    let bus = &mut bus();
    for (version, text) in [("p@1", "one"), ("p@2", "two")] {
        deploy(bus, json!([{ "prompt_id": "p", "text": text }]));
        pass_evals(bus, version);
    }
    add_task_marks(bus, "p@2", CORRECTED, 5);
    assert_eq!(serve(bus, "p"), "one");

    bus.take_sent_messages();
    add_task_marks(bus, "p@1", CORRECTED, 8);
    assert_eq!(serve(bus, "p"), "one");
    let alarms = json!(bus.take_sent_messages()).to_string();
    assert_eq!(alarms.matches("p@1 is doing badly on tasks").count(), 1, "{alarms}");
}

#[test]
fn only_the_chief_reports_a_replay_and_only_for_the_versions_own_gate() {
    let bus = &mut bus();
    deploy(bus, json!([{ "prompt_id": "p", "text": "one", "eval_suite": "replay.yml" }]));
    let report =
        |file| json!({ "prompt": { "prompt_id": "p", "version": 1 }, "file": file, "passed": true, "summary": "" });
    assert_eq!(bus.call_outcome("ana", "replayed", report("replay.yml")), "forbidden");
    assert_eq!(bus.call_outcome("chief", "replayed", report("easier.yml")), "invalid");
    assert_eq!(serve(bus, "p"), "gate_failed");
    assert_eq!(bus.call_outcome("chief", "replayed", report("replay.yml")), "ok");
    assert_eq!(serve(bus, "p"), "one");
}
