//! HTTP calls to an external agent.

use std::time::Duration;

use chrono::Utc;
use crewbus_http::outgoing::{self, OutgoingClient, OutgoingError};
use crewbus_protocol::{
    ServiceName,
    address::Address,
    limits,
    ofp::{Addressee, FloorEvent, FloorEventType, URI_PREFIX},
};
use reqwest::{Method, StatusCode};
use serde_json::{Map, Value, json};
use tokio::time::timeout;
use uuid::Uuid;

use crate::envelope::{self, Envelope};

const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(30);

/// Sends an envelope, and returns the agent's reply. That is `None` if the agent accepts it and has nothing to say.
pub async fn post_envelope(
    http: &OutgoingClient,
    address: &Address,
    envelope: &Value,
    trace: Option<&str>,
) -> Result<Option<Value>, OutgoingError> {
    let mut request = outgoing::with_json(http.request(Method::POST, &address.url, address)?, envelope);
    if let Some(trace) = trace {
        request = request.header("traceparent", trace);
    }

    let response = outgoing::send(request).await?;
    match response.status() {
        StatusCode::ACCEPTED | StatusCode::NO_CONTENT => Ok(None),
        status if status.is_success() => {
            let reply = outgoing::read_json(response, limits::MAX_BODY_BYTES).await?;
            Ok(Some(http.redact_json(address, reply)))
        }
        status => Err(OutgoingError::Refused(format!("its server says {status}"))),
    }
}

/// Asks the agent at an address for its manifest. If it publishes none, the result has only the `speakerUri` of its
/// reply's sender.
pub async fn discover(http: &OutgoingClient, address: &Address) -> Result<Value, OutgoingError> {
    let request = manifest_request(address);
    let Ok(result) = timeout(DISCOVERY_TIMEOUT, post_envelope(http, address, &request, None)).await else {
        return Err(OutgoingError::NoResponse("it took too long".to_owned()));
    };
    let body = result?.unwrap_or_default();
    let reply =
        envelope::parse(&body, "", Utc::now()).map_err(|refusal| OutgoingError::InvalidResponse(refusal.message))?;

    match find_sender_manifest(&reply) {
        Some(manifest) => Ok(manifest.clone()),
        None => Ok(envelope::normalize_manifest(&json!({ "identification": { "speakerUri": reply.sender_uri } }))),
    }
}

/// An envelope with one `getManifests` event, under a new conversation id.
fn manifest_request(address: &Address) -> Value {
    let to = Addressee { speaker_uri: None, service_url: Some(address.url.clone()), private: false };
    let event =
        FloorEvent { event_type: FloorEventType::GetManifests, to: Some(to), reason: None, parameters: Map::new() };
    let sender = json!({ "speakerUri": format!("{URI_PREFIX}{}", ServiceName::Ofp.sender_name()) });
    envelope::build(json!({ "id": Uuid::new_v4() }), &sender, &[event])
}

/// An agent may publish other agents' manifests beside its own.
fn find_sender_manifest(reply: &Envelope) -> Option<&Value> {
    let lists = reply.events.iter().filter_map(|event| event.parameters.get("servicingManifests")?.as_array());
    lists.flatten().find(|manifest| manifest["identification"]["speakerUri"] == *reply.sender_uri)
}
