//! The dashboard: its files, and the routes that only its page uses. Each is made with the viewer's own token.

mod feed;
mod files;
mod tickets;

use axum::{
    Json, Router,
    body::Body,
    extract::{FromRef, Path},
    response::IntoResponse,
    routing::{get, post},
};
use crewbus_http::door::{self, Caller, Refused};
use crewbus_nats::{Callers, Client};
use crewbus_protocol::{
    Code, Refusal, Verb, asp::AspEvent, decision, delegation, escalation, lease, limits, prompts, registry, status,
    usage,
};
use crewbus_views::graph;
use serde_json::{Value, json};

use self::tickets::Tickets;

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
        .route("/", get(async || files::serve("index.html")))
        .route("/dashboard/page/{*name}", get(async |Path(name): Path<String>| files::serve(&name)))
        .route("/dashboard/tickets", post(tickets::issue))
        .route("/dashboard/sign-in", post(tickets::redeem))
        .route("/dashboard/feed", get(feed::follow))
        .route("/dashboard/timeline", get(feed::timeline))
        .route("/dashboard/graph", get(graph))
        .route("/dashboard/call/{service}/{verb}", post(call))
        .with_state(Dashboard { callers, tickets: Tickets::default() })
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
