//! `/mcp`. Each request is made on the broker with its own bearer token, so the adapter adds no authority.

mod visit;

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
use crewbus_protocol::{Code, Refusal, Repository, Resource, limits, task::Commit, token::Token};
use futures_util::StreamExt;
use rmcp::{
    RoleServer,
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::local::LocalSessionManager,
    },
};
use serde::Deserialize;
use serde_json::json;

use self::visit::{QUIET, Visits};
use crate::{Caller, Checkout, Door, Server};

/// The server cannot see the caller's files, so the address says which repository they are in.
#[derive(Deserialize)]
struct Remote {
    repository: Option<Repository>,
}

impl Checkout for Remote {
    fn repository(&self) -> Result<Option<Repository>, Refusal> {
        Ok(self.repository.clone())
    }

    fn resources(&self, words: &[String]) -> Result<Vec<Resource>, Refusal> {
        let read = |word: &String| match &self.repository {
            _ if Resource::has_class(word) => word.parse(),
            Some(_) if word.starts_with('/') => Err(format!("write {word} from the top of the repository")),
            Some(repository) => Resource::file(repository, word),
            None => {
                Err("a path needs ?repository=NAME on this server's address; `crewbus invite` prints it".to_owned())
            }
        };
        words.iter().map(read).collect::<Result<_, _>>().map_err(|why| Refusal::invalid("resources", why))
    }

    fn commit(&self, revision: Option<&str>) -> Result<Option<Commit>, Refusal> {
        revision.map(str::parse).transpose().map_err(|why| Refusal::invalid("commit", why))
    }
}

struct Bearer;

impl Door for Bearer {
    async fn caller(&self, request: &RequestContext<RoleServer>) -> Result<Caller, Refusal> {
        let caller = request.extensions.get::<Parts>().and_then(|parts| parts.extensions.get::<Caller>());
        Ok(caller.expect("each request is given its caller").clone())
    }
}

type Shared = (Arc<Visits>, StreamableHttpService<Server<Bearer>, LocalSessionManager>);

pub fn routes(callers: ClientPool) -> Router {
    let mut sessions = LocalSessionManager::default();
    sessions.session_config.keep_alive = Some(QUIET);
    // The token keeps out a page that has rebound its name, so any host will do. No page has business here at all.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .enforce_origin_validation()
        .with_max_request_body_bytes(limits::MIB);
    let service = StreamableHttpService::new(|| Ok(Server(Bearer)), Arc::new(sessions), config);
    Router::new().route("/mcp", any(serve)).with_state((Arc::new(Visits::new(callers)), service))
}

fn refused(refusal: Refusal) -> Response {
    let body = Json(json!({ "ok": false, "error": refusal }));
    match refusal.code {
        Code::Unauthenticated => {
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], body).into_response()
        }
        Code::Forbidden => (StatusCode::FORBIDDEN, body).into_response(),
        _ => (StatusCode::SERVICE_UNAVAILABLE, body).into_response(),
    }
}

async fn serve(
    State((visits, service)): State<Shared>,
    Query(remote): Query<Remote>,
    mut request: Request,
) -> Response {
    let authorization = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let admit = async { visits.enter(&Token::from_bearer(authorization)?).await };
    let (client, mut open) = match admit.await {
        Ok(admitted) => admitted,
        Err(refusal) => return refused(refusal),
    };
    request.extensions_mut().insert(Caller { client, checkout: Arc::new(remote), ttl: QUIET });
    let method = request.method().clone();
    let response = service.handle(request).await;
    open.is_parting = response.status().is_success() && [Method::GET, Method::DELETE].contains(&method);
    // The request counts as open until its stream is dropped.
    response.map(|body| Body::from_stream(Body::new(body).into_data_stream().inspect(move |_| _ = &open)))
}
