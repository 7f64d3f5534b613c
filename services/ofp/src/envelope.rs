//! Envelopes: read in the loose forms that agents really send, and written in the strict one.

use chrono::{NaiveDateTime, SecondsFormat};
use crewbus_protocol::{
    Code, Refusal, Timestamp, limits,
    ofp::{Addressee, ConversationId, FloorEvent, FloorEventType},
    secret,
};
use serde_json::{Map, Value, json};

pub const EVENTS: usize = 20;
const EVENT_BYTES: usize = 16 * limits::KIB;
const IDENTIFYING: [&str; 5] = ["speakerUri", "serviceUrl", "organization", "conversationalName", "synopsis"];

pub struct Incoming {
    pub id: ConversationId,
    pub sender: String,
    pub events: Vec<FloorEvent>,
}

/// What a dialog event is given if it lacks its own.
pub struct Defaults<'a> {
    pub id: &'a str,
    pub speaker: &'a str,
    pub now: Timestamp,
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

fn texts(value: &Value) -> Value {
    items(value).filter(|item| item.is_string()).cloned().collect()
}

/// The members with these names, if they are of the kind that `fits`.
fn pick(object: &Value, keys: &[&str], fits: fn(&Value) -> bool) -> Map<String, Value> {
    keys.iter().filter(|key| fits(&object[key])).map(|key| ((*key).to_owned(), object[key].clone())).collect()
}

fn written(time: Timestamp) -> Value {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true).into()
}

/// A time with no zone is taken as UTC.
fn time(value: &Value) -> Option<Value> {
    let text = value.as_str()?.replace(' ', "T");
    text.parse().or_else(|_| text.parse().map(|time: NaiveDateTime| time.and_utc())).ok().map(written)
}

fn span(given: &Value) -> Option<Value> {
    let mut span = Map::new();
    for (at, offset) in [("startTime", "startOffset"), ("endTime", "endOffset")] {
        match time(&given[at]) {
            Some(time) => _ = span.insert(at.to_owned(), time),
            None => span.extend(pick(given, &[offset], Value::is_string)),
        }
    }
    span.keys().any(|key| key.starts_with("start")).then(|| span.into())
}

fn tokens(given: &Value) -> Value {
    let token = |given: &Value| {
        let value = Some(pick(given, &["value"], |value| !value.is_null())).filter(|value| !value.is_empty());
        let mut token = value.or(Some(pick(given, &["valueUrl"], Value::is_string))).filter(|one| !one.is_empty())?;
        token.extend(pick(given, &["confidence"], Value::is_number));
        token.extend(span(&given["span"]).map(|span| ("span".to_owned(), span)));
        token.extend(given.get("links").map(|links| ("links".to_owned(), texts(links))));
        Some(Value::from(token))
    };
    items(given).filter_map(token).collect()
}

fn feature(given: &Value) -> Value {
    let mut feature = Value::from(pick(given, &["lang", "encoding", "tokenSchema"], Value::is_string));
    feature["mimeType"] = given["mimeType"].as_str().unwrap_or("text/plain").into();
    feature["tokens"] = tokens(&given["tokens"]);
    if given["alternates"].is_array() {
        feature["alternates"] = items(&given["alternates"]).map(tokens).collect();
    }
    feature
}

fn dialog_event(given: &Value, Defaults { id, speaker, now }: &Defaults) -> Result<Value, Refusal> {
    let features = given["features"].as_object().filter(|_| given["features"]["text"]["tokens"].is_array());
    let features = features.ok_or_else(|| Refusal::invalid("dialogEvent", "it has no features.text.tokens"))?;
    let mut event = Value::from(pick(given, &["previousId"], Value::is_string));
    event["id"] = given["id"].as_str().unwrap_or(id).into();
    event["speakerUri"] = given["speakerUri"].as_str().unwrap_or(speaker).into();
    event["span"] = span(&given["span"]).unwrap_or_else(|| json!({ "startTime": written(*now) }));
    event["features"] = features.iter().map(|(name, given)| (name, feature(given))).collect();
    Ok(event)
}

fn capability(given: &Value) -> Value {
    let mut capability =
        json!({ "keyphrases": texts(&given["keyphrases"]), "descriptions": texts(&given["descriptions"]) });
    if given["languages"].is_array() {
        capability["languages"] = texts(&given["languages"]);
    }
    if let Some(layers) = given.get("supportedLayers").filter(|layers| !layers.is_null()) {
        let [input, output] = ["input", "output"].map(|way| texts(layers.get(way).unwrap_or(layers)));
        capability["supportedLayers"] = json!({ "input": input, "output": output });
    }
    capability
}

pub fn manifest(given: &Value) -> Value {
    let (who, able) = (&given["identification"], &given["capabilities"]);
    let mut identification = pick(who, &["department", "role"], Value::is_string);
    identification.extend(IDENTIFYING.map(|key| (key.to_owned(), who[key].as_str().unwrap_or_default().into())));
    if who["openFloorRoles"].is_object() {
        let roles = pick(&who["openFloorRoles"], &["convener", "discovery"], Value::is_boolean);
        identification.insert("openFloorRoles".to_owned(), roles.into());
    }
    let mut manifest = Value::from(pick(given, &["score"], Value::is_number));
    manifest["identification"] = identification.into();
    manifest["capabilities"] = items(able).chain(Some(able).filter(|one| one.is_object())).map(capability).collect();
    manifest
}

fn parameters(kind: FloorEventType, given: &Value, defaults: &Defaults) -> Result<Map<String, Value>, Refusal> {
    let one = |key: &str, value| Map::from_iter([(key.to_owned(), value)]);
    Ok(match kind {
        FloorEventType::Utterance => one("dialogEvent", dialog_event(&given["dialogEvent"], defaults)?),
        FloorEventType::Invite if items(&given["dialogHistory"]).next().is_some() => {
            let earlier =
                |(n, given)| dialog_event(given, &Defaults { id: &format!("{}-{n}", defaults.id), ..*defaults });
            one("dialogHistory", items(&given["dialogHistory"]).enumerate().map(earlier).collect::<Result<_, _>>()?)
        }
        FloorEventType::GetManifests => pick(given, &["recommendScope"], Value::is_string),
        FloorEventType::PublishManifests => ["servicingManifests", "discoveryManifests"]
            .into_iter()
            .map(|key| (key.to_owned(), items(&given[key]).map(manifest).collect()))
            .collect(),
        _ => Map::new(),
    })
}

pub fn event(given: &Value, defaults: &Defaults) -> Result<FloorEvent, Refusal> {
    let given = &secret::redact_value(given);
    let kind = given["eventType"].as_str().unwrap_or_default().parse();
    let event_type = kind.map_err(|why| Refusal::invalid("eventType", why))?;
    let [speaker_uri, service_url] = ["speakerUri", "serviceUrl"].map(|key| text(&given["to"][key]));
    let to = Addressee { speaker_uri, service_url, private: given["to"]["private"] == true };
    let is_addressed = to.speaker_uri.is_some() || to.service_url.is_some();
    if to.private && !is_addressed {
        return Err(Refusal::invalid("to", "what is private needs someone to go to"));
    }
    let parameters = parameters(event_type, &given["parameters"], defaults)?;
    let event = FloorEvent { event_type, to: is_addressed.then_some(to), reason: text(&given["reason"]), parameters };
    if json!(event).to_string().len() > EVENT_BYTES {
        return Err(Code::TooLarge.because(format!("an event is at most {EVENT_BYTES} bytes; say less at a time")));
    }
    Ok(event)
}

/// `label` begins the id of each dialog event that has none.
pub fn read(body: &Value, label: &str, now: Timestamp) -> Result<Incoming, Refusal> {
    let required = |pointer: &str| {
        let missing = || Refusal::invalid(&pointer[1..].replace('/', "."), "an envelope has one, and this has none");
        body.pointer(pointer).and_then(text).ok_or_else(missing)
    };
    if !required("/openFloor/schema/version")?.starts_with("1.") {
        return Err(Refusal::invalid("openFloor.schema.version", "this floor speaks 1.0 and 1.1"));
    }
    let id = required("/openFloor/conversation/id")?.parse();
    let id = id.map_err(|why| Refusal::invalid("openFloor.conversation.id", why))?;
    let sender = required("/openFloor/sender/speakerUri")?;
    let given = body["openFloor"]["events"].as_array();
    let given = given.ok_or_else(|| Refusal::invalid("openFloor.events", "it is a list, which may be empty"))?;
    if given.len() > EVENTS {
        return Err(Code::TooLarge.because(format!("an envelope has at most {EVENTS} events; send fewer at a time")));
    }
    // Version 1.0 had `context`, whose history now goes with an invitation.
    let known = given.iter().filter(|given| given["eventType"] != "context").enumerate();
    let events = known.map(|(n, given)| event(given, &Defaults { id: &format!("{label}-{n}"), speaker: &sender, now }));
    Ok(Incoming { id, events: events.collect::<Result<_, _>>()?, sender })
}

pub fn write(conversation: Value, sender: &Value, events: &[FloorEvent]) -> Value {
    let sender = pick(sender, &["speakerUri", "serviceUrl"], Value::is_string);
    json!({ "openFloor": { "schema": { "version": "1.1.0" }, "conversation": conversation, "sender": sender, "events": events } })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(events: Value) -> Result<Vec<FloorEvent>, Refusal> {
        let mut body = write(json!({ "id": "c" }), &json!({ "speakerUri": "tag:a" }), &[]);
        body["openFloor"]["events"] = events;
        read(&body, "e", Timestamp::UNIX_EPOCH).map(|incoming| incoming.events)
    }

    fn saying(text: &str, start: &str) -> Value {
        let said = json!({ "span": { "startTime": start }, "features": { "text": { "tokens": [{ "value": text }] } } });
        json!({ "eventType": "utterance", "parameters": { "dialogEvent": said }, "unknown": 1 })
    }

    #[test]
    fn each_spelling_of_a_time_gives_the_same_strict_event() {
        let strict = json!({
            "id": "e-0", "speakerUri": "tag:a", "span": { "startTime": "2025-05-09T17:33:47Z" },
            "features": { "text": { "mimeType": "text/plain", "tokens": [{ "value": "hi" }] } },
        });
        for start in ["2025-05-09T17:33:47", "2025-05-09 17:33:47+00:00", "2025-05-09T19:33:47+02:00"] {
            assert_eq!(of(json!([saying("hi", start)])).unwrap()[0].parameters["dialogEvent"], strict, "{start}");
        }
    }

    #[test]
    fn what_cannot_be_routed_or_kept_is_refused() {
        for (events, code) in [
            (json!([{}]), Code::Invalid),
            (json!([{ "eventType": "utterance" }]), Code::Invalid),
            (json!([{ "eventType": "bye", "to": { "private": true } }]), Code::Invalid),
            (json!([saying(&"a".repeat(EVENT_BYTES), "")]), Code::TooLarge),
            (json!(vec![json!({ "eventType": "bye" }); EVENTS + 1]), Code::TooLarge),
        ] {
            assert_eq!(of(events).unwrap_err().code, code);
        }
    }

    fn any_json(random: &mut fastrand::Rng, depth: u8) -> Value {
        const WORDS: &str = "to private speakerUri reason parameters dialogEvent dialogHistory features text tokens value \
                             valueUrl span startTime startOffset links alternates servicingManifests identification \
                             capabilities supportedLayers input openFloorRoles score";
        let word = random.choice(Vec::from_iter(WORDS.split(' '))).unwrap();
        match random.u8(if depth == 0 { 2..6 } else { 0..6 }) {
            0 => (0..random.u8(..3)).map(|_| any_json(random, depth - 1)).collect(),
            1 => WORDS
                .split(' ')
                .map(|key| (key, any_json(random, depth - 1)))
                .filter(|(_, value)| !value.is_null())
                .collect(),
            2 => word.into(),
            3 => random.bool().into(),
            4 => random.u8(..).into(),
            _ => Value::Null,
        }
    }

    #[test]
    fn whatever_is_read_is_strict_and_so_is_read_again_unchanged() {
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(11), 0);
        for _ in 0..300 {
            let mut given = saying("hi", "");
            given["eventType"] = json!(random.choice(FloorEventType::ALL));
            let parameters = &mut given["parameters"];
            parameters["dialogEvent"]["features"]["more"] = json!({ "tokens": [any_json(&mut random, 2)] });
            parameters["dialogEvent"]["span"] = any_json(&mut random, 1);
            parameters["servicingManifests"] = json!([any_json(&mut random, 2)]);
            given["to"] = any_json(&mut random, 1);
            if let Ok(strict) = of(json!([given])) {
                assert_eq!(of(json!(strict)).unwrap(), strict);
                accepted += 1;
            }
        }
        assert!(accepted > 200);
    }
}
