//! Prompts' versions, and which of them serves.
//!
//! Invariants: a version serves only after a run of its evals has passed, and never again once it is rolled back. A
//! version's text, and the version of its base, never change.

mod deploying;
mod library;
mod routing;
#[cfg(test)]
mod tests;

use std::convert::Infallible;

use crewbus_protocol::{
    Refusal, ServiceName, Timestamp,
    prompts::{Event, Request, VersionRef},
    service_message::ServiceMessage,
};
use crewbus_replica::{Cause, Context, Effects, Outcome, Service};

pub use crate::library::Library;

type Cx<'a, 'b> = &'a mut Context<'b, Library>;
type Decided = Result<Outcome<Library>, Refusal>;

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> crewbus_replica::StatefulService {
    crewbus_replica::StatefulService::of::<Library>()
}

impl Service for Library {
    const NAME: ServiceName = ServiceName::Prompts;

    type Request = Request;
    type Event = Event;
    type Timer = Infallible;
    /// Counts the calls that were routed while each prompt had a candidate.
    type LeaderMemory = std::collections::BTreeMap<crewbus_protocol::Label, u64>;

    fn decide(&self, request: &Request, cx: Cx) -> Decided {
        match request {
            Request::Deploy(deploy) => self.deploy(deploy, cx),
            Request::Promote(promote) => self.promote(&promote.prompt_id, cx),
            Request::RollBack(back) => self.roll_back_by_hand(back, cx),
            Request::Serve(serve) => self.serve(&serve.prompt_id, cx),
            Request::ShowText(show) => {
                self.served(&VersionRef { prompt_id: show.prompt_id.clone(), version: show.version })
            }
            Request::ShowHistory(show) => library::history(&show.prompt_id),
            Request::List(list) => self.list(list.cursor.as_deref()),
        }
    }

    fn react(&self, cause: Cause<Infallible>, cx: Cx) {
        match cause {
            Cause::Message(ServiceMessage::PromptGated { prompt, gate }) => self.gate(&prompt, gate, cx),
            Cause::Message(ServiceMessage::PromptServed { prompt: by, counts }) => self.weigh(&by, counts, cx),
            _ => {}
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, _: &mut Effects<Infallible>) {
        self.record(event, at);
    }
}
