//! Tests of the conversions between dialects.

use a2a::StreamResponse;
use crewbus_protocol::a2a::Dialect;
use fastrand::Rng;
use serde_json::{Value, json};

use super::{Shape, downgrade_last_item, upgrade};
use crate::card;

/// Keys that mean something in a message or a card, so that random JSON reaches the code that handles them.
const KEYS: &str = "kind task message status state parts content file data history artifacts configuration \
                    authentication schemes config role name url supportedInterfaces skills id securitySchemes";

fn parse_item(item: &Value) -> StreamResponse {
    serde_json::from_value(item.clone()).unwrap()
}

fn random_key(random: &mut Rng) -> &'static str {
    let keys: Vec<_> = KEYS.split(' ').collect();
    random.choice(keys).unwrap()
}

fn random_json(random: &mut Rng, depth: u8) -> Value {
    let choices = if depth == 0 { 4..7 } else { 0..7 };
    match random.u8(choices) {
        0 => (0..2).map(|_| random_json(random, depth - 1)).collect(),
        1..4 => (0..6).map(|_| (random_key(random), random_json(random, depth - 1))).collect(),
        4 => random_key(random).into(),
        5 => random.u8(..).into(),
        _ => Value::Null,
    }
}

#[test]
fn an_item_survives_a_downgrade_and_an_upgrade_and_so_does_user_data() {
    // It has A2A's own keys, so a conversion that looked inside would change it.
    let user_data = json!({ "kind": "task", "state": "TASK_STATE_WORKING", "content": [], "data": 1 });
    let parts = json!([
        { "text": "a" },
        { "data": user_data },
        { "raw": "YQ==", "filename": "a" },
        { "url": "u", "mediaType": "x/y" },
    ]);
    let message = json!({ "messageId": "m", "role": "ROLE_AGENT", "parts": parts, "metadata": user_data });
    let status = json!({ "state": "TASK_STATE_CANCELED", "message": message });
    let artifact = json!({ "artifactId": "a", "parts": parts });
    let task = json!({ "id": "t", "contextId": "c", "status": status, "artifacts": [artifact] });
    let update = json!({ "taskId": "t", "contextId": "c", "status": status });

    for original in [json!({ "task": task }), json!({ "message": message }), json!({ "statusUpdate": update })] {
        for &dialect in Dialect::ALL {
            let mut converted = original.clone();
            downgrade_last_item(&mut converted, dialect);
            assert_eq!(converted != original, dialect.is_old());

            upgrade(&mut converted, Shape::StreamItem, dialect);
            assert_eq!(parse_item(&converted), parse_item(&original), "{dialect}");
        }
    }
}

#[test]
fn random_json_is_upgraded_without_a_panic_and_is_refused_as_a_card() {
    let mut random = Rng::with_seed(1);
    for _ in 0..300 {
        let original = random_json(&mut random, 4);
        assert!(card::read(&original, None, 1_000).is_err());

        for &dialect in Dialect::ALL {
            for shape in [Shape::StreamItem, Shape::SendRequest, Shape::PushConfig] {
                let mut upgraded = original.clone();
                upgrade(&mut upgraded, shape, dialect);
                assert_eq!(upgraded.is_object(), original.is_object());
            }
        }
    }
}
