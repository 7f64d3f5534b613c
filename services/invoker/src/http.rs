//! The request of an API tool. It goes to the registered address and no other: through no proxy, after no redirect.

use std::{path::PathBuf, time::Duration};

use crewbus_http::outgoing::{self, OutgoingClient};
use crewbus_protocol::{
    address::Address,
    limits::MAX_TOOL_PAYLOAD_BYTES,
    secret,
    tools::{Failure, Method, Tool},
    value_to_text,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Url, header::ACCEPT};
use serde_json::Value;

const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub struct Http(OutgoingClient);

/// Takes the fields that the path names out of the input. Each stays inside its own part of the path.
fn address(template: &str, input: &mut Value) -> Result<Url, Failure> {
    let (mut parts, bad) = (template.split('{'), |why| Failure::new(Failure::INVALID_INPUT, why));
    let mut url = parts.next().unwrap_or_default().to_owned();
    for (field, rest) in parts.map(|part| part.split_once('}').unwrap_or((part, ""))) {
        let value = input.as_object_mut().and_then(|fields| fields.shift_remove(field));
        let text = value
            .as_ref()
            .map(value_to_text)
            .filter(|text| !text.split(['/', '\\']).any(|part| part.chars().all(|c| c == '.')));
        let text = text.ok_or_else(|| bad(format!("{field} goes in the address, so it must name something")))?;
        url.extend(utf8_percent_encode(&text, ENCODED).chain([rest]));
    }
    Url::parse(&url).map_err(|why| bad(why.to_string()))
}

fn add_query(url: &mut Url, input: &Value) {
    for (name, value) in input.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        url.query_pairs_mut().extend_pairs(values.iter().map(|value| (name, value_to_text(value))));
    }
}

fn broken(error: reqwest::Error) -> Failure {
    let (code, retryable) = match &error {
        error if error.is_connect() || error.is_builder() => (Failure::NOT_SENT, error.is_connect()),
        error if error.is_timeout() => ("timeout", false),
        _ => ("lost", false),
    };
    Failure { retryable, ..Failure::new(code, format!("{:#}", anyhow::Error::new(error.without_url()))) }
}

impl Http {
    pub fn new(credentials: PathBuf) -> Self {
        Self(OutgoingClient::new(credentials))
    }

    pub async fn request(&self, tool: &Tool, mut input: Value) -> Result<Value, Failure> {
        let (template, method) = tool.url.as_ref().zip(tool.method).expect("an API tool has both");
        let (mut url, has_body) = (address(template, &mut input)?, !matches!(method, Method::Get | Method::Delete));
        if !has_body {
            // What the registered address says is not the caller's to say again.
            url.query_pairs()
                .for_each(|(name, _)| _ = input.as_object_mut().and_then(|fields| fields.shift_remove(&*name)));
            add_query(&mut url, &input);
        }
        let place = Address { url: url.into(), credential: tool.auth.clone(), auth_header: tool.auth_header.clone() };
        let request = self.0.request(method.as_str().parse().expect("it is a method of HTTP"), &place.url, &place);
        let request = request.map_err(|trouble| Failure::new(Failure::NOT_SENT, format!("it {trouble}")))?;
        let request = request.header(ACCEPT, "application/json").timeout(Duration::from_millis(tool.timeout_ms()));
        let response =
            if has_body { outgoing::with_json(request, &input) } else { request }.send().await.map_err(broken)?;
        let (status, bytes) =
            (response.status(), outgoing::read_body(response, MAX_TOOL_PAYLOAD_BYTES).await.map_err(broken)?);
        let bytes = bytes.ok_or_else(|| {
            Failure::new("invalid_output", format!("its answer is over {MAX_TOOL_PAYLOAD_BYTES} bytes"))
        })?;
        let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        let body = self.0.redact_json(&place, body);
        if status.is_success() {
            return Ok(body);
        }
        let said = format!("HTTP {status}: {}", value_to_text(&secret::redact_value(&body)));
        Err(match tool.error_contract.iter().find(|declared| declared.status == Some(status.as_u16())) {
            Some(own) => Failure {
                retryable: own.retryable,
                ..Failure::new(own.code.as_str(), format!("{} {said}", own.description).trim())
            },
            None => Failure::new("undeclared", said),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_input_leads_away_from_the_registered_path() {
        let url = |id: Value| {
            address("https://tools.example/leads/{id}/notes", &mut json!({ "id": id })).map(String::from).ok()
        };
        assert_eq!(url(json!(7)).unwrap(), "https://tools.example/leads/7/notes");
        assert_eq!(url(json!("a/b?c#d@e%2e")).unwrap(), "https://tools.example/leads/a%2Fb%3Fc%23d%40e%252e/notes");
        assert_eq!(["..", ".", "", "../admin"].map(|id| url(json!(id))), [None, None, None, None]);
    }

    #[test]
    fn any_field_fills_exactly_one_part_of_the_path() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5_000 {
            let id = String::from_iter(
                (0..3).filter_map(|_| random.choice(["/", ".", "\\", "%2e", "?", "#", "{", "\t", "é"])),
            );
            if let Ok(url) = address("https://tools.example/a/{id}/b", &mut json!({ "id": id })) {
                let parts = Vec::from_iter(url.path_segments().unwrap());
                assert_eq!((parts.len(), parts[0], parts[2]), (3, "a", "b"));
                assert_eq!(percent_encoding::percent_decode_str(parts[1]).decode_utf8().unwrap(), id);
            }
        }
    }
}
