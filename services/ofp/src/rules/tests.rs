use crewbus_protocol::{
    Role,
    service_message::{AgentChange, ServiceMessage},
};
use crewbus_replica::{ReplicaSettings, test_service::TestService};
use serde_json::{Value, json};

use super::Hall;

struct Talk {
    bus: TestService<Hall>,
    seen: Value,
}

/// ana, bo and cy are on the bus, `far` is outside, and `acme` is a guest.
fn talk(start: Value) -> Talk {
    let mut bus =
        TestService::new(&[("ana", Role::Agent), ("bo", Role::Agent), ("cy", Role::Agent), ("acme", Role::Guest)]);
    bus.announce("far", AgentChange::Added);
    let far = json!({ "name": "far", "address": { "url": "https://far.example" }, "speaker_uri": "tag:far", "timeout_ms": 1000 });
    assert_eq!(bus.call_outcome("chief", "add", far), "ok");
    let mut talk = Talk { bus, seen: json!(0) };
    let mut start = start;
    start["id"] = json!("c");
    assert_eq!(talk.bus.call_outcome("ana", "start", start), "ok");
    talk
}

fn envelope(sender: &str, events: Value) -> Value {
    crate::envelope::write(
        json!({ "id": "c" }),
        &json!({ "speakerUri": sender }),
        &serde_json::from_value::<Vec<_>>(events).unwrap(),
    )
}

fn utterance(speaker: &str, text: &str) -> Value {
    let said = json!({ "speakerUri": speaker, "features": { "text": { "tokens": [{ "value": text }] } } });
    json!({ "eventType": "utterance", "parameters": { "dialogEvent": said } })
}

impl Talk {
    /// The lines since the last look, each as its sender, its type, its fate and who heard it.
    fn lines(&mut self) -> String {
        let shown = self.bus.call("chief", "show", json!({ "id": "c", "after": self.seen }));
        self.seen = shown["after"].clone();
        let told = |line: &Value| {
            let words = [&line["from"], &line["event"]["eventType"], &line["fate"]].into_iter();
            Vec::from_iter(words.chain(line["heard_by"].as_array().unwrap()).filter_map(Value::as_str)).join(" ")
        };
        Vec::from_iter(shown["lines"].as_array().unwrap().iter().map(told)).join("; ")
    }

    /// Each step is `who eventType [to] [private]` or `who allow|refuse`, with the lines or the refusal that it gives.
    fn check(&mut self, steps: &[(&str, &str)]) {
        for (step, expected) in steps {
            let words: Vec<_> = step.split(' ').collect();
            let outcome = match words[1] {
                verdict @ ("allow" | "refuse") => {
                    self.bus.call_outcome(words[0], "rule", json!({ "id": "c", "allow": verdict == "allow" }))
                }
                kind => {
                    let mut act = json!({ "id": "c", "event_type": kind, "private": words.len() > 3, "text": "psst" });
                    words.get(2).into_iter().for_each(|to| act["to"] = json!(to));
                    self.bus.call_outcome(words[0], "act", act)
                }
            };
            assert_eq!(if outcome == "ok" { self.lines() } else { outcome }, *expected, "{step}");
        }
    }

    fn parcel(&mut self) -> Value {
        self.bus.call("bus-ofp", "parcel", json!({ "id": "c", "name": "far" }))
    }

    fn far_answers(&mut self, reply: Value) -> String {
        let line = self.parcel()["line"].clone();
        assert_eq!(
            self.bus.call_outcome(
                "bus-ofp",
                "delivered",
                json!({ "id": "c", "name": "far", "line": line, "reply": reply })
            ),
            "ok"
        );
        self.lines()
    }
}

#[test]
fn without_a_convener_the_floor_follows_the_table() {
    let mut talk = talk(json!({ "invite": ["bo", "cy"] }));
    assert_eq!(talk.lines(), "ana invite passed bo; ana invite passed bo cy");
    talk.check(&[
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
fn a_convener_rules_in_order_and_across_a_failover() {
    let mut talk = talk(json!({ "invite": ["bo"], "convener": "cy" }));
    assert_eq!(talk.lines(), "ana invite passed cy; ana invite delegated cy");
    talk.check(&[("ana utterance", ""), ("ana allow", "forbidden"), ("cy utterance", "cy utterance passed ana")]);
    talk.bus.fail_over();
    talk.check(&[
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
    talk.bus.advance_ms(601_000);
    assert_eq!(talk.lines(), "cy revokeFloor passed ana bo");
    talk.check(&[
        ("bo requestFloor", "bo requestFloor delegated cy"),
        ("cy bye", "cy bye passed ana bo; bo requestFloor passed; bus-ofp grantFloor passed ana bo"),
    ]);
}

#[test]
fn an_outside_convener_returns_an_event_under_its_first_senders_name() {
    let mut talk = talk(json!({ "invite": ["bo"], "convener": "far" }));
    talk.lines();
    assert_eq!(
        talk.far_answers(envelope("tag:far", json!([{ "eventType": "acceptInvite" }]))),
        "far acceptInvite passed ana"
    );
    let asked = talk.parcel()["envelope"]["openFloor"].clone();
    assert_eq!(asked["conversation"]["assignedFloorRoles"]["convener"], json!(["tag:far"]));
    let reply = envelope("tag:far", json!([asked["events"][0], utterance("tag:far", "Welcome")]));
    assert_eq!(talk.far_answers(reply), "ana invite passed bo; far utterance passed ana bo");
}

#[test]
fn a_line_is_answered_once_and_an_impostor_is_dismissed() {
    for forged in [
        envelope("urn:crewbus:ana", json!([])),
        envelope("tag:far", json!([utterance("urn:crewbus:chief", "Ship")])),
        json!(7),
    ] {
        let mut talk = talk(json!({ "invite": ["far"] }));
        talk.check(&[("ana utterance", "ana invite passed far; ana utterance passed far")]);
        let reply = envelope("tag:far", json!([utterance("tag:a-user", "Hello")]));
        for _ in 0..2 {
            talk.bus.call("bus-ofp", "delivered", json!({ "id": "c", "name": "far", "line": 1, "reply": reply }));
        }
        assert_eq!(talk.lines(), "far utterance passed ana");
        assert_eq!(talk.far_answers(forged), "bus-ofp uninvite passed ana");
        assert_eq!(talk.parcel()["error"]["code"], "not_found");
    }
}

#[test]
fn a_quarantine_takes_the_floor_and_the_chair_until_it_ends() {
    let mut talk = talk(json!({ "invite": ["bo"], "convener": "far" }));
    talk.lines();
    talk.bus.announce("far", AgentChange::GovernanceChanged("quarantined".to_owned()));
    talk.bus.announce("far", AgentChange::Quarantined(1));
    assert_eq!(talk.lines(), "bus-ofp revokeFloor passed ana far; ana invite passed bo");
    let pleading = envelope("tag:far", json!([{ "eventType": "requestFloor" }, utterance("tag:far", "But")]));
    assert_eq!(talk.far_answers(pleading), "far requestFloor dropped; far utterance dropped");
    talk.check(&[("ana grantFloor far", "forbidden"), ("ana utterance", "ana utterance passed bo")]);
    talk.bus.announce("far", AgentChange::GovernanceChanged("normal".to_owned()));
    talk.check(&[("ana grantFloor far", "ana grantFloor passed far bo")]);
}

#[test]
fn it_closes_at_its_cap_or_when_idle_and_can_still_be_read() {
    let mut capped = talk(json!({ "invite": ["bo"], "max_turns": 2 }));
    capped.lines();
    capped.check(&[
        ("ana utterance bo private", "ana utterance passed bo"),
        ("bo utterance", "bo utterance passed ana; bus-ofp uninvite passed ana; bus-ofp uninvite passed bo"),
    ]);
    capped.bus.fail_over();
    assert_eq!(capped.bus.call("bo", "show", json!({ "id": "c" }))["lines"].as_array().unwrap().len(), 4);
    assert_eq!(capped.bus.call_outcome("cy", "show", json!({ "id": "c" })), "not_found");
    assert_eq!(capped.bus.call_outcome("cy", "start", json!({ "id": "c" })), "invalid");
    let mut idle = talk(json!({}));
    idle.bus.suspend_ms(8 * 24 * 3_600_000);
    assert_eq!(idle.lines(), "bus-ofp uninvite passed ana");
}

#[test]
fn asp_hears_of_seats_and_never_of_words() {
    let mut talk = talk(json!({ "invite": ["bo"] }));
    talk.lines();
    talk.check(&[
        ("bo utterance", "bo utterance passed ana"),
        ("ana utterance", "ana utterance passed bo"),
        ("bo bye", "bo bye passed ana"),
    ]);
    let reports =
        talk.bus.take_sent_messages().into_iter().filter_map(|tell| {
            if let ServiceMessage::ForwardedRequest { body, .. } = tell { Some(body) } else { None }
        });
    let reports: Vec<_> = reports.collect();
    let changes = Value::from_iter(reports.iter().map(|event| json!([event["agentId"], event["to"]])));
    assert_eq!(changes, json!([["ana", "joined"], ["bo", "invited"], ["bo", "joined"], ["bo", "left"]]));
    assert!(reports.is_sorted_by(|one, next| one["seq"].as_u64() < next["seq"].as_u64()));
    assert!(!json!(reports).to_string().contains("psst"));
}

#[test]
fn the_reason_tells_removal_from_leaving() {
    for (who, act, reason) in [
        ("bo", json!({ "id": "c", "event_type": "bye" }), "it chose to go"),
        ("ana", json!({ "id": "c", "event_type": "uninvite", "to": "bo" }), "it was removed"),
    ] {
        let mut bus = talk(json!({ "invite": ["bo"] })).bus;
        assert_eq!(bus.call_outcome(who, "act", act), "ok");
        let has_it = |tell: &ServiceMessage| matches!(tell, ServiceMessage::ForwardedRequest { body, .. } if body["to"] == "left" && body["reason"] == reason);
        assert!(bus.take_sent_messages().iter().any(has_it), "{reason}");
    }
}

#[test]
fn a_removed_outsider_is_not_seated_again_by_an_invitation_that_was_waiting() {
    let mut talk = talk(json!({ "invite": ["bo"], "convener": "far" }));
    talk.lines();
    talk.check(&[("ana invite far", "")]);
    assert_eq!(talk.bus.call_outcome("chief", "remove", json!({ "name": "far" })), "ok");
    assert_eq!(talk.bus.call("bus-ofp", "due", json!({}))["parcels"], json!([]));
}

#[test]
fn the_first_answer_of_a_new_leader_gives_the_gateways_address() {
    let settings =
        ReplicaSettings { gateway_url: Some("https://bus.example".to_owned()), ..ReplicaSettings::default() };
    let mut bus = TestService::<Hall>::with_settings(&[("acme", Role::Guest)], settings);
    let question = envelope("urn:crewbus:acme", json!([{ "eventType": "getManifests" }]));

    let answer = bus.call("acme", "post", json!({ "envelope": question }));

    let manifest = &answer["envelope"]["openFloor"]["events"][0]["parameters"]["servicingManifests"][0];
    assert_eq!(manifest["identification"]["serviceUrl"], "https://bus.example/ofp", "{answer}");
}
