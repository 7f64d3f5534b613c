//! Writes a method's result, or an error, as an HTTP response in the caller's dialect.

use std::{convert::Infallible, time::Duration};

use axum::{
    Json,
    http::{StatusCode, header},
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use crewbus_http::incoming;
use crewbus_protocol::{Refusal, a2a::Dialect};
use futures_util::StreamExt;
use serde_json::{Value, json};

use super::{
    error::RequestError,
    task_stream::{StreamItem, TaskStream},
};
use crate::dialect::{Shape, downgrade, downgrade_last_item};

/// Some clients give up on a stream after five seconds of silence.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(2);

/// What a method returns, as A2A 1.0 has it.
pub enum MethodResult {
    Single(Shape, Value),
    Stream(TaskStream),
}

/// How to answer one request.
#[derive(Clone)]
pub struct ResponseFormat {
    pub dialect: Dialect,
    /// The id of a JSON-RPC request. It is `null` until that is known, and for REST.
    pub request_id: Value,
}

impl ResponseFormat {
    pub fn result_response(&self, result: MethodResult) -> Response {
        match result {
            MethodResult::Single(shape, mut value) => {
                downgrade(&mut value, shape, self.dialect);
                let content_type =
                    if self.dialect == Dialect::Rest { "application/a2a+json" } else { "application/json" };
                ([(header::CONTENT_TYPE, content_type)], self.result_body(value)).into_response()
            }
            MethodResult::Stream(items) => {
                let format = self.clone();
                let events = items.map(move |item| Ok::<_, Infallible>(format.stream_event(item)));
                Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE_INTERVAL)).into_response()
            }
        }
    }

    pub fn error_response(&self, error: &RequestError) -> Response {
        let body = Json(error.body(self.dialect, &self.request_id));
        if let Some(refusal) = error.unmapped_refusal() {
            return incoming::refusal_response(refusal, body);
        }
        // JSON-RPC reports an error in the body alone.
        let status = if self.dialect.is_rest() { error.http_status() } else { StatusCode::OK };
        (status, body).into_response()
    }

    fn stream_event(&self, item: Result<StreamItem, Refusal>) -> Event {
        match item {
            Ok(StreamItem { mut json, is_last }) => {
                if is_last {
                    downgrade_last_item(&mut json, self.dialect);
                } else {
                    downgrade(&mut json, Shape::StreamItem, self.dialect);
                }
                Event::default().data(self.result_body(json))
            }
            Err(refusal) => {
                let body = RequestError::from(refusal).body(self.dialect, &self.request_id);
                Event::default().event("error").data(body.to_string())
            }
        }
    }

    fn result_body(&self, result: Value) -> String {
        if self.dialect.is_rest() {
            result.to_string()
        } else {
            json!({ "jsonrpc": "2.0", "id": self.request_id, "result": result }).to_string()
        }
    }
}
