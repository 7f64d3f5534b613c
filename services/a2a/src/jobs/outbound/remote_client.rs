//! An A2A client for one remote agent. It speaks that agent's dialect, and returns the types of A2A 1.0.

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
use tokio::time::timeout;

use crate::dialect::{Shape, downgrade, upgrade};

/// The size of one response, or of one whole stream. A longer stream is dropped, and the task is read again.
const MAX_RESPONSE_BYTES: usize = 4 * limits::MIB;
/// For every call but a send, which some agents answer only when they are done.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How many of each task's latest messages are searched for one whose answer was lost.
const SEARCHED_HISTORY_LENGTH: usize = 20;
/// The characters that are percent-encoded when an id goes into a path.
const ENCODED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// What a remote agent sends about a task. A response that is not streamed is a stream of one item.
pub type UpdateStream = BoxStream<'static, Result<StreamResponse, OutgoingError>>;

#[derive(Clone)]
pub struct RemoteClient {
    pub agent: RemoteAgent,
    http: OutgoingClient,
    /// The W3C `traceparent` to send with each request.
    pub trace: Option<String>,
}

/// One call of a method, described for both bindings.
struct MethodCall {
    /// The method's name in JSON-RPC, in 1.0.
    name: &'static str,
    /// The method's name in JSON-RPC, in 0.3.
    old_name: &'static str,
    rest_method: Method,
    rest_path: String,
    params: Value,
}

impl RemoteClient {
    pub fn new(agent: RemoteAgent, http: OutgoingClient) -> Self {
        Self { agent, http, trace: None }
    }

    /// Hides the agent's credential, and anything else that looks like a secret, in text that came from the agent.
    pub fn redact(&self, text: &str) -> String {
        self.http.redact_text(&self.agent.address, text)
    }

    pub async fn send_message(&self, message: &Message) -> Result<UpdateStream, OutgoingError> {
        let mut params = json!({ "message": message, "configuration": { "returnImmediately": true } });
        downgrade(&mut params, Shape::SendRequest, self.agent.dialect);

        let streams = self.agent.streams;
        let request = self.build_request(MethodCall {
            name: if streams { "SendStreamingMessage" } else { "SendMessage" },
            old_name: if streams { "message/stream" } else { "message/send" },
            rest_method: Method::POST,
            rest_path: if streams { "message:stream" } else { "message:send" }.to_owned(),
            params,
        })?;
        self.open_stream(request).await
    }

    pub async fn subscribe_to_task(&self, id: &str) -> Result<UpdateStream, OutgoingError> {
        let request = self.build_request(MethodCall {
            name: "SubscribeToTask",
            old_name: "tasks/resubscribe",
            rest_method: if self.agent.dialect.is_old() { Method::GET } else { Method::POST },
            rest_path: format!("tasks/{}:subscribe", encode_segment(id)),
            params: json!({ "id": id }),
        })?;
        // A timeout on the request itself would also cut the stream short.
        match timeout(CALL_TIMEOUT, self.open_stream(request)).await {
            Ok(opened) => opened,
            Err(_) => Err(OutgoingError::NoResponse("it took too long".to_owned())),
        }
    }

    pub async fn get_task(&self, id: &str) -> Result<Task, OutgoingError> {
        let call = MethodCall {
            name: "GetTask",
            old_name: "tasks/get",
            rest_method: Method::GET,
            rest_path: format!("tasks/{}", encode_segment(id)),
            params: json!({ "id": id }),
        };
        self.call(call, Shape::Task).await
    }

    /// It logs a warning if the agent does not answer. A refusal is ignored, since it most often means that the task has
    /// ended already.
    pub async fn cancel_task(&self, id: &str) {
        let call = MethodCall {
            name: "CancelTask",
            old_name: "tasks/cancel",
            rest_method: Method::POST,
            rest_path: format!("tasks/{}:cancel", encode_segment(id)),
            params: json!({ "id": id }),
        };
        let result = self.call::<Task>(call, Shape::Task).await;
        if let Err(error @ (OutgoingError::NotDelivered(_) | OutgoingError::NoResponse(_))) = result {
            tracing::warn!("{} was asked to cancel a task, and {}", self.agent.name, self.redact(&error.to_string()));
        }
    }

    /// The id of the task that a message began. Returns `None` unless the agent lists it among its latest tasks.
    pub async fn find_task_by_message(&self, message_id: &str) -> Option<String> {
        // Version 0.3 cannot list tasks.
        if self.agent.dialect.is_old() {
            return None;
        }

        let call = MethodCall {
            name: "ListTasks",
            old_name: "ListTasks",
            rest_method: Method::GET,
            rest_path: format!("tasks?pageSize={MAX_PAGE_SIZE}&historyLength={SEARCHED_HISTORY_LENGTH}"),
            params: json!({ "pageSize": MAX_PAGE_SIZE, "historyLength": SEARCHED_HISTORY_LENGTH }),
        };
        let page: Value = self.call(call, Shape::Other).await.ok()?;
        let task = page["tasks"].as_array()?.iter().find(|task| has_message(task, message_id))?;
        task["id"].as_str().map(str::to_owned)
    }

    async fn call<T: DeserializeOwned>(&self, call: MethodCall, result_shape: Shape) -> Result<T, OutgoingError> {
        let request = self.build_request(call)?.timeout(CALL_TIMEOUT);
        let response = outgoing::send(request).await?;
        self.read_response(response, result_shape).await
    }

    fn build_request(&self, call: MethodCall) -> Result<RequestBuilder, OutgoingError> {
        if self.agent.dialect.is_rest() { self.build_rest_request(call) } else { self.build_json_rpc_request(call) }
    }

    fn build_rest_request(&self, call: MethodCall) -> Result<RequestBuilder, OutgoingError> {
        let base = self.agent.address.url.trim_end_matches('/');
        let path = &call.rest_path;
        let url = if self.agent.dialect.is_old() {
            format!("{base}/v1/{path}")
        } else if let Some(tenant) = &self.agent.tenant {
            format!("{base}/{}/{path}", encode_segment(tenant))
        } else {
            format!("{base}/{path}")
        };

        let request = self.start_request(call.rest_method.clone(), &url)?;
        if call.rest_method != Method::POST {
            return Ok(request);
        }
        // Only a send has parameters that are not in the path.
        let body = if call.params.get("message").is_some() { call.params } else { json!({}) };
        Ok(outgoing::with_json(request, &body))
    }

    fn build_json_rpc_request(&self, call: MethodCall) -> Result<RequestBuilder, OutgoingError> {
        let mut params = call.params;
        if let Some(tenant) = &self.agent.tenant {
            params["tenant"] = tenant.as_str().into();
        }
        let name = if self.agent.dialect.is_old() { call.old_name } else { call.name };
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": name, "params": params });

        let request = self.start_request(Method::POST, &self.agent.address.url)?;
        Ok(outgoing::with_json(request, &body))
    }

    /// A request with the headers that every call has.
    fn start_request(&self, method: Method, url: &str) -> Result<RequestBuilder, OutgoingError> {
        let mut request = self.http.request(method, url, &self.agent.address)?;
        request = request.header("A2A-Version", self.agent.dialect.version());
        if let Some(trace) = &self.trace {
            request = request.header("traceparent", trace);
        }
        Ok(request)
    }

    async fn read_response<T: DeserializeOwned>(&self, response: Response, shape: Shape) -> Result<T, OutgoingError> {
        let status = response.status();
        let body = outgoing::read_json(response, MAX_RESPONSE_BYTES).await?;
        match parse_result(body, shape, self.agent.dialect) {
            // When a failure's body is not A2A, its HTTP status says more.
            Err(OutgoingError::InvalidResponse(_)) if !status.is_success() => {
                Err(OutgoingError::Refused(format!("its server says {status}")))
            }
            result => result,
        }
    }

    async fn open_stream(&self, request: RequestBuilder) -> Result<UpdateStream, OutgoingError> {
        let accepted = if self.agent.streams { "text/event-stream, application/json" } else { "application/json" };
        let response = outgoing::send(request.header(header::ACCEPT, accepted)).await?;

        let content_type = response.headers().get(header::CONTENT_TYPE);
        if content_type.is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream")) {
            return Ok(read_event_stream(response, self.agent.dialect));
        }
        let only_item = self.read_response(response, Shape::StreamItem).await;
        Ok(stream::iter([only_item]).boxed())
    }
}

/// Reads server-sent events, up to [`MAX_RESPONSE_BYTES`].
fn read_event_stream(response: Response, dialect: Dialect) -> UpdateStream {
    let mut total_bytes = 0;
    let chunks = response.bytes_stream().take_while(move |chunk| {
        if let Ok(bytes) = chunk {
            total_bytes += bytes.len();
        }
        ready(total_bytes <= MAX_RESPONSE_BYTES)
    });

    let items = SseStream::from_bytes_stream(chunks).filter_map(move |event| {
        let item = match event {
            Ok(event) => event.data.map(|data| parse_event_data(&data, dialect)),
            Err(_) => Some(Err(OutgoingError::NoResponse("its stream broke off".to_owned()))),
        };
        ready(item)
    });
    items.boxed()
}

fn parse_event_data(data: &str, dialect: Dialect) -> Result<StreamResponse, OutgoingError> {
    let body = serde_json::from_str(data).map_err(|_| OutgoingError::InvalidResponse("it is not JSON".to_owned()))?;
    parse_result(body, Shape::StreamItem, dialect)
}

/// Returns the result that a body has, or the error that it has instead.
fn parse_result<T: DeserializeOwned>(mut body: Value, shape: Shape, dialect: Dialect) -> Result<T, OutgoingError> {
    let error = &body["error"];
    if !error.is_null() {
        let message = error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned);
        return Err(OutgoingError::Refused(message));
    }

    let mut result = if dialect.is_rest() { body } else { body.get_mut("result").map(Value::take).unwrap_or_default() };
    upgrade(&mut result, shape, dialect);
    serde_json::from_value(result).map_err(|error| OutgoingError::InvalidResponse(format!("it is not A2A ({error})")))
}

fn has_message(task: &Value, message_id: &str) -> bool {
    task["history"].as_array().is_some_and(|history| history.iter().any(|message| message["messageId"] == message_id))
}

fn encode_segment(id: &str) -> String {
    utf8_percent_encode(id, ENCODED_IN_PATH).to_string()
}
