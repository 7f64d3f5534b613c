//! Who calls a tool, and where their files are. Each transport finds this out in its own way.

use std::{sync::Arc, time::Duration};

use crewbus_nats::Client;
use crewbus_protocol::{Refusal, Repository, Resource, Target, task::Commit};
use rmcp::{RoleServer, service::RequestContext};

/// The caller's copy of a repository, in which the paths and revisions in a tool's arguments are looked up.
pub trait Checkout: Send + Sync {
    fn repository(&self) -> Result<Option<Repository>, Refusal>;

    /// The repository and the branch that the caller's new tasks and questions are for.
    fn target(&self) -> Result<Option<Target>, Refusal>;

    /// Parses each word as a path, a glob or a `class:id`.
    fn resources(&self, words: &[String]) -> Result<Vec<Resource>, Refusal>;

    /// The commit to submit for a task with these files: the one that a revision names, or else the one that holds the
    /// caller's work.
    fn commit(&self, revision: Option<&str>, task_files: &[Resource]) -> Result<Option<Commit>, Refusal>;
}

/// The agent on whose behalf a tool runs.
#[derive(Clone)]
pub struct Caller {
    pub client: Client,
    pub checkout: Arc<dyn Checkout>,
    /// The TTL of the claims and leases that the tools take.
    pub ttl: Duration,
}

impl Caller {
    pub(crate) fn ttl_ms(&self) -> u64 {
        self.ttl.as_millis() as u64
    }
}

/// Finds the caller of a tool. It is asked for every call, because the bus may stop and start during a session.
pub trait CallerResolver: Send + Sync + 'static {
    fn resolve(&self, request: &RequestContext<RoleServer>) -> impl Future<Output = Result<Caller, Refusal>> + Send;
}

/// Where every call is the same agent's, an async function with no arguments is enough.
impl<F, Fut> CallerResolver for F
where
    F: Fn() -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Caller, Refusal>> + Send,
{
    fn resolve(&self, _: &RequestContext<RoleServer>) -> impl Future<Output = Result<Caller, Refusal>> + Send {
        self()
    }
}
