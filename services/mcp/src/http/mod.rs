//! The route `/mcp`, which serves the tools over HTTP.
//!
//! Each request goes to the bus with the caller's own bearer token, so the route gives a caller no extra rights.

mod agent_run;
mod remote_checkout;
mod sessions;

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Body,
    extract::{Query, Request, State},
    http::{Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::any,
};
use crewbus_nats::ClientPool;
use crewbus_protocol::{Code, Refusal, limits, token::Token};
use futures_util::StreamExt;
use rmcp::{
    RoleServer,
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::local::LocalSessionManager,
    },
};

use self::{
    remote_checkout::RemoteCheckout,
    sessions::{IDLE_TIMEOUT, OpenRequest, Sessions},
};
use crate::{
    caller::{Caller, CallerResolver},
    server::{McpServer, refusal_json},
};

#[derive(Clone)]
struct RouteState {
    sessions: Arc<Sessions>,
    transport: StreamableHttpService<McpServer<CallerFromRequest>, LocalSessionManager>,
}

/// Finds the caller that [`handle`] has attached to the HTTP request.
struct CallerFromRequest;

impl CallerResolver for CallerFromRequest {
    async fn resolve(&self, request: &RequestContext<RoleServer>) -> Result<Caller, Refusal> {
        let http_request = request.extensions.get::<Parts>();
        let caller = http_request.and_then(|parts| parts.extensions.get::<Caller>());
        Ok(caller.expect("each request is given its caller").clone())
    }
}

pub fn routes(clients: ClientPool) -> Router {
    let mut session_manager = LocalSessionManager::default();
    session_manager.session_config.keep_alive = Some(IDLE_TIMEOUT);

    // Any `Host` is allowed, because a page that uses DNS rebinding still has no token. `Origin` is checked, because no
    // web page has a reason to call this route.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .enforce_origin_validation()
        .with_max_request_body_bytes(limits::MIB);
    let new_server = || Ok(McpServer { resolver: CallerFromRequest });
    let transport = StreamableHttpService::new(new_server, Arc::new(session_manager), config);

    let state = RouteState { sessions: Arc::new(Sessions::new(clients)), transport };
    Router::new().route("/mcp", any(handle)).with_state(state)
}

async fn handle(
    State(state): State<RouteState>,
    Query(checkout): Query<RemoteCheckout>,
    mut request: Request,
) -> Response {
    let authorization = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let mut open_request = match authenticate(authorization, &state.sessions).await {
        Ok(open_request) => open_request,
        Err(refusal) => return refusal_response(&refusal),
    };

    let caller = Caller { client: open_request.client().clone(), checkout: Arc::new(checkout), ttl: IDLE_TIMEOUT };
    request.extensions_mut().insert(caller);

    // A GET opens the client's long-lived stream, and a DELETE closes its session.
    let is_stream_or_close = matches!(*request.method(), Method::GET | Method::DELETE);
    let response = state.transport.handle(request).await;
    if is_stream_or_close && response.status().is_success() {
        open_request.treat_end_as_disconnect();
    }
    response.map(|body| keep_open_until_dropped(Body::new(body), open_request))
}

async fn authenticate(authorization: Option<&str>, sessions: &Sessions) -> Result<OpenRequest, Refusal> {
    let token = Token::from_bearer(authorization)?;
    sessions.open_request(&token).await
}

/// Makes the response's body own the request, so that the request counts as open for as long as the body streams.
fn keep_open_until_dropped(body: Body, open_request: OpenRequest) -> Body {
    let stream = body.into_data_stream().inspect(move |_| {
        let _owned_by_stream = &open_request;
    });
    Body::from_stream(stream)
}

fn refusal_response(refusal: &Refusal) -> Response {
    let body = Json(refusal_json(refusal));
    match refusal.code {
        Code::Unauthenticated => {
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], body).into_response()
        }
        Code::Forbidden => (StatusCode::FORBIDDEN, body).into_response(),
        _ => (StatusCode::SERVICE_UNAVAILABLE, body).into_response(),
    }
}
