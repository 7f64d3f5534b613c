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
use crewbus_http::incoming::{self, CallerClient, HttpRefusal};
use crewbus_nats::{Client, ClientPool};
use crewbus_protocol::{
    Code, Refusal, Verb, asp::AspEvent, decision, delegation, escalation, lease, limits, prompts, registry, status,
    usage,
};
use crewbus_views::graph;
use serde_json::{Value, json};

use self::tickets::Tickets;

#[derive(Clone)]
struct Dashboard {
    callers: ClientPool,
    tickets: Tickets,
}

impl FromRef<Dashboard> for ClientPool {
    fn from_ref(dashboard: &Dashboard) -> Self {
        dashboard.callers.clone()
    }
}

pub fn routes(callers: ClientPool) -> Router {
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

async fn graph(CallerClient(caller): CallerClient) -> Result<impl IntoResponse, HttpRefusal> {
    Ok(Json(graph::unfinished(&caller?).await?))
}

async fn relay(service: &str, verb: &str, body: Value, client: &Client) -> Result<Value, Refusal> {
    macro_rules! one_of {
        ($($request:ty),+) => {
            $(if (<$request>::spec().service.as_str(), <$request>::spec().verb) == (service, verb) {
                return Ok(json!(client.call_json::<$request>(body).await?));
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
        delegation::AnswerQuestion,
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
        status::SetGovernance,
        AspEvent,
        lease::ForceRelease
    );
    Err(Code::NotFound.because("the dashboard makes no such request"))
}

async fn call(
    Path((service, verb)): Path<(String, String)>,
    CallerClient(caller): CallerClient,
    body: Body,
) -> Result<Json<Value>, HttpRefusal> {
    let (client, body) = (caller?, incoming::parse_json(&incoming::read_body(body, limits::MAX_BODY_BYTES).await?)?);
    Ok(Json(relay(&service, &verb, body, &client).await?))
}
