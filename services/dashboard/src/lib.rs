//! The dashboard: its files, and the HTTP routes that only its page uses.
//!
//! Every request to the bus is made with the viewer's own token, so the dashboard gives nobody any further rights.

mod feed;
mod feed_event;
mod files;
mod highlight;
mod prompt_changes;
mod relay;
mod search;
mod tickets;
mod timeline;
mod update;

use axum::{
    Json, Router,
    extract::{FromRef, Path, Query},
    routing::{get, post},
};
use crewbus_http::incoming::{CallerClient, HttpRefusal};
use crewbus_nats::ClientPool;
use crewbus_protocol::StackId;
use crewbus_views::{
    graph::{self, Node},
    review::StackReview,
};

use self::tickets::Tickets;

/// What the routes share.
#[derive(Clone)]
struct DashboardState {
    clients: ClientPool,
    tickets: Tickets,
}

impl FromRef<DashboardState> for ClientPool {
    fn from_ref(state: &DashboardState) -> Self {
        state.clients.clone()
    }
}

impl FromRef<DashboardState> for Tickets {
    fn from_ref(state: &DashboardState) -> Self {
        state.tickets.clone()
    }
}

/// The page at `/`, and everything under `/dashboard/`.
pub fn routes(clients: ClientPool) -> Router {
    Router::new()
        .route("/", get(async || files::serve("index.html")))
        .route("/dashboard/page/{*name}", get(async |Path(name): Path<String>| files::serve(&name)))
        .route("/dashboard/tickets", post(tickets::issue))
        .route("/dashboard/sign-in", post(tickets::redeem))
        .route("/dashboard/feed", get(feed::follow))
        .route("/dashboard/timeline", get(timeline::read))
        .route("/dashboard/graph", get(task_graph))
        .route("/dashboard/search", get(search::finished_tasks))
        .route("/dashboard/review", get(review))
        .route("/dashboard/highlight", post(highlight::highlight))
        .route("/dashboard/prompt-changes", get(prompt_changes::compare))
        .route("/dashboard/call/{service}/{verb}", post(relay::call))
        .with_state(DashboardState { clients, tickets: Tickets::default() })
}

async fn task_graph(CallerClient(caller): CallerClient) -> Result<Json<Vec<Node>>, HttpRefusal> {
    let client = caller?;
    Ok(Json(graph::unfinished(&client).await?))
}

async fn review(
    CallerClient(caller): CallerClient,
    Query(id): Query<StackId>,
) -> Result<Json<StackReview>, HttpRefusal> {
    let client = caller?;
    Ok(Json(StackReview::gather(&client, &id).await?))
}
