//! Stops two agents that keep answering each other and get no work done.
//!
//! This service cannot see work. So when an exchange has used its turns, the next message waits while `delegation` is
//! asked whether either agent has made progress since the exchange began.

use crewbus_protocol::{
    Code, Refusal, ServiceName, Timestamp, Verb,
    delegation::HasProgressed,
    mail::{EngSystemMessage, Event},
    service_message::Caller,
};
use crewbus_replica::Context;

use crate::state::{MAX_TURNS, Mail, participants};

/// Asks `delegation` whether the message's sender or its recipient has got work done since this time.
pub(crate) fn ask_about_progress(message: &EngSystemMessage, since: Timestamp, cx: &mut Context<Mail>) {
    let request = HasProgressed { agents: participants(message).into(), since };
    cx.forward(Caller::new(ServiceName::Mail.sender_name()), &request);
}

impl Mail {
    /// Acts on the reply to [`ask_about_progress`]. Progress gives the exchange its turns back. Without it, the
    /// exchange is capped and the message is refused.
    pub(crate) fn require_progress(
        &self,
        message: &EngSystemMessage,
        reply: &str,
        cx: &mut Context<Self>,
    ) -> Result<(), Refusal> {
        let progressed = HasProgressed::decode_reply(reply.as_bytes())?.progressed;
        // The exchange may have ended, or been reset, while the message was pending.
        let Some(exchange) = self.exchanges.out_of_turns(message, cx.now.wall) else { return Ok(()) };

        let between = participants(message);
        if progressed {
            cx.record_for(&message.from_agent, Event::ExchangeRenewed { between });
            return Ok(());
        }
        if !exchange.is_capped {
            cx.record_for(&message.from_agent, Event::ExchangeCapped { between });
        }
        let recipient = &message.to_agent;
        Err(Code::Forbidden.because(format!(
            "you and {recipient} have taken {MAX_TURNS} turns with no work submitted or verified; do some, or ask the \
             Chief with `crewbus escalate`"
        )))
    }
}
