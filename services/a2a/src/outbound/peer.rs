//! A2A's methods as calls to one remote agent, in its dialect.

use std::time::Duration;

use a2a::{Message, StreamResponse, Task};
use crewbus_http::outgoing::{self, OutgoingClient, OutgoingError};
use crewbus_protocol::{
    a2a::{Dialect, MAX_PAGE_SIZE, RemoteAgent},
    limits,
};
use futures_util::{
    StreamExt,
    future::ready,
    stream::{self, BoxStream},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder, Response, header};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sse_stream::SseStream;

use crate::dialect::{Shape, lower, raise};

/// Of one answer, or one stream. A longer stream is dropped, and the task is read afresh.
const ANSWER_BYTES: usize = 4 * limits::MIB;
/// For every call but a send, which some agents answer only when they are done.
const PATIENCE: Duration = Duration::from_secs(30);
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub type Items = BoxStream<'static, Result<StreamResponse, OutgoingError>>;

#[derive(Clone)]
pub struct Peer {
    pub remote: RemoteAgent,
    http: OutgoingClient,
    pub trace: Option<String>,
}

fn segment(id: &str) -> String {
    utf8_percent_encode(id, ENCODED).to_string()
}

/// The result in a body, or its error.
fn unwrap<T: DeserializeOwned>(mut body: Value, shape: Shape, dialect: Dialect) -> Result<T, OutgoingError> {
    if let Some(error) = body.get("error").filter(|error| !error.is_null()) {
        return Err(OutgoingError::Refused(error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned)));
    }
    if !dialect.is_rest() {
        body = body.get_mut("result").map(Value::take).unwrap_or_default();
    }
    raise(&mut body, shape, dialect);
    serde_json::from_value(body).map_err(|error| OutgoingError::InvalidResponse(format!("it is not A2A ({error})")))
}

impl Peer {
    pub fn new(remote: RemoteAgent, http: OutgoingClient) -> Self {
        Self { remote, http, trace: None }
    }

    pub fn scrub(&self, text: &str) -> String {
        self.http.redact_text(&self.remote.address, text)
    }

    /// `names` are the method's in 1.0 and 0.3, and `route` is its REST form.
    fn request(
        &self,
        names: [&str; 2],
        route: (Method, String),
        mut params: Value,
    ) -> Result<RequestBuilder, OutgoingError> {
        let RemoteAgent { address, dialect, tenant, .. } = &self.remote;
        let (method, url, body) = if dialect.is_rest() {
            let under = if dialect.is_old() { Some("v1".to_owned()) } else { tenant.as_deref().map(segment) };
            let parts = [Some(address.url.trim_end_matches('/').to_owned()), under, Some(route.1)];
            let body = if params.get("message").is_some() { params } else { json!({}) };
            (route.0, parts.into_iter().flatten().collect::<Vec<_>>().join("/"), body)
        } else {
            tenant.iter().for_each(|tenant| params["tenant"] = tenant.as_str().into());
            let name = names[usize::from(dialect.is_old())];
            (Method::POST, address.url.clone(), json!({ "jsonrpc": "2.0", "id": 1, "method": name, "params": params }))
        };
        let mut request = self.http.request(method.clone(), &url, address)?.header("A2A-Version", dialect.version());
        if let Some(trace) = &self.trace {
            request = request.header("traceparent", trace);
        }
        Ok(if method == Method::POST { outgoing::with_json(request, &body) } else { request })
    }

    async fn read<T: DeserializeOwned>(&self, response: Response, shape: Shape) -> Result<T, OutgoingError> {
        let status = response.status();
        match unwrap(outgoing::read_json(response, ANSWER_BYTES).await?, shape, self.remote.dialect) {
            Err(OutgoingError::InvalidResponse(_)) if !status.is_success() => {
                Err(OutgoingError::Refused(format!("its server says {status}")))
            }
            result => result,
        }
    }

    async fn call<T: DeserializeOwned>(&self, request: RequestBuilder, shape: Shape) -> Result<T, OutgoingError> {
        self.read(outgoing::send(request.timeout(PATIENCE)).await?, shape).await
    }

    /// A plain answer is a stream of one.
    async fn items(&self, request: RequestBuilder) -> Result<Items, OutgoingError> {
        let accepted = if self.remote.streams { "text/event-stream, application/json" } else { "application/json" };
        let (response, dialect) =
            (outgoing::send(request.header(header::ACCEPT, accepted)).await?, self.remote.dialect);
        let kind = response.headers().get(header::CONTENT_TYPE);
        if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
            return Ok(stream::iter([self.read(response, Shape::Item).await]).boxed());
        }
        let bytes = response.bytes_stream().scan(0, |total, chunk| {
            *total += chunk.as_ref().map_or(0, |chunk| chunk.len());
            ready((*total <= ANSWER_BYTES).then_some(chunk))
        });
        let item = move |data: String| {
            let body =
                serde_json::from_str(&data).map_err(|_| OutgoingError::InvalidResponse("it is not JSON".to_owned()))?;
            unwrap(body, Shape::Item, dialect)
        };
        let events = SseStream::from_bytes_stream(bytes);
        Ok(events
            .filter_map(move |event| {
                ready(match event {
                    Ok(event) => event.data.map(item),
                    Err(_) => Some(Err(OutgoingError::NoResponse("its stream broke off".to_owned()))),
                })
            })
            .boxed())
    }

    pub async fn send(&self, message: &Message) -> Result<Items, OutgoingError> {
        let mut params = json!({ "message": message, "configuration": { "returnImmediately": true } });
        lower(&mut params, Shape::Send, self.remote.dialect, false);
        let (names, path) = match self.remote.streams {
            true => (["SendStreamingMessage", "message/stream"], "message:stream"),
            false => (["SendMessage", "message/send"], "message:send"),
        };
        self.items(self.request(names, (Method::POST, path.to_owned()), params)?).await
    }

    pub async fn subscribe(&self, id: &str) -> Result<Items, OutgoingError> {
        let method = if self.remote.dialect.is_old() { Method::GET } else { Method::POST };
        let route = (method, format!("tasks/{}:subscribe", segment(id)));
        let request = self.request(["SubscribeToTask", "tasks/resubscribe"], route, json!({ "id": id }))?;
        tokio::time::timeout(PATIENCE, self.items(request))
            .await
            .unwrap_or(Err(OutgoingError::NoResponse(String::new())))
    }

    pub async fn get(&self, id: &str) -> Result<Task, OutgoingError> {
        let route = (Method::GET, format!("tasks/{}", segment(id)));
        self.call(self.request(["GetTask", "tasks/get"], route, json!({ "id": id }))?, Shape::Task).await
    }

    /// A refusal most often means that it has ended already.
    pub async fn cancel(&self, id: &str) {
        let route = (Method::POST, format!("tasks/{}:cancel", segment(id)));
        let canceled = async {
            self.call::<Task>(self.request(["CancelTask", "tasks/cancel"], route, json!({ "id": id }))?, Shape::Task)
                .await
        };
        if let Err(trouble @ (OutgoingError::NotDelivered(_) | OutgoingError::NoResponse(_))) = canceled.await {
            tracing::warn!("{} was asked to cancel a task, and {}", self.remote.name, self.scrub(&trouble.to_string()));
        }
    }

    /// The id of the task that a message began, if it is among the agent's latest. Version 0.3 cannot list them.
    pub async fn find(&self, message_id: &str) -> Option<String> {
        let route = (Method::GET, format!("tasks?pageSize={MAX_PAGE_SIZE}&historyLength=20"));
        let params = json!({ "pageSize": MAX_PAGE_SIZE, "historyLength": 20 });
        let request = self.request(["ListTasks"; 2], route, params).ok().filter(|_| !self.remote.dialect.is_old())?;
        let listed: Value = self.call(request, Shape::Other).await.ok()?;
        let has_it =
            |task: &&Value| task["history"].as_array().into_iter().flatten().any(|one| one["messageId"] == message_id);
        Some(listed["tasks"].as_array()?.iter().find(has_it)?["id"].as_str()?.to_owned())
    }
}
