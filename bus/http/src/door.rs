//! What every route shares: who is calling, how large a body may be, and how a refusal looks in HTTP.

use std::convert::Infallible;

use axum::{
    Json,
    body::{Body, Bytes},
    extract::{FromRef, FromRequestParts, Query, Request},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};
use crewbus_nats::{Callers, Client};
use crewbus_protocol::{Code, Refusal, token::Token};
use serde::Deserialize;
use serde_json::{Value, json};

/// A connection with the request's own token. Each protocol words the refusal in its own way.
pub struct Caller(pub Result<Client, Refusal>);

/// Where callers reach this port.
#[derive(Clone)]
pub struct Origin {
    /// What it listens on, or what the operator says that a proxy makes of that.
    pub url: String,
    pub is_given: bool,
}

impl Origin {
    /// Unless the operator has said, a caller is told the host that it has just used.
    pub fn of(&self, headers: &HeaderMap) -> String {
        let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).filter(|_| !self.is_given);
        host.zip(self.url.split_once("://"))
            .map_or(self.url.clone(), |(host, (scheme, _))| format!("{scheme}://{host}"))
    }
}

#[derive(Deserialize)]
struct InQuery {
    token: String,
}

pub fn authorization(headers: &HeaderMap) -> Option<&str> {
    headers.get(header::AUTHORIZATION)?.to_str().ok()
}

impl<S: Sync> FromRequestParts<S> for Caller
where
    Callers: FromRef<S>,
{
    type Rejection = Infallible;

    /// A browser's `EventSource` cannot set a header, so ASP's observers may put the token in the address.
    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Infallible> {
        let is_observing = parts.method == Method::GET && parts.uri.path().starts_with("/v1/");
        let token = Token::from_bearer(authorization(&parts.headers)).or_else(|refusal| {
            let Query(InQuery { token }) =
                Query::try_from_uri(&parts.uri).ok().filter(|_| is_observing).ok_or(refusal)?;
            Token::from_bearer(Some(&format!("Bearer {token}")))
        });
        Ok(Self(async { Callers::from_ref(state).of(&token?).await }.await))
    }
}

pub fn status_of(refusal: &Refusal) -> StatusCode {
    match refusal.code {
        Code::Invalid => StatusCode::BAD_REQUEST,
        Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::Forbidden if refusal.details.contains_key("outranked_by") => StatusCode::CONFLICT,
        Code::Forbidden | Code::AgentQuarantined => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::RateLimited => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::CONFLICT,
    }
}

/// With the status and the headers that go with it.
pub fn refuse(refusal: &Refusal, body: impl IntoResponse) -> Response {
    let mut response = (status_of(refusal), body).into_response();
    if refusal.code.is_transient() {
        let wait_ms = refusal.details.get("retry_after_ms").and_then(Value::as_u64).unwrap_or(1);
        response.headers_mut().insert(header::RETRY_AFTER, wait_ms.div_ceil(1_000).into());
    } else if refusal.code == Code::Unauthenticated {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

/// A refusal in the bus's own JSON.
pub struct Refused(pub Refusal);

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        refuse(&self.0, Json(json!({ "ok": false, "error": self.0 })))
    }
}

pub fn too_large(limit: usize) -> Refusal {
    Code::TooLarge.because(format!("the body is over {limit} bytes; send less at a time")).with("limit", limit)
}

pub async fn read(body: Body, limit: usize) -> Result<Bytes, Refusal> {
    axum::body::to_bytes(body, limit).await.map_err(|_| too_large(limit))
}

pub fn json<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Refusal> {
    serde_json::from_slice(bytes).map_err(|error| Code::Invalid.because(format!("the body cannot be read: {error}")))
}

fn is_foreign(request: &Request) -> bool {
    let text = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    let own = text(header::HOST).or(request.uri().authority().map(|authority| authority.as_str()));
    text(header::ORIGIN).is_some_and(|origin| origin.split_once("://").map(|(_, host)| host) != own)
}

/// A page of another origin has no token to send, since there are no cookies. It is turned away all the same.
pub async fn refuse_other_origins(request: Request, next: Next) -> Response {
    if is_foreign(&request) {
        return Refused(Code::Forbidden.because("only the bus's own pages may call it from a browser")).into_response();
    }
    next.run(request).await
}
