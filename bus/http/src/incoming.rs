//! What every HTTP route shares: who is calling, how a body is read, and how a refusal looks in HTTP.

use std::convert::Infallible;

use axum::{
    Json,
    body::{Body, Bytes},
    extract::{FromRef, FromRequestParts, Query, Request},
    http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};
use crewbus_nats::{Client, ClientPool};
use crewbus_protocol::{Code, Refusal, token::Token};
use serde::Deserialize;
use serde_json::Value;

/// Extracts a client that is connected with the request's own token.
///
/// It never rejects the request itself, because each protocol has its own format for the refusal.
pub struct CallerClient(pub Result<Client, Refusal>);

impl<State: Sync> FromRequestParts<State> for CallerClient
where
    ClientPool: FromRef<State>,
{
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, state: &State) -> Result<Self, Infallible> {
        let client = match read_token(parts) {
            Ok(token) => ClientPool::from_ref(state).client_for(&token).await,
            Err(refusal) => Err(refusal),
        };
        Ok(Self(client))
    }
}

fn read_token(parts: &Parts) -> Result<Token, Refusal> {
    #[derive(Deserialize)]
    struct TokenQuery {
        token: String,
    }

    // `OTEL_EXPORTER_OTLP_HEADERS` is percent-encoded, and Claude Code sends its values without decoding them.
    let header = authorization_header(&parts.headers).map(|header| header.replacen("Bearer%20", "Bearer ", 1));
    let from_header = Token::from_bearer(header.as_deref());
    // A browser's `EventSource` cannot set a header, so ASP's observers may put the token in the query string.
    let is_asp_read = parts.method == Method::GET && parts.uri.path().starts_with("/v1/");
    if from_header.is_err()
        && is_asp_read
        && let Ok(Query(TokenQuery { token })) = Query::try_from_uri(&parts.uri)
    {
        return Token::from_bearer(Some(&format!("Bearer {token}")));
    }
    from_header
}

pub fn authorization_header(headers: &HeaderMap) -> Option<&str> {
    header_text(headers, header::AUTHORIZATION)
}

fn header_text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// Middleware that refuses requests from the web pages of other origins.
///
/// There are no cookies, so such a page has no token to send in any case. This is a second line of defence.
pub async fn refuse_cross_origin(request: Request, next: Next) -> Response {
    if is_cross_origin(&request) {
        return HttpRefusal(Code::Forbidden.because("only the bus's own pages may call it from a browser"))
            .into_response();
    }
    next.run(request).await
}

fn is_cross_origin(request: &Request) -> bool {
    let Some(origin) = header_text(request.headers(), header::ORIGIN) else { return false };
    let origin_host = origin.split_once("://").map(|(_, host)| host);
    let authority = request.uri().authority().map(|authority| authority.as_str());
    let own_host = header_text(request.headers(), header::HOST).or(authority);
    origin_host != own_host
}

/// The URL at which callers reach the HTTP port.
#[derive(Clone)]
pub struct PublicUrl {
    /// The address that the port listens on or, behind a proxy, the one that the operator has configured.
    pub url: String,
    /// Whether the operator configured `url`.
    pub is_configured: bool,
}

impl PublicUrl {
    /// The URL to show to one caller. Unless one is configured, it has the host that the caller has just used.
    pub fn for_request(&self, headers: &HeaderMap) -> String {
        if !self.is_configured
            && let Some(host) = header_text(headers, header::HOST)
            && let Some((scheme, _)) = self.url.split_once("://")
        {
            return format!("{scheme}://{host}");
        }
        self.url.clone()
    }
}

/// Reads a whole request body of at most `max_bytes`.
pub async fn read_body(body: Body, max_bytes: usize) -> Result<Bytes, Refusal> {
    axum::body::to_bytes(body, max_bytes).await.map_err(|_| body_too_large(max_bytes))
}

pub fn body_too_large(max_bytes: usize) -> Refusal {
    Code::TooLarge
        .because(format!("the body is over {max_bytes} bytes; send less at a time"))
        .with_detail("limit", max_bytes)
}

pub fn parse_json<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Refusal> {
    serde_json::from_slice(bytes).map_err(|error| Code::Invalid.because(format!("the body cannot be read: {error}")))
}

pub fn http_status(refusal: &Refusal) -> StatusCode {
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

/// Makes a response that has the refusal's status and headers, and the given body.
pub fn refusal_response(refusal: &Refusal, body: impl IntoResponse) -> Response {
    let mut response = (http_status(refusal), body).into_response();
    if refusal.code.is_transient() {
        let wait_ms = refusal.details.get("retry_after_ms").and_then(Value::as_u64).unwrap_or(1);
        response.headers_mut().insert(header::RETRY_AFTER, wait_ms.div_ceil(1_000).into());
    } else if refusal.code == Code::Unauthenticated {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

/// A refusal as an HTTP response whose body is the bus's own JSON.
pub struct HttpRefusal(pub Refusal);

impl From<Refusal> for HttpRefusal {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for HttpRefusal {
    fn into_response(self) -> Response {
        refusal_response(&self.0, Json(serde_json::json!({ "ok": false, "error": self.0 })))
    }
}
