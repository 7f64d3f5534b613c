//! The `mail` service: it delivers messages, in the published format `EngSystemMessage`, and keeps each agent's inbox.
//!
//! It promises that:
//! - a delivered message stays in each recipient's inbox until that recipient acknowledges it, or until the run that it
//!   was meant for is over;
//! - sending a delivered message again, however much later, does not deliver it again;
//! - a message that carries an action, such as submitting a task, is delivered only if the action succeeds.
//!
//! It has no rules of its own about actions, so that a message and the same command cannot behave differently. Such a
//! message is recorded as pending, and its action is forwarded to the service that owns it.
//! A message that everyone has read is not kept in memory. It moves to the archive index, where its id is still found.
//!
//! `state` has the stored types and applies events to them. The other modules hold the rules, and change nothing.

mod actions;
mod bindings;
mod deadlines;
mod deliver;
mod inbox;
mod loops;
mod overdue;
mod payload;
mod send;
mod state;
#[cfg(test)]
mod tests;

use crewbus_protocol::{
    Refusal, ServiceName, Timestamp,
    mail::{Event, Request},
    service_message::ServiceMessage,
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Outcome, Reply, Service, StatefulService};

pub use crate::state::Mail;
use crate::{deliver::deliver, state::DeliveryNumber};

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> StatefulService {
    StatefulService::of::<Mail>()
}

impl Service for Mail {
    const NAME: ServiceName = ServiceName::Mail;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    /// The urgent message with this number should have been read by now.
    type Timer = DeliveryNumber;
    type LeaderMemory = ();

    fn decide(&self, request: &Request, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        match request {
            Request::EngSystemMessage(message) => self.send(message, cx),
            Request::Inbox(request) => self.read_inbox(request, cx),
            Request::Ack(request) => self.acknowledge(request, cx),
            Request::Summary(_) => Reply::success(&self.summary(cx.now.wall)).into(),
        }
    }

    fn react(&self, cause: Cause<DeliveryNumber>, cx: &mut Context<Self>) {
        match cause {
            Cause::Message(ServiceMessage::ForwardedReply { request_key, reply }) => {
                self.finish_pending_send(&request_key, &reply, cx);
            }
            Cause::Message(ServiceMessage::DeliverMail(message)) => deliver(&message, cx),
            Cause::Timer(number) => self.report_overdue(number, cx),
            Cause::AgentUpdate(update) => self.drop_mail_for_ended_runs(&update.name, cx),
            Cause::Message(_) | Cause::WaitEnded(_) => {}
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<DeliveryNumber>) {
        self.apply_event(event, at, effects);
    }

    fn timers_at_takeover(&self) -> Vec<(DeliveryNumber, Deadline)> {
        let mut timers = Vec::new();
        for (number, unread) in &self.unread {
            if let Some(deadline) = unread.read_deadline {
                timers.push((*number, Deadline::At(deadline)));
            }
        }
        timers
    }

    fn rebuild_indexes(&mut self) {
        self.index_all();
    }
}
