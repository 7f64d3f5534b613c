//! The `send` verb. A message is delivered at once, unless it must first wait for another service's reply.

use crewbus_protocol::{
    Code, Name, Refusal, Role, ServiceName,
    error::check_reply,
    mail::{EngSystemMessage, Event, Sent},
};
use crewbus_replica::{Context, Outcome, Reply};

use crate::{
    actions::{ActionState, start_action},
    bindings::require_valid_binding,
    deadlines::read_deadline,
    deliver::deliver,
    loops::ask_about_progress,
    payload::has_action,
    state::Mail,
};

impl Mail {
    pub(crate) fn send(&self, message: &EngSystemMessage, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        require_valid_names(message, cx)?;
        let acts = has_action(message);

        // The replica remembers a request's id only for a while, but a message's id must never be used again.
        if let Some(earlier) = self.find(message.message_id, &cx.archive)? {
            if earlier != *message {
                return Err(Refusal::invalid("message_id", "another message has this id; make a new one"));
            }
            return Reply::success(&Sent { message: earlier, acted: acts }).into();
        }

        let unread_count = self.count_unread_from(&message.from_agent);
        let remedy = "wait until they are read";
        cx.require_within_quota(unread_count, |quotas| quotas.unread_messages, "unread messages", remedy)?;
        require_valid_binding(message, cx)?;
        // This refuses a bad deadline now, since the delivery itself cannot fail.
        read_deadline(message, cx.now.wall)?;

        if acts {
            if start_action(message, cx)? == ActionState::Forwarded {
                return Ok(record_pending(message, cx));
            }
        } else {
            require_recipient_not_isolated(&message.to_agent, cx)?;
            if let Some(exchange) = self.exchanges.out_of_turns(message, cx.now.wall) {
                ask_about_progress(message, exchange.since, cx);
                return Ok(record_pending(message, cx));
            }
        }

        deliver(message, cx);
        Reply::success(&Sent { message: message.clone(), acted: acts }).into()
    }

    /// Delivers or refuses a pending message, now that the other service has replied.
    pub(crate) fn finish_pending_send(&self, request_key: &str, reply: &str, cx: &mut Context<Self>) {
        let Some(message) = self.pending.get(request_key) else { return };
        let acts = has_action(message);
        // A message with no action is pending only because its exchange was out of turns.
        let result = if acts { check_reply(reply.as_bytes()) } else { self.require_progress(message, reply, cx) };

        let sender = &message.from_agent;
        let settled = Event::MessageSettled { request_key: request_key.to_owned(), acted: acts && result.is_ok() };
        cx.record_private(sender, vec![sender.clone()], settled);

        let answer = match result {
            Ok(()) => {
                deliver(message, cx);
                Reply::success(&Sent { message: message.clone(), acted: acts })
            }
            Err(refusal) => Reply::refusal(refusal),
        };
        cx.answer_pending(request_key, answer);
    }
}

/// The sender must be the caller, and the recipient must be a known agent, a service or `crew`.
fn require_valid_names(message: &EngSystemMessage, cx: &Context<Mail>) -> Result<(), Refusal> {
    let caller = cx.caller_name();
    let sender = &message.from_agent;
    if sender != caller {
        let problem = format!("from_agent is {sender} but the token is {caller}'s; speak under your own name");
        return Err(Code::Forbidden.because(problem).with_detail("field", "from_agent"));
    }

    let recipient = &message.to_agent;
    if recipient.is_crew() || is_existing_service(recipient) {
        return Ok(());
    }
    cx.crew.require_known(recipient)
}

fn is_existing_service(name: &Name) -> bool {
    name.is_service() && ServiceName::ALL.iter().any(|service| service.sender_name() == *name)
}

fn require_recipient_not_isolated(recipient: &Name, cx: &Context<Mail>) -> Result<(), Refusal> {
    if cx.crew.is_isolated(recipient) && !cx.caller_has_role(Role::Chief) {
        let problem = format!("{recipient} is a judge, and gets no messages from the agents whose work it judges");
        return Err(Code::Forbidden.because(problem));
    }
    Ok(())
}

fn record_pending(message: &EngSystemMessage, cx: &mut Context<Mail>) -> Outcome<Mail> {
    let sender = &message.from_agent;
    let pending = Event::MessagePending { request_key: cx.request_key.to_owned(), message: message.clone() };
    cx.record_private(sender, vec![sender.clone()], pending);
    Outcome::Pending
}
