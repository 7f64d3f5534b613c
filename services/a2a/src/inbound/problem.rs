//! A refusal as A2A's error, in each binding's form.

use a2a::{A2AError, error_code::*, error_reason};
use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use crewbus_http::incoming;
use crewbus_protocol::{Code, Refusal, a2a::Dialect};
use serde_json::{Value, json};

pub struct Problem {
    error: A2AError,
    /// One that A2A has no code for, and that HTTP's status must tell.
    beyond: Option<Box<Refusal>>,
}

impl From<A2AError> for Problem {
    fn from(error: A2AError) -> Self {
        Self { error, beyond: None }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal.code {
            Code::NotFound => TASK_NOT_FOUND,
            Code::Invalid | Code::TooLarge | Code::UnknownAgent => INVALID_PARAMS,
            Code::TaskFinished | Code::AlreadyDecided => UNSUPPORTED_OPERATION,
            _ => INTERNAL_ERROR,
        };
        let error = A2AError::new(code, refusal.message.clone());
        Self { error, beyond: (code == INTERNAL_ERROR).then(|| refusal.into()) }
    }
}

impl Problem {
    fn status(&self) -> StatusCode {
        match &self.beyond {
            Some(refusal) => incoming::http_status(refusal),
            None if self.error.code == METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
            None => StatusCode::from_u16(self.error.http_status_code()).expect("it is a status"),
        }
    }

    /// `id` is that of a JSON-RPC request.
    pub fn body(&self, dialect: Dialect, id: &Value) -> Value {
        let (A2AError { code, message, .. }, status) = (&self.error, self.status().as_u16());
        let (reason, kind) = (error_reason(*code), "type.googleapis.com/google.rpc.ErrorInfo");
        let details = json!([{ "@type": kind, "reason": reason, "domain": "a2a-protocol.org" }]);
        let name = match status {
            400 if (VERSION_NOT_SUPPORTED..=TASK_NOT_FOUND).contains(code) => "FAILED_PRECONDITION",
            400 => "INVALID_ARGUMENT",
            401 => "UNAUTHENTICATED",
            403 => "PERMISSION_DENIED",
            404 => "NOT_FOUND",
            429 => "RESOURCE_EXHAUSTED",
            503 => "UNAVAILABLE",
            _ => "FAILED_PRECONDITION",
        };
        match dialect {
            Dialect::Rest => {
                json!({ "error": { "code": status, "status": name, "message": message, "details": details } })
            }
            Dialect::OldRest => {
                let words = reason.split('_').map(|word| word[..1].to_owned() + &word[1..].to_lowercase());
                let kind = words.collect::<String>().trim_end_matches("Error").to_owned() + "Error";
                json!({ "code": code, "type": kind, "message": message })
            }
            _ => json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message, "data": details } }),
        }
    }

    pub fn respond(&self, dialect: Dialect, id: &Value) -> Response {
        let body = Json(self.body(dialect, id));
        match &self.beyond {
            Some(refusal) => incoming::refusal_response(refusal, body),
            None => (if dialect.is_rest() { self.status() } else { StatusCode::OK }, body).into_response(),
        }
    }
}
