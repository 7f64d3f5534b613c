//! Tests of how tokens, subjects, requests and replies are written and read.

use std::time::Duration;

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::{
    error::{self, Code},
    ledger, subject,
    token::Token,
    verb::{self, Verb},
};
use crate::secret;

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_token_reads_back_and_never_survives_redaction(
        name in "x[A-Za-z0-9_-]{0,79}",
        key in "[A-Za-z0-9_-]{43}",
        surrounding in ".{0,9}[ \"'=:(\n]",
    ) {
        let token = format!("crewbus.main.{name}.{key}");
        prop_assert_eq!(format!(" {token}\r\n").parse::<Token>().unwrap().reveal(), token.as_str());

        let text = format!("{surrounding}{token} {surrounding}");
        prop_assert!(secret::find_line(&text).is_some());
        prop_assert!(!secret::redact(&text).contains(&key));
    }

    #[test]
    fn any_id_is_one_token_of_a_subject(id in "[.*> \t%]{0,3}.{1,20}") {
        let token = subject::encode(&id);
        prop_assert!(!token.contains(['.', '*', '>', ' ', '\t']));
        prop_assert_eq!(subject::decode(&token), Some(id));
    }
}

#[test]
fn an_encoded_request_parses_back() {
    let read = ledger::Read { kind: Some("task".to_owned()), ..Default::default() };
    let parsed = verb::parse::<ledger::Request>("read", &read.encode()).unwrap();
    assert!(matches!(parsed.request, ledger::Request::Read(request) if request == read));
}

#[test]
fn a_repeat_has_the_same_digest_whatever_its_wait_and_the_order_of_its_fields() {
    let parse = |body: &str| verb::parse::<ledger::Request>("read", body.as_bytes()).unwrap();
    let first = parse(r#"{"kind":"task","agent_id":"ana","request_id":"r-1","wait_ms":250}"#);
    assert_eq!(first.request_id.as_deref(), Some("r-1"));
    assert_eq!(first.wait, Duration::from_millis(250));

    assert_eq!(first.digest, parse(r#"{"request_id":"r-1", "agent_id":"ana", "kind":"task"}"#).digest);
    assert_ne!(first.digest, parse(r#"{"request_id":"r-1", "agent_id":"bo", "kind":"task"}"#).digest);
}

#[test]
fn a_reply_has_ok_first_and_then_the_fields_of_its_result() {
    assert_eq!(error::success_reply(&json!({ "b": {}, "a": 1 })), r#"{"ok":true,"b":{},"a":1}"#);
    assert_eq!(error::success_reply(&json!({})), r#"{"ok":true}"#);
    assert_eq!(error::success_reply(&()), r#"{"ok":true}"#);
}

#[test]
fn a_reply_decodes_to_its_result_or_its_refusal() {
    let page = ledger::Events { events: Vec::new(), cursor: "7".to_owned(), more: false };
    assert_eq!(ledger::Read::decode_reply(error::success_reply(&page).as_bytes()), Ok(page));

    let refusal = Code::Forbidden.because("no").with_detail("role", "guest");
    assert_eq!(ledger::Read::decode_reply(refusal.to_json().as_bytes()), Err(refusal));
    assert_eq!(ledger::Read::decode_reply(b"{").unwrap_err().code, Code::Unavailable);
}
