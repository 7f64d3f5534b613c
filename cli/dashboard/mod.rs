//! The dashboard: its files, and the routes that only its page uses. Each is made with the viewer's own token.

mod feed;
pub mod open;
mod tickets;

use axum::{
    Json, Router,
    body::Body,
    extract::{FromRef, Path},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use crewbus_http::door::{self, Caller, Refused};
use crewbus_nats::{Callers, Client};
use crewbus_protocol::{
    Code, Refusal, Verb, asp::AspEvent, decision, delegation, escalation, lease, limits, prompts, registry, status,
    usage,
};
use serde_json::{Value, json};

use self::tickets::Tickets;
use crate::commands::graph;

/// Nothing but our own files can load or run, no text can become markup, and no other page can frame this one.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal)+) => { &[$(($name, include_str!(concat!("page/", $name)))),+] };
}

const FILES: &[(&str, &str)] = files!(
    "index.html" "style.css" "icon.svg" "main.js" "actions.js" "bus.js" "dom.js" "parts.js" "store.js" "views/agent.js"
    "views/agents.js" "views/files.js" "views/floor.js" "views/graph.js" "views/needs.js" "views/stream.js" "views/task.js"
    "views/tasks.js" "views/cost.js" "views/registered.js" "views/timeline.js" "views/prompts.js"
);

#[derive(Clone)]
struct Dashboard {
    callers: Callers,
    tickets: Tickets,
}

impl FromRef<Dashboard> for Callers {
    fn from_ref(dashboard: &Dashboard) -> Self {
        dashboard.callers.clone()
    }
}

pub fn routes(callers: Callers) -> Router {
    Router::new()
        .route("/", get(async || file("index.html")))
        .route("/dashboard/page/{*name}", get(async |Path(name): Path<String>| file(&name)))
        .route("/dashboard/tickets", post(tickets::issue))
        .route("/dashboard/sign-in", post(tickets::redeem))
        .route("/dashboard/feed", get(feed::follow))
        .route("/dashboard/timeline", get(feed::timeline))
        .route("/dashboard/graph", get(graph))
        .route("/dashboard/call/{service}/{verb}", post(call))
        .with_state(Dashboard { callers, tickets: Tickets::default() })
}

fn file(name: &str) -> Response {
    let Some((_, text)) = FILES.iter().find(|(own, _)| *own == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, *text).into_response()
}

async fn graph(Caller(caller): Caller) -> Result<impl IntoResponse, Refused> {
    Ok(Json(graph::unfinished(&caller?).await?))
}

async fn relay(service: &str, verb: &str, body: Value, client: &Client) -> Result<Value, Refusal> {
    macro_rules! one_of {
        ($($request:ty),+) => {
            $(if (<$request>::spec().service.as_str(), <$request>::spec().verb) == (service, verb) {
                return Ok(json!(client.call_with::<$request>(body).await?));
            })+
        };
    }
    one_of!(
        delegation::Add,
        delegation::Show,
        delegation::Why,
        delegation::List,
        delegation::Verify,
        delegation::Cancel,
        delegation::Reopen,
        delegation::Respond,
        escalation::Decide,
        registry::Pause,
        registry::Resume,
        registry::Enable,
        registry::ShowDefinition,
        decision::ShowTrust,
        prompts::List,
        prompts::ShowHistory,
        prompts::ShowText,
        usage::Cost,
        usage::ListBudgets,
        status::Govern,
        AspEvent,
        lease::Force
    );
    Err(Code::NotFound.because("the dashboard makes no such request"))
}

async fn call(
    Path((service, verb)): Path<(String, String)>,
    Caller(caller): Caller,
    body: Body,
) -> Result<Json<Value>, Refused> {
    let (client, body) = (caller?, door::json(&door::read(body, limits::BODY_BYTES).await?)?);
    Ok(Json(relay(&service, &verb, body, &client).await?))
}
