//! Runs of eval suites. It hands cases to runners, counts their results, and tells the gate's verdict.
//!
//! Invariants: each case counts once. The gate passes only if some assertion has passed, none that blocks has failed,
//! and no case met an error.
//!
//! Claims are in the leader's memory alone. After a takeover a case may be run twice, and only its first result counts.

mod dealing;
mod runs;
#[cfg(test)]
mod tests;
mod verdict;

use std::convert::Infallible;

use crewbus_protocol::{
    Refusal, ServiceName, Timestamp,
    eval::{Event, Request},
};
use crewbus_replica::{Context, Effects, Outcome, Service};

pub use crate::runs::Evals;

/// Woken when there are cases to claim.
const CASES: &str = "cases";

type Cx<'a, 'b> = &'a mut Context<'b, Evals>;
type Decided = Result<Outcome<Evals>, Refusal>;

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> crewbus_replica::StatefulService {
    crewbus_replica::StatefulService::of::<Evals>()
}

impl Service for Evals {
    const NAME: ServiceName = ServiceName::Eval;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    type Timer = Infallible;
    type LeaderMemory = dealing::Claims;

    fn decide(&self, request: &Request, cx: Cx) -> Decided {
        match request {
            Request::Start(start) => self.start(start, cx),
            Request::Cancel(cancel) => self.cancel(cancel.run_id, cx),
            Request::ShowRun(show) if cx.can_wait && self.open.contains_key(&show.run_id) => {
                Ok(Outcome::Wait(show.run_id.to_string()))
            }
            Request::ShowRun(show) => runs::reply(show.run_id),
            Request::ListResults(list) => runs::results(list, &cx),
            Request::Latest(_) => self.overview(&cx),
            Request::Claim(claim) => self.claim(claim.at_most, cx),
            Request::Report(report) => self.report(report, cx),
            Request::RenewClaim(hold) => self.hold(hold, cx),
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Infallible>) {
        self.record(event, at, effects);
    }
}
