//! The `prompts` service: the versions of each prompt, and the choice of which one is served.
//!
//! Invariants: a version is served only after a run of its evals has passed, and never again once it has been rolled
//! back. A version's text, and the version of its base, never change.
//!
//! A prompt's *base* is another prompt, whose text goes before its own. A *mark* says whether an answer that was given
//! with a version was accepted or corrected.

mod apply;
mod deploy;
mod gate;
mod marks;
mod query;
mod rollback;
mod serve;
mod stages;
mod state;
#[cfg(test)]
mod tests;

use std::convert::Infallible;

use crewbus_protocol::{
    Refusal, ServiceName, Timestamp,
    prompts::{Event, Request},
    service_message::ServiceMessage,
};
use crewbus_replica::{Cause, Context, Effects, Outcome, Service, StatefulService};

pub use crate::state::Library;
use crate::{marks::MarkSource, serve::CallCounts};

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> StatefulService {
    StatefulService::of::<Library>()
}

impl Service for Library {
    const NAME: ServiceName = ServiceName::Prompts;

    type Request = Request;
    type Event = Event;
    type Timer = Infallible;
    type LeaderMemory = CallCounts;

    fn decide(&self, request: &Request, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        match request {
            Request::Deploy(request) => self.deploy(request, cx),
            Request::Promote(request) => self.promote(&request.prompt_id, cx),
            Request::RollBack(request) => self.roll_back_on_request(request, cx),
            Request::ReportReplayGate(request) => self.report_replay(request, cx),
            Request::Serve(request) => self.serve(&request.prompt_id, cx),
            Request::ShowText(request) => self.show_text(request),
            Request::ShowHistory(request) => query::history_reply(&request.prompt_id).into(),
            Request::List(request) => self.list(request.cursor.as_deref()),
        }
    }

    fn react(&self, cause: Cause<Infallible>, cx: &mut Context<Self>) {
        match cause {
            Cause::Message(ServiceMessage::PromptGated { prompt, gate }) => self.on_gate_result(&prompt, gate, cx),
            Cause::Message(ServiceMessage::PromptServed { prompt, counts }) => {
                self.on_counts(&prompt, counts, MarkSource::Decision, cx);
            }
            Cause::Message(ServiceMessage::PromptUsedOnTask { prompt, counts }) => {
                self.on_counts(&prompt, counts, MarkSource::Task, cx);
            }
            _ => {}
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, _: &mut Effects<Infallible>) {
        self.apply_event(event, at);
    }
}
