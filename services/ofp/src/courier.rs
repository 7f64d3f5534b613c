//! Takes each outsider its envelopes, in order, and brings back its replies. One that is slow delays no other.

use std::time::Duration;

use chrono::Utc;
use crewbus_http::{
    JOB_RETRY_DELAY, KeyedJobs,
    outgoing::{self, OutgoingClient, OutgoingError},
};
use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal, ServiceName,
    address::Address,
    format_duration, limits,
    ofp::{
        Addressee, Delivery, FloorEvent, FloorEventType, ListPendingDeliveries, PendingDeliveries, ReportDelivery,
        ShowDelivery, URI_PREFIX,
    },
    shorten,
};
use reqwest::{Method, StatusCode};
use serde_json::{Map, Value, json};
use tokio::time::{sleep, timeout};

use crate::envelope;

const LONG: Duration = Duration::from_secs(3_600);
const DISCOVER_WITHIN: Duration = Duration::from_secs(30);

/// `None` if it has taken the envelope and says nothing.
async fn exchange(
    http: &OutgoingClient,
    address: &Address,
    body: &Value,
    trace: Option<&str>,
) -> Result<Option<Value>, OutgoingError> {
    let request = outgoing::with_json(http.request(Method::POST, &address.url, address)?, body);
    let response =
        outgoing::send(trace.into_iter().fold(request, |request, trace| request.header("traceparent", trace))).await?;
    match response.status() {
        StatusCode::ACCEPTED | StatusCode::NO_CONTENT => Ok(None),
        status if status.is_success() => {
            Ok(Some(http.redact_json(address, outgoing::read_json(response, limits::MAX_BODY_BYTES).await?)))
        }
        status => Err(OutgoingError::Refused(format!("its server says {status}"))),
    }
}

async fn deliver(due: ShowDelivery, own: &Client, http: &OutgoingClient) -> Result<(), Refusal> {
    let Delivery { line, envelope, recipient: outsider, trace } = own.call(&due).await?;
    let limit = Duration::from_millis(outsider.timeout_ms);
    let (reply, problem) = match timeout(limit, exchange(http, &outsider.address, &envelope, trace.as_deref())).await {
        Ok(Ok(reply)) => (reply, None),
        Ok(Err(trouble)) => (None, Some(format!("@error it {trouble}"))),
        Err(_) => (None, Some(format!("@timedOut it took over {}", format_duration(limit)))),
    };
    let delivered = ReportDelivery { id: due.id, name: due.name, line, reply, problem };
    match own.call(&delivered).await {
        Err(refusal) if !refusal.code.is_transient() && delivered.reply.is_some() => {
            let problem =
                Some(format!("@error it gave an answer that cannot be used: {}", shorten(&refusal.message, 300)));
            own.call(&ReportDelivery { reply: None, problem, ..delivered }).await.map(drop)
        }
        answer => answer.map(drop),
    }
}

/// Runs until it is dropped. `own` speaks as `bus-ofp`.
pub async fn carry(own: Client, http: OutgoingClient) -> ! {
    let (mut couriers, mut seen) = (KeyedJobs::default(), None);
    let patient = own.clone().with_timeout(Duration::from_secs(60));
    loop {
        let request = ListPendingDeliveries { version: seen.take() };
        let due = tokio::select! {
            due = own.wait(&request, LONG) => due,
            () = couriers.join_next() => continue,
        };
        let Ok(PendingDeliveries { version, deliveries: parcels }) = due else {
            sleep(JOB_RETRY_DELAY).await;
            continue;
        };
        seen = Some(version);
        for parcel in parcels {
            let (own, http) = (patient.clone(), http.clone());
            couriers.start_if_absent(parcel.clone(), async move {
                if deliver(parcel, &own, &http)
                    .await
                    .is_err_and(|refusal| refusal.code != crewbus_protocol::Code::NotFound)
                {
                    sleep(JOB_RETRY_DELAY).await;
                }
            });
        }
    }
}

/// The manifest of the agent that answers at an address. One that publishes none is known by its `sender` alone.
pub async fn discover(http: &OutgoingClient, address: &Address) -> Result<Value, OutgoingError> {
    let to = Some(Addressee { speaker_uri: None, service_url: Some(address.url.clone()), private: false });
    let ask = FloorEvent { event_type: FloorEventType::GetManifests, to, reason: None, parameters: Map::new() };
    let sender = json!({ "speakerUri": format!("{URI_PREFIX}{}", ServiceName::Ofp.sender_name()) });
    let body = envelope::write(json!({ "id": uuid::Uuid::new_v4() }), &sender, &[ask]);
    let reply = timeout(DISCOVER_WITHIN, exchange(http, address, &body, None)).await;
    let reply = reply.map_err(|_| OutgoingError::NoResponse("it took too long".to_owned()))??.unwrap_or_default();
    let reply =
        envelope::read(&reply, "", Utc::now()).map_err(|refusal| OutgoingError::InvalidResponse(refusal.message))?;
    let lists = reply.events.iter().filter_map(|event| event.parameters.get("servicingManifests")?.as_array());
    let own = lists.flatten().find(|manifest| manifest["identification"]["speakerUri"] == *reply.sender);
    Ok(own.cloned().unwrap_or_else(|| envelope::manifest(&json!({ "identification": { "speakerUri": reply.sender } }))))
}
