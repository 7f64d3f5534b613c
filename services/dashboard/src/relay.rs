//! `/dashboard/call/{service}/{verb}`: passes one of the page's requests on to the bus.
//!
//! Only the verbs in `page/requests.json` are relayed. To let the page use another, add a line to that file.

use std::sync::LazyLock;

use axum::{Json, body::Body, extract::Path};
use crewbus_http::incoming::{self, CallerClient, HttpRefusal};
use crewbus_protocol::{Code, ServiceName, limits::MAX_BODY_BYTES, verb::VerbSpec};
use serde_json::Value;

/// Each is written `service/verb`.
static LISTED_VERBS: LazyLock<Vec<String>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../page/requests.json")).expect("requests.json is a list of strings")
});

pub async fn call(
    Path((service, verb)): Path<(String, String)>,
    CallerClient(caller): CallerClient,
    body: Body,
) -> Result<Json<Value>, HttpRefusal> {
    let client = caller?;
    let body = incoming::read_body(body, MAX_BODY_BYTES).await?;
    let request: Value = incoming::parse_json(&body)?;

    let Some(spec) = listed_spec(&service, &verb) else {
        return Err(Code::NotFound.because("the dashboard makes no such request").into());
    };
    Ok(Json(client.call_untyped(spec, &request).await?))
}

/// The description of a verb, if the page may use it.
fn listed_spec(service: &str, verb: &str) -> Option<&'static VerbSpec> {
    if !LISTED_VERBS.contains(&format!("{service}/{verb}")) {
        return None;
    }
    service.parse::<ServiceName>().ok()?.verb_spec(verb)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_verb_exists() {
        for listed in LISTED_VERBS.iter() {
            let (service, verb) = listed.split_once('/').expect("an entry is written service/verb");
            let spec = listed_spec(service, verb).unwrap_or_else(|| panic!("the bus has no verb {listed}"));
            assert_eq!(spec.service.as_str(), service);
            assert_eq!(spec.verb, verb);
        }
    }

    #[test]
    fn a_verb_that_is_not_listed_is_not_relayed() {
        assert!(ServiceName::Access.verb_spec("issue").is_some());
        assert!(listed_spec("access", "issue").is_none());
        assert!(listed_spec("delegation", "decide").is_none());
    }

    #[test]
    fn a_status_report_goes_to_its_own_subject() {
        assert_eq!(listed_spec("status", "report").unwrap().subject_path(), "asp");
    }
}
