//! The table of services: for each one, its rules, the jobs that run beside it, and its HTTP routes.
//!
//! To add a service, give it a name in `crewbus_protocol` and a row in [`ServiceParts::of`].

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use crewbus_protocol::ServiceName;
use crewbus_replica::StatefulService;
use futures_util::{FutureExt, future::BoxFuture};

use super::{
    context::{Job, JobContext, ProcessContext, RouteContext},
    jobs, routes,
};

/// Prepares a job, and returns it once it is ready. Start-up waits for that.
type StartProcessJob = fn(Arc<ProcessContext>) -> BoxFuture<'static, Result<Job>>;

/// One row of the table: all that runs for one service.
#[derive(Default)]
pub struct ServiceParts {
    /// The rules of a service that keeps state in the ledger. One replica runs for each workspace.
    pub rules: Option<StatefulService>,
    /// A job that runs once in the process.
    pub process_job: Option<StartProcessJob>,
    /// Jobs that run once for each workspace. A service without state answers its requests in one of these.
    pub workspace_jobs: Vec<Box<dyn Fn(JobContext) -> Job>>,
    /// Routes that every gateway serves, whichever process runs the service itself.
    pub routes: Option<fn(&RouteContext) -> Router>,
}

impl ServiceParts {
    #[rustfmt::skip]
    pub fn of(service: ServiceName) -> Self {
        use ServiceName::*;
        match service {
            Access       => stateful(crewbus_access::service()).process_job(jobs::auth_callout).job(jobs::evict),
            Registry     => stateful(crewbus_registry::service()),
            Lease        => stateful(crewbus_lease::service()),
            Delegation   => stateful(crewbus_delegation::service()),
            Mail         => stateful(crewbus_mail::service()),
            Escalation   => stateful(crewbus_escalation::service()).job(jobs::notify_chief),
            Status       => stateful(crewbus_status::service()),
            Memory       => stateful(crewbus_memory::service()),
            Usage        => stateful(crewbus_usage::service()),
            Tools        => stateful(crewbus_tools::service()),
            Invoker      => stateless().job(jobs::serve_invoker),
            Prompts      => stateful(crewbus_prompts::service()),
            Eval         => stateful(crewbus_eval::service()),
            Conversation => stateful(crewbus_conversation::service()),
            Runner       => stateless().job(jobs::serve_runner),
            A2a          => stateful(crewbus_a2a::service()).job(jobs::a2a).routes(routes::a2a),
            Ofp          => stateful(crewbus_ofp::service()).job(jobs::ofp).routes(routes::ofp),
            Artifacts    => stateless().job(jobs::serve_artifacts),
            Ledger       => stateless().job(jobs::serve_ledger),
            Gateway      => stateless().job(jobs::probe_agents).routes(routes::mcp_and_dashboard),
        }
    }

    fn process_job(self, start: StartProcessJob) -> Self {
        Self { process_job: Some(start), ..self }
    }

    fn job<Work: Future<Output = Result<()>> + Send + 'static>(mut self, job: fn(JobContext) -> Work) -> Self {
        self.workspace_jobs.push(Box::new(move |context| job(context).boxed()));
        self
    }

    fn routes(self, routes: fn(&RouteContext) -> Router) -> Self {
        Self { routes: Some(routes), ..self }
    }
}

fn stateful(rules: StatefulService) -> ServiceParts {
    ServiceParts { rules: Some(rules), ..ServiceParts::default() }
}

fn stateless() -> ServiceParts {
    ServiceParts::default()
}

/// The service's rules, if it keeps state in the ledger.
pub fn stateful_service(service: ServiceName) -> Option<StatefulService> {
    ServiceParts::of(service).rules
}

/// The HTTP routes of all the services together.
pub fn all_routes(context: &RouteContext) -> Router {
    let mut router = Router::new();
    for service in ServiceName::ALL {
        if let Some(routes) = ServiceParts::of(*service).routes {
            router = router.merge(routes(context));
        }
    }
    router
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_stateful_services_have_rules_and_each_has_its_own() {
        for &service in ServiceName::ALL {
            let expected = ServiceName::stateful().find(|stateful| *stateful == service);
            assert_eq!(stateful_service(service).map(|rules| rules.name), expected);
        }
    }
}
