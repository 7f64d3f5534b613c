//! Two agents who answer each other for ever, with nothing done between, are stopped.
//!
//! Mail cannot see work. So when a pair has used its turns, the next message waits while delegation is asked whether
//! either of them has got anything done since the exchange began.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use crewbus_protocol::{Code, Name, Refusal, Timestamp, mail::EngSystemMessage};
use serde::{Deserialize, Serialize};

/// A turn is a change of speaker.
pub const TURNS: u32 = 20;
/// An exchange is over after this long with no message.
const SILENCE: TimeDelta = TimeDelta::hours(1);
const LOOPS_LISTED: usize = 20;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exchanges {
    by_pair: BTreeMap<String, Exchange>,
    /// When those that were over were last dropped.
    swept: Timestamp,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    between: [Name; 2],
    turns: u32,
    pub since: Timestamp,
    last_speaker: Name,
    last_at: Timestamp,
    pub is_capped: bool,
}

pub fn pair(message: &EngSystemMessage) -> [Name; 2] {
    let mut pair = [message.from_agent.clone(), message.to_agent.clone()];
    pair.sort();
    pair
}

fn key([a, b]: &[Name; 2]) -> String {
    [a.as_str(), b.as_str()].join(" ")
}

pub fn capped(message: &EngSystemMessage) -> Refusal {
    Code::Forbidden.because(format!(
        "you and {} have taken {TURNS} turns with no work submitted or verified; do some, or put it to the Chief with \
         `crewbus escalate`",
        message.to_agent
    ))
}

impl Exchanges {
    /// The exchange, if this message would be one turn too many.
    pub fn overrun(&self, message: &EngSystemMessage, now: Timestamp) -> Option<&Exchange> {
        let exchange = self.by_pair.get(&key(&pair(message))).filter(|exchange| now - exchange.last_at < SILENCE)?;
        (exchange.turns >= TURNS && (exchange.is_capped || exchange.last_speaker != message.from_agent))
            .then_some(exchange)
    }

    pub fn count(&mut self, message: &EngSystemMessage, at: Timestamp) {
        let (from, between) = (&message.from_agent, pair(message));
        if at - self.swept > SILENCE {
            self.by_pair.retain(|_, exchange| at - exchange.last_at < SILENCE);
            self.swept = at;
        }
        // A word from the Chief starts all of its reader's exchanges afresh.
        if from.is_chief() {
            self.by_pair
                .retain(|_, exchange| !message.to_agent.is_crew() && !exchange.between.contains(&message.to_agent));
        }
        if between.iter().any(|name| name.is_chief() || name.is_crew() || name.is_service()) {
            return;
        }
        match self.by_pair.get_mut(&key(&between)).filter(|exchange| at - exchange.last_at < SILENCE) {
            Some(exchange) => {
                exchange.turns += u32::from(exchange.last_speaker != *from);
                (exchange.last_speaker, exchange.last_at) = (from.clone(), at);
            }
            None => {
                let last_speaker = from.clone();
                let exchange = Exchange { between, turns: 1, since: at, last_speaker, last_at: at, is_capped: false };
                self.by_pair.insert(key(&exchange.between), exchange);
            }
        }
    }

    pub fn cap(&mut self, between: &[Name; 2]) {
        self.by_pair.get_mut(&key(between)).into_iter().for_each(|exchange| exchange.is_capped = true);
    }

    pub fn renew(&mut self, between: &[Name; 2]) {
        self.by_pair.remove(&key(between));
    }

    pub fn loops(&self, now: Timestamp) -> Vec<[Name; 2]> {
        let capped = self.by_pair.values().filter(|exchange| exchange.is_capped && now - exchange.last_at < SILENCE);
        capped.take(LOOPS_LISTED).map(|exchange| exchange.between.clone()).collect()
    }
}
