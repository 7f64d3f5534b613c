//! Error responses in the form that ASP's clients read.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use crewbus_http::incoming::refusal_response;
use crewbus_protocol::{Code, Refusal};
use serde_json::json;

/// A refusal that is sent as `{"error": message, "code": code}`.
pub struct AspError(Refusal);

impl From<Refusal> for AspError {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for AspError {
    fn into_response(self) -> Response {
        let Self(refusal) = self;
        refusal_response(&refusal, Json(json!({ "error": refusal.message, "code": refusal.code })))
    }
}

pub async fn unknown_route() -> AspError {
    AspError(Code::NotFound.because("there is no such route"))
}
