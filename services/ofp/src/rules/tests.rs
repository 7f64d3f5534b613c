use crewbus_protocol::{
    Role,
    ofp::FloorEvent,
    service_message::{AgentChange, ServiceMessage},
};
use crewbus_replica::{ReplicaSettings, test_service::TestService};
use serde_json::{Value, json};

use super::FloorManager;

const MINUTE_MS: u64 = 60_000;
const DAY_MS: u64 = 24 * 60 * MINUTE_MS;

/// A service with one conversation, `c`, which `ana` has opened.
///
/// `ana`, `bo` and `cy` are agents on the bus, `far` is an external agent, and `acme` is a guest.
struct Scenario {
    bus: TestService<FloorManager>,
    /// The number of the last line that [`Self::new_lines`] has returned.
    last_read_line: u64,
}

impl Scenario {
    fn start(mut request: Value) -> Self {
        let mut bus =
            TestService::new(&[("ana", Role::Agent), ("bo", Role::Agent), ("cy", Role::Agent), ("acme", Role::Guest)]);

        bus.announce("far", AgentChange::Added);
        let far = json!({
            "name": "far",
            "address": { "url": "https://far.example" },
            "speaker_uri": "tag:far",
            "timeout_ms": 1000,
        });
        assert_eq!(bus.call_outcome("chief", "add", far), "ok");

        request["id"] = json!("c");
        assert_eq!(bus.call_outcome("ana", "start", request), "ok");
        Self { bus, last_read_line: 0 }
    }

    /// Describes the lines that have been added since the last call.
    fn new_lines(&mut self) -> String {
        let transcript = self.bus.call("chief", "show", json!({ "id": "c", "after": self.last_read_line }));
        self.last_read_line = transcript["after"].as_u64().unwrap();

        let lines: Vec<_> = transcript["lines"].as_array().unwrap().iter().map(describe_line).collect();
        lines.join("; ")
    }

    /// Runs each step, and compares the lines that it adds, or the code of its refusal.
    fn check(&mut self, steps: &[(&str, &str)]) {
        for (step, expected) in steps {
            let outcome = self.run_step(step);
            let actual = if outcome == "ok" { self.new_lines() } else { outcome };
            assert_eq!(actual, *expected, "{step}");
        }
    }

    /// A step is `CALLER EVENT_TYPE [TO] [private]`, `CALLER allow` or `CALLER refuse`.
    fn run_step(&mut self, step: &str) -> String {
        let words: Vec<_> = step.split(' ').collect();
        let caller = words[0];
        let action = words[1];
        if matches!(action, "allow" | "refuse") {
            return self.bus.call_outcome(caller, "rule", json!({ "id": "c", "allow": action == "allow" }));
        }

        let is_private = words.get(3) == Some(&"private");
        let mut request = json!({ "id": "c", "event_type": action, "private": is_private, "text": "psst" });
        if let Some(to) = words.get(2) {
            request["to"] = json!(to);
        }
        self.bus.call_outcome(caller, "act", request)
    }

    /// The next delivery that waits for `far`.
    fn next_delivery(&mut self) -> Value {
        self.bus.call("bus-ofp", "parcel", json!({ "id": "c", "name": "far" }))
    }

    /// Reports `far`'s reply to its next delivery, and describes the lines that follow.
    fn far_replies(&mut self, reply: Value) -> String {
        let delivery = self.next_delivery();
        let report = json!({ "id": "c", "name": "far", "line": delivery["line"], "reply": reply });
        assert_eq!(self.bus.call_outcome("bus-ofp", "delivered", report), "ok");
        self.new_lines()
    }

    /// The ASP events that have been sent since the last call.
    fn take_asp_events(&mut self) -> Vec<Value> {
        let mut events = Vec::new();
        for message in self.bus.take_sent_messages() {
            if let ServiceMessage::ForwardedRequest { body, .. } = message {
                events.push(body);
            }
        }
        events
    }
}

/// A line's sender, event type, disposition and recipients, such as `bo utterance passed ana cy`.
fn describe_line(line: &Value) -> String {
    let mut fields = vec![&line["from"], &line["event"]["eventType"], &line["fate"]];
    fields.extend(line["heard_by"].as_array().unwrap());

    let words: Vec<_> = fields.into_iter().filter_map(Value::as_str).collect();
    words.join(" ")
}

fn envelope(sender_uri: &str, events: Value) -> Value {
    let events: Vec<FloorEvent> = serde_json::from_value(events).unwrap();
    crate::envelope::build(json!({ "id": "c" }), &json!({ "speakerUri": sender_uri }), &events)
}

fn utterance(speaker_uri: &str, text: &str) -> Value {
    let dialog_event = json!({ "speakerUri": speaker_uri, "features": { "text": { "tokens": [{ "value": text }] } } });
    json!({ "eventType": "utterance", "parameters": { "dialogEvent": dialog_event } })
}

#[test]
fn without_a_convener_events_follow_the_routing_table() {
    let mut scenario = Scenario::start(json!({ "invite": ["bo", "cy"] }));
    assert_eq!(scenario.new_lines(), "ana invite passed bo; ana invite passed bo cy");

    scenario.check(&[
        ("bo acceptInvite", "bo acceptInvite passed ana cy"),
        ("bo utterance cy", "bo utterance passed ana cy"),
        ("bo utterance cy private", "bo utterance passed cy"),
        ("bo yieldFloor cy private", "bo yieldFloor passed ana cy"),
        ("bo utterance", "forbidden"),
        ("bo requestFloor", "bo requestFloor passed; bus-ofp grantFloor passed ana bo cy"),
        ("bo revokeFloor ana", "bo revokeFloor passed ana cy"),
        ("ana utterance", "forbidden"),
        ("cy getManifests bo", "cy getManifests passed ana bo; bus-ofp publishManifests passed ana bo cy"),
        ("cy declineInvite", "cy declineInvite passed ana bo"),
        ("cy utterance", "forbidden"),
        ("bo utterance cy private", "forbidden"),
        ("acme utterance", "not_found"),
        ("bo uninvite ana", "bo uninvite passed ana"),
        ("bo bye", "bo bye passed"),
        ("bo utterance", "already_decided"),
    ]);
}

#[test]
fn a_convener_decides_in_order_and_across_a_failover() {
    let mut scenario = Scenario::start(json!({ "invite": ["bo"], "convener": "cy" }));
    assert_eq!(scenario.new_lines(), "ana invite passed cy; ana invite delegated cy");
    scenario.check(&[("ana utterance", ""), ("ana allow", "forbidden"), ("cy utterance", "cy utterance passed ana")]);

    scenario.bus.fail_over();
    scenario.check(&[
        ("cy allow", "ana invite passed bo; ana utterance passed cy bo"),
        ("cy allow", "already_decided"),
        ("cy revokeFloor bo", "cy revokeFloor passed ana bo"),
        ("bo utterance ana private", "forbidden"),
        ("bo utterance", "bo utterance delegated cy"),
        ("cy refuse", ""),
        ("bo requestFloor", "bo requestFloor delegated cy"),
        ("cy grantFloor bo", "cy grantFloor passed ana bo"),
        ("bo requestFloor", "bo requestFloor delegated cy"),
    ]);

    scenario.bus.advance_ms(10 * MINUTE_MS + 1_000);
    assert_eq!(scenario.new_lines(), "cy revokeFloor passed ana bo");
    scenario.check(&[
        ("bo requestFloor", "bo requestFloor delegated cy"),
        ("cy bye", "cy bye passed ana bo; bo requestFloor passed; bus-ofp grantFloor passed ana bo"),
    ]);
}

#[test]
fn an_event_that_an_external_convener_returns_keeps_its_original_sender() {
    let mut scenario = Scenario::start(json!({ "invite": ["bo"], "convener": "far" }));
    scenario.new_lines();
    let acceptance = envelope("tag:far", json!([{ "eventType": "acceptInvite" }]));
    assert_eq!(scenario.far_replies(acceptance), "far acceptInvite passed ana");

    let delegated = scenario.next_delivery()["envelope"]["openFloor"].clone();
    assert_eq!(delegated["conversation"]["assignedFloorRoles"]["convener"], json!(["tag:far"]));

    let reply = envelope("tag:far", json!([delegated["events"][0], utterance("tag:far", "Welcome")]));
    assert_eq!(scenario.far_replies(reply), "ana invite passed bo; far utterance passed ana bo");
}

#[test]
fn a_reply_counts_once_and_a_forged_one_ejects_its_sender() {
    for forged in [
        envelope("urn:crewbus:ana", json!([])),
        envelope("tag:far", json!([utterance("urn:crewbus:chief", "Ship")])),
        json!(7),
    ] {
        let mut scenario = Scenario::start(json!({ "invite": ["far"] }));
        scenario.check(&[("ana utterance", "ana invite passed far; ana utterance passed far")]);

        let reply = envelope("tag:far", json!([utterance("tag:a-user", "Hello")]));
        for _ in 0..2 {
            scenario.bus.call("bus-ofp", "delivered", json!({ "id": "c", "name": "far", "line": 1, "reply": reply }));
        }
        assert_eq!(scenario.new_lines(), "far utterance passed ana");

        assert_eq!(scenario.far_replies(forged), "bus-ofp uninvite passed ana");
        assert_eq!(scenario.next_delivery()["error"]["code"], "not_found");
    }
}

#[test]
fn a_quarantined_agent_loses_the_floor_and_stops_being_the_convener() {
    let mut scenario = Scenario::start(json!({ "invite": ["bo"], "convener": "far" }));
    scenario.new_lines();

    scenario.bus.announce("far", AgentChange::GovernanceChanged("quarantined".to_owned()));
    scenario.bus.announce("far", AgentChange::Quarantined(1));
    assert_eq!(scenario.new_lines(), "bus-ofp revokeFloor passed ana far; ana invite passed bo");

    let protest = envelope("tag:far", json!([{ "eventType": "requestFloor" }, utterance("tag:far", "But")]));
    assert_eq!(scenario.far_replies(protest), "far requestFloor dropped; far utterance dropped");
    scenario.check(&[("ana grantFloor far", "forbidden"), ("ana utterance", "ana utterance passed bo")]);

    scenario.bus.announce("far", AgentChange::GovernanceChanged("normal".to_owned()));
    scenario.check(&[("ana grantFloor far", "ana grantFloor passed far bo")]);
}

#[test]
fn a_conversation_closes_at_its_cap_or_when_idle_and_can_still_be_read() {
    let mut capped = Scenario::start(json!({ "invite": ["bo"], "max_turns": 2 }));
    capped.new_lines();
    capped.check(&[
        ("ana utterance bo private", "ana utterance passed bo"),
        ("bo utterance", "bo utterance passed ana; bus-ofp uninvite passed ana; bus-ofp uninvite passed bo"),
    ]);

    capped.bus.fail_over();
    assert_eq!(capped.bus.call("bo", "show", json!({ "id": "c" }))["lines"].as_array().unwrap().len(), 4);
    assert_eq!(capped.bus.call_outcome("cy", "show", json!({ "id": "c" })), "not_found");
    assert_eq!(capped.bus.call_outcome("cy", "start", json!({ "id": "c" })), "invalid");

    let mut idle = Scenario::start(json!({}));
    idle.bus.suspend_ms(8 * DAY_MS);
    assert_eq!(idle.new_lines(), "bus-ofp uninvite passed ana");
}

#[test]
fn asp_is_told_of_floor_states_and_never_of_what_is_said() {
    let mut scenario = Scenario::start(json!({ "invite": ["bo"] }));
    scenario.new_lines();
    scenario.check(&[
        ("bo utterance", "bo utterance passed ana"),
        ("ana utterance", "ana utterance passed bo"),
        ("bo bye", "bo bye passed ana"),
    ]);

    let reports = scenario.take_asp_events();
    let changes = Value::from_iter(reports.iter().map(|event| json!([event["agentId"], event["to"]])));
    assert_eq!(changes, json!([["ana", "joined"], ["bo", "invited"], ["bo", "joined"], ["bo", "left"]]));
    assert!(reports.is_sorted_by(|one, next| one["seq"].as_u64() < next["seq"].as_u64()));
    assert!(!json!(reports).to_string().contains("psst"));
}

#[test]
fn the_reason_tells_removal_from_leaving() {
    for (caller, request, reason) in [
        ("bo", json!({ "id": "c", "event_type": "bye" }), "it chose to go"),
        ("ana", json!({ "id": "c", "event_type": "uninvite", "to": "bo" }), "it was removed"),
    ] {
        let mut scenario = Scenario::start(json!({ "invite": ["bo"] }));
        assert_eq!(scenario.bus.call_outcome(caller, "act", request), "ok");

        let reports = scenario.take_asp_events();
        assert!(reports.iter().any(|event| event["to"] == "left" && event["reason"] == reason), "{reason}");
    }
}

#[test]
fn a_queued_invitation_does_not_bring_back_a_removed_external_agent() {
    let mut scenario = Scenario::start(json!({ "invite": ["bo"], "convener": "far" }));
    scenario.new_lines();
    scenario.check(&[("ana invite far", "")]);

    assert_eq!(scenario.bus.call_outcome("chief", "remove", json!({ "name": "far" })), "ok");
    assert_eq!(scenario.bus.call("bus-ofp", "due", json!({}))["parcels"], json!([]));
}

#[test]
fn the_first_answer_of_a_new_leader_gives_the_gateways_address() {
    let settings =
        ReplicaSettings { gateway_url: Some("https://bus.example".to_owned()), ..ReplicaSettings::default() };
    let mut bus = TestService::<FloorManager>::with_settings(&[("acme", Role::Guest)], settings);
    let question = envelope("urn:crewbus:acme", json!([{ "eventType": "getManifests" }]));

    let answer = bus.call("acme", "post", json!({ "envelope": question }));

    let manifest = &answer["envelope"]["openFloor"]["events"][0]["parameters"]["servicingManifests"][0];
    assert_eq!(manifest["identification"]["serviceUrl"], "https://bus.example/ofp", "{answer}");
}
