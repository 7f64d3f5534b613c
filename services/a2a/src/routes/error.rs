//! Why a request failed, and the body that says so in each dialect.

use a2a::{A2AError, error_code, error_reason};
use axum::http::StatusCode;
use crewbus_http::incoming;
use crewbus_protocol::{Code, Refusal, a2a::Dialect};
use serde_json::{Value, json};

/// One of A2A's errors, or a refusal from the bus that has been mapped to one.
pub struct RequestError {
    error: A2AError,
    /// The refusal, if A2A has no code for it, such as `unauthenticated`. Then only the HTTP status says what it is.
    unmapped_refusal: Option<Box<Refusal>>,
}

impl From<A2AError> for RequestError {
    fn from(error: A2AError) -> Self {
        Self { error, unmapped_refusal: None }
    }
}

impl From<Refusal> for RequestError {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal.code {
            Code::NotFound => error_code::TASK_NOT_FOUND,
            Code::Invalid | Code::TooLarge | Code::UnknownAgent => error_code::INVALID_PARAMS,
            Code::TaskFinished | Code::AlreadyDecided => error_code::UNSUPPORTED_OPERATION,
            _ => {
                let error = A2AError::new(error_code::INTERNAL_ERROR, refusal.message.clone());
                return Self { error, unmapped_refusal: Some(Box::new(refusal)) };
            }
        };
        A2AError::new(code, refusal.message).into()
    }
}

impl RequestError {
    pub fn unmapped_refusal(&self) -> Option<&Refusal> {
        self.unmapped_refusal.as_deref()
    }

    pub fn http_status(&self) -> StatusCode {
        match &self.unmapped_refusal {
            Some(refusal) => incoming::http_status(refusal),
            None if self.error.code == error_code::METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
            None => StatusCode::from_u16(self.error.http_status_code()).expect("each A2A error has a valid status"),
        }
    }

    /// Only JSON-RPC uses `request_id`.
    pub fn body(&self, dialect: Dialect, request_id: &Value) -> Value {
        let A2AError { code, message, .. } = &self.error;
        let reason = error_reason(*code);
        let details = json!([{
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": reason,
            "domain": "a2a-protocol.org",
        }]);

        match dialect {
            Dialect::Rest => json!({
                "error": {
                    "code": self.http_status().as_u16(),
                    "status": self.grpc_status_name(),
                    "message": message,
                    "details": details,
                },
            }),
            Dialect::OldRest => json!({ "code": code, "type": old_error_type(reason), "message": message }),
            Dialect::JsonRpc | Dialect::OldJsonRpc => json!({
                "jsonrpc": "2.0",
                "id": request_id,
                "error": { "code": code, "message": message, "data": details },
            }),
        }
    }

    /// The REST binding of 1.0 uses Google's error format, which names a gRPC status.
    fn grpc_status_name(&self) -> &'static str {
        // These are A2A's own codes. The others are JSON-RPC's.
        let is_a2a_code = (error_code::VERSION_NOT_SUPPORTED..=error_code::TASK_NOT_FOUND).contains(&self.error.code);
        match self.http_status() {
            StatusCode::BAD_REQUEST if !is_a2a_code => "INVALID_ARGUMENT",
            StatusCode::UNAUTHORIZED => "UNAUTHENTICATED",
            StatusCode::FORBIDDEN => "PERMISSION_DENIED",
            StatusCode::NOT_FOUND => "NOT_FOUND",
            StatusCode::TOO_MANY_REQUESTS => "RESOURCE_EXHAUSTED",
            StatusCode::SERVICE_UNAVAILABLE => "UNAVAILABLE",
            _ => "FAILED_PRECONDITION",
        }
    }
}

/// For example, `TASK_NOT_FOUND` becomes `TaskNotFoundError`, and `PARSE_ERROR` becomes `ParseError`.
fn old_error_type(reason: &str) -> String {
    let mut name = String::new();
    for word in reason.split('_') {
        let (initial, rest) = word.split_at(1);
        name.push_str(initial);
        name.push_str(&rest.to_lowercase());
    }
    format!("{}Error", name.trim_end_matches("Error"))
}
