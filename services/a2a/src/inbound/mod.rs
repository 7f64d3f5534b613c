//! `/a2a` and the agent cards. It keeps nothing, so any gateway serves any task.

mod bindings;
mod cards;
mod methods;
mod problem;
pub mod view;

use std::{convert::Infallible, sync::Arc, time::Duration};

use a2a::A2AError;
use axum::{
    Json, Router,
    extract::{FromRef, Path, Query, Request, State},
    http::{HeaderMap, StatusCode, header, request::Parts},
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
    routing::{any, get},
};
use crewbus_http::incoming::{self, CallerClient, HttpRefusal, PublicUrl};
use crewbus_nats::{Client, ClientPool, ServiceConnections};
use crewbus_protocol::{
    Code, Name, Refusal, ServiceName, Workspace,
    a2a::{Dialect, List},
    limits, sha256, shorten,
    subject::TRACE_HEADER,
};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};

use self::{
    bindings::{Call, Method},
    cards::Exposed,
    methods::{Answer, Visit},
    problem::Problem,
};
use crate::{
    Setting,
    dialect::{Shape, lower},
};

/// Base64 and JSON make a body larger than the text in it.
const BODY_BYTES: usize = limits::MIB;
/// Anyone may ask for the public card, so the registry is read for it at most this often.
const FRESH_FOR: Duration = Duration::from_secs(1);
const VERSION: &str = "a2a-version";

struct Server {
    links: ServiceConnections,
    /// The one whose card is public.
    workspace: Workspace,
    origin: PublicUrl,
    setting: Setting,
    public: Mutex<Option<(Instant, Vec<Exposed>)>>,
}

#[derive(Clone)]
struct Shared(Arc<Server>, ClientPool);

impl FromRef<Shared> for ClientPool {
    fn from_ref(shared: &Shared) -> Self {
        shared.1.clone()
    }
}

pub fn routes(
    links: ServiceConnections,
    workspace: Workspace,
    callers: ClientPool,
    origin: PublicUrl,
    setting: Setting,
) -> Router {
    let server = Server { links, workspace, origin, setting, public: Mutex::default() };
    Router::new()
        .route("/.well-known/agent-card.json", get(public_card))
        .route("/a2a/.well-known/agent-card.json", get(public_card))
        .route("/a2a", any(serve))
        .route("/a2a/", any(serve))
        .route("/a2a/{*path}", any(serve))
        .with_state(Shared(Arc::new(server), callers))
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

impl Server {
    async fn exposed(&self, workspace: &Workspace) -> Result<Vec<Exposed>, Refusal> {
        let own = self.links.service_client(workspace, ServiceName::A2a).await;
        cards::exposed(&own.map_err(|error| Code::Unavailable.because(error.to_string()))?).await
    }

    fn card(
        &self,
        all: &[Exposed],
        agent: Option<&Name>,
        headers: &HeaderMap,
        has_old: bool,
    ) -> Result<Value, Refusal> {
        cards::card(
            all,
            agent,
            &format!("{}/a2a", self.origin.for_request(headers)),
            has_old,
            !self.setting.allowed.is_empty(),
        )
    }

    async fn card_for(
        &self,
        client: &Client,
        agent: Option<&Name>,
        headers: &HeaderMap,
        has_old: bool,
    ) -> Result<Value, Refusal> {
        // It shows that the token is still good.
        client.call(&List { page_size: Some(1), ..List::default() }).await?;
        self.card(&self.exposed(client.workspace()).await?, agent, headers, has_old)
    }
}

fn wants_old(headers: &HeaderMap) -> bool {
    !text(headers, VERSION).starts_with("1.")
}

fn cacheable(card: &Value, headers: &HeaderMap) -> Response {
    let tag = format!("\"{}\"", &sha256(card.to_string())[..32]);
    let caching = [(header::ETAG, &*tag), (header::CACHE_CONTROL, "private, max-age=60"), (header::VARY, VERSION)];
    match text(headers, "if-none-match").contains(&tag) {
        true => (StatusCode::NOT_MODIFIED, caching).into_response(),
        false => (caching, Json(card)).into_response(),
    }
}

async fn public_card(State(Shared(server, _)): State<Shared>, headers: HeaderMap) -> Result<Response, HttpRefusal> {
    let mut known = server.public.lock().await;
    let (_, all) = match known.take().filter(|(read, _)| read.elapsed() < FRESH_FOR) {
        Some(fresh) => known.insert(fresh),
        None => known.insert((Instant::now(), server.exposed(&server.workspace).await?)),
    };
    Ok(cacheable(&server.card(all, None, &headers, wants_old(&headers))?, &headers))
}

fn check_version(headers: &HeaderMap, query: &[(String, String)]) -> Result<(), A2AError> {
    let in_query = query.iter().find(|(name, _)| name.eq_ignore_ascii_case(VERSION));
    let version = in_query.map_or(text(headers, VERSION), |(_, version)| version);
    match version.split('.').take(2).collect::<Vec<_>>()[..] {
        [""] | ["1", "0"] | ["0", "3"] => Ok(()),
        _ => Err(A2AError::version_not_supported(&format!("{}; use 1.0 or 0.3", shorten(version, 20)))),
    }
}

fn respond(answer: Answer, dialect: Dialect, id: Value) -> Response {
    let wrap = move |mut result: Value, shape, is_last, id: &Value| {
        lower(&mut result, shape, dialect, is_last);
        if dialect.is_rest() { result } else { json!({ "jsonrpc": "2.0", "id": id, "result": result }) }
    };
    match answer {
        Answer::One(shape, result) => {
            let kind = if dialect == Dialect::Rest { "application/a2a+json" } else { "application/json" };
            ([(header::CONTENT_TYPE, kind)], wrap(result, shape, false, &id).to_string()).into_response()
        }
        Answer::Stream(items) => {
            let events = items.map(move |item| {
                Ok::<_, Infallible>(match item {
                    Ok((item, is_last)) => Event::default().data(wrap(item, Shape::Item, is_last, &id).to_string()),
                    Err(refusal) => {
                        Event::default().event("error").data(Problem::from(refusal).body(dialect, &id).to_string())
                    }
                })
            });
            // Some clients give up on five seconds of silence.
            Sse::new(events).keep_alive(KeepAlive::new().interval(Duration::from_secs(2))).into_response()
        }
    }
}

async fn serve(
    State(Shared(server, _)): State<Shared>,
    CallerClient(caller): CallerClient,
    path: Option<Path<String>>,
    request: Request,
) -> Response {
    let (Parts { method, uri, headers, .. }, body) = request.into_parts();
    let words: Vec<_> = path.iter().flat_map(|path| path.split('/')).filter(|word| !word.is_empty()).collect();
    let (agent, words) = match &words[..] {
        ["agents", name, rest @ ..] => (Some(*name), rest),
        all => (None, all),
    };
    let (mut dialect, words) = match words {
        [] => (Dialect::JsonRpc, words),
        ["v1", rest @ ..] => (Dialect::OldRest, rest),
        _ => (Dialect::Rest, words),
    };
    let mut id = Value::Null;
    let answered = async {
        let client =
            caller?.with_traceparent(Some(text(&headers, TRACE_HEADER).to_owned()).filter(|trace| !trace.is_empty()));
        let agent = agent.map(str::parse).transpose().map_err(|why| Refusal::invalid("agent", why))?;
        if words.join("/") == crate::card::PATHS[0] {
            let card = server.card_for(&client, agent.as_ref(), &headers, wants_old(&headers)).await;
            return Ok(match card {
                Err(refusal) if refusal.code == Code::UnknownAgent => {
                    HttpRefusal(Code::NotFound.because(refusal.message)).into_response()
                }
                card => cacheable(&card?, &headers),
            });
        }
        let (bytes, Query(query)) =
            (incoming::read_body(body, BODY_BYTES).await?, Query::<Vec<_>>::try_from_uri(&uri).unwrap_or_default());
        let body =
            if bytes.is_empty() && dialect.is_rest() { Ok(json!({})) } else { incoming::parse_json::<Value>(&bytes) };
        let body = body.map_err(|refusal| A2AError::parse_error(refusal.message))?;
        if !dialect.is_rest() {
            dialect = bindings::rpc_dialect(&body);
            id = Some(&body["id"]).filter(|id| id.is_string() || id.is_number()).cloned().unwrap_or_default();
        }
        check_version(&headers, &query)?;
        let call = if dialect.is_rest() {
            bindings::rest(method.as_str(), words, query, body, dialect)
        } else {
            bindings::rpc(body)
        };
        let answer = match call? {
            Call { method: Method::Card, .. } => {
                Answer::One(Shape::Other, server.card_for(&client, agent.as_ref(), &headers, dialect.is_old()).await?)
            }
            call => Visit { client, agent, dialect, setting: &server.setting }.perform(call).await?,
        };
        Ok::<_, Problem>(respond(answer, dialect, id.clone()))
    };
    answered.await.unwrap_or_else(|problem| problem.respond(dialect, &id))
}
