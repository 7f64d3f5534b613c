//! Sends a service's messages that need no acknowledgement: replies, live events, beacons and the like.

use async_nats::{HeaderMap, connection::State};
use crewbus_protocol::{Code, subject::TRACE_HEADER};

pub(crate) fn is_connected(nats: &async_nats::Client) -> bool {
    nats.connection_state() == State::Connected
}

/// Sends a reply or, if it is too large for the broker, a refusal in its place.
pub(crate) async fn send_reply(nats: &async_nats::Client, reply_to: String, mut body: String) {
    if body.len() > nats.max_payload() {
        let message = format!("the reply would be {} bytes, over the broker's limit; ask for less", body.len());
        body = Code::TooLarge.because(message).to_json();
    }
    // A caller that gets no reply resends its request. The caller chose the subject, so this is no fault of ours.
    if let Err(error) = nats.publish(reply_to, body.into()).await {
        tracing::debug!("a reply could not be sent: {error}");
    }
}

/// Publishes a message, or drops it if the broker is not connected.
///
/// Whatever is sent this way either matters only while it is fresh or is sent again, so it is not worth queueing.
pub(crate) async fn publish_or_drop(
    nats: &async_nats::Client,
    subject: String,
    traceparent: Option<String>,
    body: Vec<u8>,
) {
    if !is_connected(nats) {
        return;
    }

    let published = match traceparent {
        None => nats.publish(subject, body.into()).await,
        Some(traceparent) => {
            let mut headers = HeaderMap::new();
            headers.insert(TRACE_HEADER, traceparent);
            nats.publish_with_headers(subject, headers, body.into()).await
        }
    };
    if let Err(error) = published {
        tracing::warn!("a message could not be published: {error}");
    }
}
