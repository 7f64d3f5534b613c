use crewbus_protocol::{
    Code, Refusal, Timestamp,
    ofp::{FloorEvent, FloorEventType},
};
use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::{MAX_EVENTS, build, event::MAX_EVENT_BYTES, parse};

/// The keys that the parser looks for, which random JSON uses so that it gets past the top level.
const KNOWN_KEYS: &str = "to private speakerUri reason parameters dialogEvent dialogHistory features text tokens value \
                          valueUrl span startTime startOffset links alternates servicingManifests identification \
                          capabilities supportedLayers input openFloorRoles score";

/// Parses an envelope that has these events.
fn parse_events(events: Value) -> Result<Vec<FloorEvent>, Refusal> {
    let mut body = build(json!({ "id": "c" }), &json!({ "speakerUri": "tag:a" }), &[]);
    body["openFloor"]["events"] = events;
    parse(&body, "e", Timestamp::UNIX_EPOCH).map(|envelope| envelope.events)
}

/// An utterance in a loose form: it lacks an id and a speaker, and has an unknown member.
fn loose_utterance(text: &str, start_time: &str) -> Value {
    let dialog_event = json!({
        "span": { "startTime": start_time },
        "features": { "text": { "tokens": [{ "value": text }] } },
    });
    json!({ "eventType": "utterance", "parameters": { "dialogEvent": dialog_event }, "unknown": 1 })
}

/// A JSON value in which arrays and objects are nested at most `depth` deep.
fn random_json(random: &mut Rng, depth: u8) -> Value {
    let keys: Vec<_> = KNOWN_KEYS.split(' ').collect();
    let word = *random.choice(&keys).unwrap();
    let kinds = if depth == 0 { 2..6 } else { 0..6 };
    match random.u8(kinds) {
        0 => (0..random.u8(..3)).map(|_| random_json(random, depth - 1)).collect(),
        1 => {
            let mut object = Map::new();
            for key in keys {
                let value = random_json(random, depth - 1);
                if !value.is_null() {
                    object.insert(key.to_owned(), value);
                }
            }
            object.into()
        }
        2 => word.into(),
        3 => random.bool().into(),
        4 => random.u8(..).into(),
        _ => Value::Null,
    }
}

fn random_event(random: &mut Rng) -> Value {
    let mut event = loose_utterance("hi", "");
    event["eventType"] = json!(random.choice(FloorEventType::ALL));

    let parameters = &mut event["parameters"];
    parameters["dialogEvent"]["features"]["more"] = json!({ "tokens": [random_json(random, 2)] });
    parameters["dialogEvent"]["span"] = random_json(random, 1);
    parameters["servicingManifests"] = json!([random_json(random, 2)]);

    event["to"] = random_json(random, 1);
    event
}

#[test]
fn each_spelling_of_a_time_gives_the_same_strict_event() {
    let strict = json!({
        "id": "e-0",
        "speakerUri": "tag:a",
        "span": { "startTime": "2025-05-09T17:33:47Z" },
        "features": { "text": { "mimeType": "text/plain", "tokens": [{ "value": "hi" }] } },
    });

    for start_time in ["2025-05-09T17:33:47", "2025-05-09 17:33:47+00:00", "2025-05-09T19:33:47+02:00"] {
        let events = parse_events(json!([loose_utterance("hi", start_time)])).unwrap();
        assert_eq!(events[0].parameters["dialogEvent"], strict, "{start_time}");
    }
}

#[test]
fn malformed_or_oversized_events_are_refused() {
    for (events, code) in [
        (json!([{}]), Code::Invalid),
        (json!([{ "eventType": "utterance" }]), Code::Invalid),
        (json!([{ "eventType": "bye", "to": { "private": true } }]), Code::Invalid),
        (json!([loose_utterance(&"a".repeat(MAX_EVENT_BYTES), "")]), Code::TooLarge),
        (json!(vec![json!({ "eventType": "bye" }); MAX_EVENTS + 1]), Code::TooLarge),
    ] {
        assert_eq!(parse_events(events).unwrap_err().code, code);
    }
}

#[test]
fn parsing_a_parsed_event_changes_nothing() {
    let mut random = Rng::with_seed(11);
    let mut accepted = 0;

    for _ in 0..300 {
        // Some random events are invalid. The count shows that most are not.
        if let Ok(strict) = parse_events(json!([random_event(&mut random)])) {
            assert_eq!(parse_events(json!(strict)).unwrap(), strict);
            accepted += 1;
        }
    }

    assert!(accepted > 200);
}
