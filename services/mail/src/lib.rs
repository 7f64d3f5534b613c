//! EngSystemMessage routing and inboxes.
//!
//! A message that acts is recorded as pending, passed to the service that owns the action, and delivered only if
//! that succeeds. A delivered message stays in each inbox until its reader acknowledges it.

mod actions;
mod exchanges;
mod inboxes;
#[cfg(test)]
mod tests;
mod ties;
mod urgent;

use crewbus_protocol::{
    Code, Name, Refusal, Role, ServiceName, Timestamp,
    delegation::{HasProgressed, HasProgressedReply},
    error::read_reply,
    mail::{Ack, Acked, EngSystemMessage, Event, Inbox, Messages, Request, Sent},
    service_message::{Caller, ServiceMessage},
    subject::OutboundSubject,
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Outcome, Reply, Service, paginate};
use serde::de::IgnoredAny;

pub use crate::inboxes::Mail;

type Cx<'a, 'b> = &'a mut Context<'b, Mail>;
type Decided = Result<Outcome<Mail>, Refusal>;

impl Mail {
    fn send(&self, message: &EngSystemMessage, cx: Cx) -> Decided {
        let (me, to) = (cx.caller_name().clone(), &message.to_agent);
        if message.from_agent != me {
            let message =
                format!("from_agent is {} but the token is {me}'s; speak under your own name", message.from_agent);
            return Err(Code::Forbidden.because(message).with_detail("field", "from_agent"));
        }
        if !to.is_crew() && !ServiceName::ALL.iter().any(|service| service.sender_name() == *to) {
            cx.crew.require_known(to)?;
        }
        // The dedup window is short, but an id in the mail is for good.
        if let Some(first) = self.find(message.message_id, &cx.archive)? {
            return match first == *message {
                true => Reply::success(&Sent { acted: actions::acts(message), message: first }).into(),
                false => Err(Refusal::invalid("message_id", "another message has this id; make a new one")),
            };
        }
        cx.require_within_quota(
            self.unread_from(&me),
            |quotas| quotas.unread_messages,
            "unread messages",
            "wait until they are read",
        )?;
        ties::check(message, &cx)?;
        urgent::read_by(message, cx.now.wall)?;
        if cx.crew.is_isolated(to) && !cx.caller_has_role(Role::Chief) && !actions::acts(message) {
            return Err(
                Code::Forbidden.because(format!("{to} is a judge, and hears nothing from those whom it judges"))
            );
        }
        let overrun = self.exchanges.overrun(message, cx.now.wall).filter(|_| !actions::acts(message));
        if let Some(exchange) = overrun {
            let progressed = HasProgressed { agents: exchanges::pair(message).into(), since: exchange.since };
            cx.forward(Caller::new(ServiceName::Mail.sender_name()), &progressed);
        }
        if overrun.is_some() || actions::pass_on(message, cx)? {
            cx.record_private(
                &me,
                vec![me.clone()],
                Event::MessagePending { request_key: cx.request_key.to_owned(), message: message.clone() },
            );
            return Ok(Outcome::Pending);
        }
        deliver(message, cx);
        Reply::success(&Sent { message: message.clone(), acted: actions::acts(message) }).into()
    }

    fn settle(&self, ticket: String, reply: &str, cx: Cx) {
        let Some(message) = self.pending.get(&ticket) else { return };
        let (acted, from) = (actions::acts(message), &message.from_agent);
        let outcome = match acted {
            true => read_reply::<IgnoredAny>(reply.as_bytes()).map(drop),
            false => read_reply(reply.as_bytes()).and_then(|answer| self.judge_exchange(message, answer, cx)),
        };
        let settled = Event::MessageSettled { request_key: ticket.clone(), acted: acted && outcome.is_ok() };
        cx.record_private(from, vec![from.clone()], settled);
        if outcome.is_ok() {
            deliver(message, cx);
        }
        cx.answer_pending(
            &ticket,
            outcome.map_or_else(Reply::refusal, |()| Reply::success(&Sent { message: message.clone(), acted })),
        );
    }

    fn judge_exchange(&self, message: &EngSystemMessage, answer: HasProgressedReply, cx: Cx) -> Result<(), Refusal> {
        let (between, from) = (exchanges::pair(message), &message.from_agent);
        match self.exchanges.overrun(message, cx.now.wall) {
            None => {}
            Some(_) if answer.progressed => cx.record_for(from, Event::ExchangeRenewed { between }),
            Some(exchange) => {
                if !exchange.is_capped {
                    cx.record_for(from, Event::ExchangeCapped { between });
                }
                return Err(exchanges::capped(message));
            }
        }
        Ok(())
    }

    fn inbox(&self, Inbox { fence, cursor }: &Inbox, cx: Cx) -> Decided {
        let after = cursor.as_deref().map_or(Ok(0), str::parse);
        let after = after.map_err(|_| Refusal::invalid("cursor", "send back the one that the last page gave"))?;
        let crewbus_replica::Page { items: messages, cursor } = {
            let unread = self
                .unread(cx.caller_name(), after)
                .filter(|(_, letter)| letter.tie.as_ref().is_none_or(|tie| ties::reaches(tie, *fence, &cx)));
            paginate(unread.map(|(n, letter)| (n, letter.message.clone())))
        };
        // What an agent wrote itself is no reason to wake it.
        if cx.can_wait && cursor.is_none() && messages.iter().all(|message| message.from_agent == *cx.caller_name()) {
            return Ok(Outcome::Wait(cx.caller_name().to_string()));
        }
        Reply::success(&Messages { messages, cursor }).into()
    }

    fn ack(&self, Ack { message_ids }: &Ack, cx: Cx) -> Decided {
        let reader = cx.caller_name().clone();
        let mut message_ids: Vec<_> = message_ids.iter().copied().filter(|id| self.is_unread(&reader, *id)).collect();
        message_ids.sort();
        message_ids.dedup();
        let acknowledged = message_ids.len();
        if acknowledged > 0 {
            cx.record_private(
                &reader,
                vec![reader.clone()],
                Event::MessagesRead { reader: reader.clone(), message_ids },
            );
        }
        Reply::success(&Acked { acknowledged }).into()
    }
}

fn deliver(message: &EngSystemMessage, cx: Cx) {
    let from = &message.from_agent;
    let mut to: Vec<Name> = match &message.to_agent {
        everyone if everyone.is_crew() => cx.crew.agent_names().filter(|name| *name != from).cloned().collect(),
        service if service.is_service() => Vec::new(),
        agent => vec![agent.clone()],
    };
    if actions::conflict(message).is_some() && !to.contains(from) {
        to.push(from.clone());
    }
    to.retain(|name| !cx.crew.is_isolated(name) || from.is_service() || cx.crew.has_role(from, Role::Chief));
    to.iter().filter(|name| *name != from).for_each(|name| cx.publish(OutboundSubject::Inbox(name.clone()), message));
    let audience = to.iter().chain([from]).cloned().collect();
    cx.record_private(
        from,
        audience,
        Event::MessageDelivered {
            to,
            message: message.clone(),
            binding: ties::of(message, &cx),
            read_by: urgent::read_by(message, cx.now.wall).unwrap_or_default(),
        },
    );
}

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> crewbus_replica::StatefulService {
    crewbus_replica::StatefulService::of::<Mail>()
}

impl Service for Mail {
    const NAME: ServiceName = ServiceName::Mail;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    /// The letter with this number should have been read.
    type Timer = u64;
    type LeaderMemory = ();

    fn decide(&self, request: &Request, cx: Cx) -> Decided {
        match request {
            Request::EngSystemMessage(message) => self.send(message, cx),
            Request::Inbox(inbox) => self.inbox(inbox, cx),
            Request::Ack(ack) => self.ack(ack, cx),
            Request::Summary(_) => Reply::success(&self.summary(cx.now.wall)).into(),
        }
    }

    fn react(&self, cause: Cause<u64>, cx: Cx) {
        match cause {
            Cause::Message(ServiceMessage::ForwardedReply { request_key: ticket, reply }) => {
                self.settle(ticket, &reply, cx)
            }
            Cause::Message(ServiceMessage::DeliverMail(message)) => deliver(&message, cx),
            Cause::Timer(n) => self.report_unread(n, cx),
            Cause::AgentUpdate(news) => self.lapse(&news, cx),
            _ => {}
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<u64>) {
        self.record(event, at, effects);
    }

    fn timers_at_takeover(&self) -> Vec<(u64, Deadline)> {
        self.letters.iter().filter_map(|(n, letter)| Some((*n, Deadline::At(letter.read_by?)))).collect()
    }

    fn rebuild_indexes(&mut self) {
        self.rebuild();
    }
}
