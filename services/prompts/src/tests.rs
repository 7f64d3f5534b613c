use crewbus_protocol::{
    Role, ServiceName,
    liveness::DecisionCounts,
    prompts::{Gate, VersionRef},
    service_message::ServiceMessage,
};
use crewbus_replica::test_service::TestService;
use serde_json::{Value, json};

use crate::Library;

fn bus() -> TestService<Library> {
    TestService::new(&[("ana", Role::Agent)])
}

fn deploy(bus: &mut TestService<Library>, prompts: Value, share: Option<u8>) -> Vec<String> {
    let reply = bus.call("chief", "deploy", json!({ "prompts": prompts, "share": share }));
    let Some(versions) = reply["versions"].as_array() else {
        return vec![reply["error"]["code"].to_string().replace('"', "")];
    };
    versions
        .iter()
        .map(|one| format!("{}@{} {}", one["prompt_id"], one["version"], one["stage"]).replace('"', ""))
        .collect()
}

fn gate(bus: &mut TestService<Library>, prompt: &str, passed: bool) {
    let gate = Gate { run_id: 1, passed, summary: String::new(), file: None };
    bus.deliver_message(
        ServiceName::Eval,
        ServiceMessage::PromptGated { prompt: VersionRef::parse(prompt).unwrap(), gate },
    );
}

fn mark(bus: &mut TestService<Library>, prompt: &str, is_accepted: bool, times: usize) {
    let counts =
        DecisionCounts { accepted: is_accepted.into(), corrected: (!is_accepted).into(), ..DecisionCounts::default() };
    (0..times).for_each(|_| {
        bus.deliver_message(
            ServiceName::Memory,
            ServiceMessage::PromptServed { prompt: VersionRef::parse(prompt).unwrap(), counts },
        )
    });
}

fn served(bus: &mut TestService<Library>, id: &str) -> String {
    let reply = bus.call("ana", "serve", json!({ "prompt_id": id }));
    reply["text"].as_str().or(reply["error"]["code"].as_str()).unwrap().to_owned()
}

#[test]
fn only_a_version_that_has_passed_serves_and_one_that_does_badly_never_does_again() {
    let mut bus = bus();
    for (text, passed, expected) in
        [("one", false, "gate_failed"), ("two", true, "two"), ("three", false, "two"), ("four", true, "four")]
    {
        let staged = deploy(&mut bus, json!([{ "prompt_id": "p", "text": text }]), None);
        assert_ne!(served(&mut bus, "p"), text);
        gate(&mut bus, staged[0].trim_end_matches(" staged"), passed);
        assert_eq!(served(&mut bus, "p"), expected);
    }
    gate(&mut bus, "p@3", true);
    mark(&mut bus, "p@4", true, 200);
    mark(&mut bus, "p@4", false, 15);
    assert_eq!((served(&mut bus, "p"), bus.take_sent_messages().len()), ("four".to_owned(), 0));
    mark(&mut bus, "p@4", false, 2);
    gate(&mut bus, "p@4", true);
    assert_eq!((served(&mut bus, "p"), bus.take_sent_messages().len()), ("two".to_owned(), 1));
    assert_eq!(deploy(&mut bus, json!([{ "prompt_id": "p", "text": "five", "version": 4 }]), None), ["invalid"]);
    assert_eq!(
        bus.call_outcome("ana", "deploy", json!({ "prompts": [{ "prompt_id": "p", "text": "mine" }] })),
        "forbidden"
    );
}

#[test]
fn a_change_to_a_base_stages_all_that_is_built_on_it_and_so_does_its_rollback_reach_them() {
    let mut bus = bus();
    let built = |id: &str| json!({ "prompt_id": id, "base": "voice", "text": id });
    assert_eq!(deploy(&mut bus, json!([built("a")]), None), ["invalid"]);
    deploy(&mut bus, json!([built("a"), built("b"), { "prompt_id": "voice", "text": "Kind." }]), None);
    ["a@1", "b@1"].iter().for_each(|prompt| gate(&mut bus, prompt, true));
    assert_eq!(
        deploy(&mut bus, json!([{ "prompt_id": "voice", "text": "Brief." }]), None),
        ["voice@2 staged", "a@2 staged", "b@2 staged"]
    );
    gate(&mut bus, "a@2", true);
    gate(&mut bus, "b@2", false);
    assert_eq!(["a", "b"].map(|id| served(&mut bus, id)), ["Brief.\n\na", "Kind.\n\nb"]);
    bus.call("chief", "rollback", json!({ "prompt_id": "voice" }));
    gate(&mut bus, "b@2", true);
    assert_eq!(["a", "b"].map(|id| served(&mut bus, id)), ["Kind.\n\na", "Kind.\n\nb"]);
    assert_eq!(deploy(&mut bus, json!([{ "prompt_id": "voice", "base": "a", "text": "Round." }]), None), ["invalid"]);
}

#[test]
fn a_candidate_gets_its_share_and_is_promoted_only_on_enough_marks_that_are_no_worse() {
    let mut bus = bus();
    for (n, text) in [(1, "old"), (2, "new")] {
        deploy(&mut bus, json!([{ "prompt_id": "p", "text": text }]), Some(25));
        gate(&mut bus, &format!("p@{n}"), true);
    }
    let share = |bus: &mut TestService<Library>| (0..20).filter(|_| served(bus, "p") == "new").count();
    for (version, is_accepted, times, expected) in
        [("p@1", true, 19, 5), ("p@1", false, 1, 5), ("p@2", true, 18, 5), ("p@2", false, 2, 5), ("p@2", true, 20, 20)]
    {
        mark(&mut bus, version, is_accepted, times);
        assert_eq!(share(&mut bus), expected);
    }
}

#[test]
fn nothing_comes_to_serve_by_a_side_door() {
    let mut bus = bus();
    let own = |text: &str| json!([{ "prompt_id": "p", "base": "voice", "text": text }]);
    deploy(
        &mut bus,
        json!([{ "prompt_id": "voice", "text": "V" }, { "prompt_id": "q", "text": "Q", "eval_suite": "own.yml" }]),
        None,
    );
    gate(&mut bus, "q@1", true);
    assert_eq!(served(&mut bus, "q"), "gate_failed", "another suite has passed");
    deploy(&mut bus, own("one"), None);
    gate(&mut bus, "p@1", true);
    deploy(&mut bus, own("two"), None);
    assert_eq!(deploy(&mut bus, own("two"), Some(10)), ["p@3 staged"]);
    gate(&mut bus, "p@3", true);
    deploy(&mut bus, own("three"), None);
    gate(&mut bus, "p@4", true);
    mark(&mut bus, "p@4", false, 5);
    assert_eq!(served(&mut bus, "p"), "V\n\none", "the candidate was never live");
    assert_eq!(deploy(&mut bus, json!([{ "prompt_id": "voice", "text": "W" }]), None), ["voice@2 staged"]);
}
