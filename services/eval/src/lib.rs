//! The `eval` service: runs of eval suites. It hands a run's cases to runners, counts their results, and reports the
//! verdict to the service whose prompt or tools were tested.
//!
//! Invariants: each case counts once. A run passes the gate only if some assertion has passed, no blocking assertion
//! has failed, and no case met an error.
//!
//! Claims on cases are kept only in the leader's memory. After a takeover a case may therefore be run twice, and only
//! its first result counts.
//!
//! In this crate a *judge* is a grading model: a model that scores other models' answers.

mod apply;
mod calibration;
mod claims;
mod finish;
mod query;
mod report;
mod start;
mod state;
#[cfg(test)]
mod tests;

use std::convert::Infallible;

use crewbus_protocol::{
    Refusal, ServiceName, Timestamp,
    eval::{Event, Request},
};
use crewbus_replica::{Context, Effects, Outcome, Service, StatefulService};

use crate::claims::Claims;
pub use crate::state::Evals;

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> StatefulService {
    StatefulService::of::<Evals>()
}

impl Service for Evals {
    const NAME: ServiceName = ServiceName::Eval;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    type Timer = Infallible;
    type LeaderMemory = Claims;

    fn decide(&self, request: &Request, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        match request {
            Request::Start(request) => self.start(request, cx),
            Request::Cancel(request) => self.cancel(request.run_id, cx),
            Request::ShowRun(request) => self.show_run(request.run_id, cx),
            Request::ListResults(request) => query::list_results(request, cx),
            Request::Latest(_) => self.overview(cx),
            Request::Claim(request) => self.claim(request.at_most, cx),
            Request::Report(request) => self.report(request, cx),
            Request::RenewClaim(request) => self.renew_claims(request, cx),
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Infallible>) {
        self.apply_event(event, at, effects);
    }
}
