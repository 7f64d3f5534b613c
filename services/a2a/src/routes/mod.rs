//! The HTTP routes: `/a2a` and the agent cards. They keep no task in memory, so any gateway can serve any task.
//!
//! A request to `/a2a` takes three steps:
//!
//! 1. [`bindings`] parses it, in any dialect, into a method with the parameters of A2A 1.0.
//! 2. [`methods`] carries that out on the bus, with the caller's own token.
//! 3. [`response`] writes the result or the error in the caller's dialect.

mod bindings;
mod cards;
mod error;
mod methods;
mod response;
mod task_stream;

use std::sync::Arc;

use a2a::A2AError;
use axum::{
    Json, Router,
    body::Body,
    extract::{FromRef, Path, Query, Request, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use crewbus_http::incoming::{self, CallerClient, HttpRefusal, PublicUrl};
use crewbus_nats::{Client, ClientPool, ServiceConnections};
use crewbus_protocol::{Code, Name, Refusal, Workspace, a2a::Dialect, limits, sha256, shorten, subject::TRACE_HEADER};
use serde_json::{Value, json};

use self::{
    cards::{AgentCards, CardFormat},
    error::RequestError,
    methods::MethodHandler,
    response::ResponseFormat,
};
use crate::{card::CARD_PATH, settings::Setting};

/// It is well over the limit on a message's text, because Base64 and JSON make a body larger than the text in it.
const MAX_BODY_BYTES: usize = limits::MIB;
/// The name of the header, and of the query parameter, in which a caller says which version of A2A it speaks.
const VERSION_HEADER: &str = "a2a-version";

#[derive(Clone)]
struct RouteState {
    clients: ClientPool,
    cards: Arc<AgentCards>,
    settings: Arc<Setting>,
}

impl FromRef<RouteState> for ClientPool {
    fn from_ref(state: &RouteState) -> Self {
        state.clients.clone()
    }
}

/// The adapter's routes. The card that needs no token is that of `public_workspace`. In every other request, the token
/// says which workspace is meant.
pub fn routes(
    connections: ServiceConnections,
    public_workspace: Workspace,
    clients: ClientPool,
    public_url: PublicUrl,
    settings: Setting,
) -> Router {
    let cards = AgentCards::new(connections, public_workspace, public_url, &settings);
    Router::new()
        .route("/.well-known/agent-card.json", get(serve_public_card))
        .route("/a2a/.well-known/agent-card.json", get(serve_public_card))
        .route("/a2a", any(serve))
        .route("/a2a/", any(serve))
        .route("/a2a/{*path}", any(serve))
        .with_state(RouteState { clients, cards: Arc::new(cards), settings: Arc::new(settings) })
}

/// What the part of a path after `/a2a` says. Its form is `[agents/NAME/][v1/]SEGMENTS`.
struct Route<'a> {
    /// The exposed agent that is addressed. With `None`, it is the whole crew.
    agent: Option<&'a str>,
    /// For JSON-RPC this is always 1.0, since only the body shows the version.
    dialect: Dialect,
    segments: &'a [&'a str],
}

impl<'a> Route<'a> {
    fn parse(mut segments: &'a [&'a str]) -> Self {
        let mut agent = None;
        if let ["agents", name, rest @ ..] = segments {
            agent = Some(*name);
            segments = rest;
        }
        match segments {
            [] => Self { agent, dialect: Dialect::JsonRpc, segments },
            ["v1", rest @ ..] => Self { agent, dialect: Dialect::OldRest, segments: rest },
            _ => Self { agent, dialect: Dialect::Rest, segments },
        }
    }
}

async fn serve(
    State(state): State<RouteState>,
    caller: CallerClient,
    path: Option<Path<String>>,
    request: Request,
) -> Response {
    let path = path.map(|Path(path)| path).unwrap_or_default();
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    let route = Route::parse(&segments);

    let mut format = ResponseFormat { dialect: route.dialect, request_id: Value::Null };
    match handle_request(&state, caller, route, request, &mut format).await {
        Ok(response) => response,
        Err(error) => format.error_response(&error),
    }
}

/// It updates `format` as soon as the body has been parsed, so that any later error has the right dialect and id.
async fn handle_request(
    state: &RouteState,
    CallerClient(client): CallerClient,
    route: Route<'_>,
    request: Request,
    format: &mut ResponseFormat,
) -> Result<Response, RequestError> {
    let (parts, body) = request.into_parts();
    let headers = &parts.headers;
    let trace = non_empty(header_text(headers, TRACE_HEADER).to_owned());
    let client = client?.with_traceparent(trace);
    let agent = route.agent.map(str::parse).transpose().map_err(|problem| Refusal::invalid("agent", problem))?;

    if route.segments.join("/") == CARD_PATH {
        return serve_card_with_token(&state.cards, &client, agent.as_ref(), headers).await;
    }

    let body = read_json_body(body, route.dialect).await?;
    if !route.dialect.is_rest() {
        format.dialect = bindings::json_rpc_dialect(&body);
        format.request_id = bindings::json_rpc_id(&body).cloned().unwrap_or_default();
    }
    let Query(query) = Query::<Vec<_>>::try_from_uri(&parts.uri).unwrap_or_default();
    require_supported_version(headers, &query)?;

    let dialect = format.dialect;
    let call = if dialect.is_rest() {
        bindings::parse_rest(parts.method.as_str(), route.segments, query, body, dialect)?
    } else {
        bindings::parse_json_rpc(body)?
    };
    let handler = MethodHandler { client, agent, dialect, headers, cards: &state.cards, settings: &state.settings };
    let result = handler.handle(call).await?;
    Ok(format.result_response(result))
}

/// In REST, a request with no body has no parameters there.
async fn read_json_body(body: Body, dialect: Dialect) -> Result<Value, RequestError> {
    let bytes = incoming::read_body(body, MAX_BODY_BYTES).await?;
    if bytes.is_empty() && dialect.is_rest() {
        return Ok(json!({}));
    }
    incoming::parse_json(&bytes).map_err(|refusal| A2AError::parse_error(refusal.message).into())
}

/// A caller need not name a version. If it does, a patch number is ignored.
fn require_supported_version(headers: &HeaderMap, query: &[(String, String)]) -> Result<(), A2AError> {
    let version = match query.iter().find(|(name, _)| name.eq_ignore_ascii_case(VERSION_HEADER)) {
        Some((_, version)) => version,
        None => header_text(headers, VERSION_HEADER),
    };
    let major_and_minor: Vec<_> = version.split('.').take(2).collect();
    match major_and_minor[..] {
        [""] | ["1", "0"] | ["0", "3"] => Ok(()),
        _ => Err(A2AError::version_not_supported(&format!("{}; use 1.0 or 0.3", shorten(version, 20)))),
    }
}

async fn serve_public_card(State(state): State<RouteState>, headers: HeaderMap) -> Result<Response, HttpRefusal> {
    let card = state.cards.public_card(&headers, requested_card_format(&headers)).await?;
    Ok(cacheable_response(&card, &headers))
}

async fn serve_card_with_token(
    cards: &AgentCards,
    client: &Client,
    agent: Option<&Name>,
    headers: &HeaderMap,
) -> Result<Response, RequestError> {
    match cards.card_for_caller(client, agent, headers, requested_card_format(headers)).await {
        Ok(card) => Ok(cacheable_response(&card, headers)),
        Err(refusal) if refusal.code == Code::UnknownAgent => {
            Ok(HttpRefusal(Code::NotFound.because(refusal.message)).into_response())
        }
        Err(refusal) => Err(refusal.into()),
    }
}

/// A caller that has not said that it speaks 1.0 may need the fields of 0.3.
fn requested_card_format(headers: &HeaderMap) -> CardFormat {
    if header_text(headers, VERSION_HEADER).starts_with("1.") { CardFormat::Current } else { CardFormat::WithOldFields }
}

fn cacheable_response(card: &Value, request_headers: &HeaderMap) -> Response {
    let etag = format!("\"{}\"", &sha256(card.to_string())[..32]);
    let cache_headers =
        [(header::ETAG, etag.as_str()), (header::CACHE_CONTROL, "private, max-age=60"), (header::VARY, VERSION_HEADER)];
    if header_text(request_headers, "if-none-match").contains(&etag) {
        (StatusCode::NOT_MODIFIED, cache_headers).into_response()
    } else {
        (cache_headers, Json(card)).into_response()
    }
}

/// A header that is absent, or is not text, counts as empty.
fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Callers often send an empty string for a value that they do not have.
fn non_empty(text: String) -> Option<String> {
    if text.is_empty() { None } else { Some(text) }
}
