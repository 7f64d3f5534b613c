//! Counts the turns in each exchange of messages between two agents. A turn is a change of sender.
//!
//! `loops` uses the counts to stop two agents that answer each other for ever.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use crewbus_protocol::{Name, Timestamp, mail::EngSystemMessage};
use serde::{Deserialize, Serialize};

/// A further turn is allowed only if one of the two agents has got work done.
pub(crate) const MAX_TURNS: u32 = 20;
/// An exchange is over after this long with no message.
const IDLE_TIMEOUT: TimeDelta = TimeDelta::hours(1);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Exchanges {
    /// By [`pair_key`].
    by_pair: BTreeMap<String, Exchange>,
    /// When the exchanges that were over were last removed.
    #[serde(rename = "swept")]
    pruned_at: Timestamp,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Exchange {
    between: [Name; 2],
    turns: u32,
    /// The time of its first message.
    pub since: Timestamp,
    #[serde(rename = "last_speaker")]
    last_sender: Name,
    #[serde(rename = "last_at")]
    last_message_at: Timestamp,
    /// Whether a message has been refused because the exchange had used its turns.
    pub is_capped: bool,
}

/// The message's sender and recipient, in alphabetical order.
pub(crate) fn participants(message: &EngSystemMessage) -> [Name; 2] {
    let mut pair = [message.from_agent.clone(), message.to_agent.clone()];
    pair.sort();
    pair
}

fn pair_key([first, second]: &[Name; 2]) -> String {
    [first.as_str(), second.as_str()].join(" ")
}

impl Exchange {
    fn is_ongoing(&self, now: Timestamp) -> bool {
        now - self.last_message_at < IDLE_TIMEOUT
    }
}

impl Exchanges {
    /// The message's exchange, if that has no turn left for it.
    pub fn out_of_turns(&self, message: &EngSystemMessage, now: Timestamp) -> Option<&Exchange> {
        let exchange = self.by_pair.get(&pair_key(&participants(message)))?;
        if !exchange.is_ongoing(now) || exchange.turns < MAX_TURNS {
            return None;
        }
        // Until the exchange is capped, whoever took the last turn may add to it.
        let is_new_turn = exchange.last_sender != message.from_agent;
        if is_new_turn || exchange.is_capped { Some(exchange) } else { None }
    }

    /// The pairs of agents whose exchange is capped and not yet over.
    pub fn capped_pairs(&self, now: Timestamp) -> impl Iterator<Item = &[Name; 2]> {
        let capped = self.by_pair.values().filter(move |exchange| exchange.is_capped && exchange.is_ongoing(now));
        capped.map(|exchange| &exchange.between)
    }

    pub(super) fn count_message(&mut self, message: &EngSystemMessage, at: Timestamp) {
        if at - self.pruned_at > IDLE_TIMEOUT {
            self.by_pair.retain(|_, exchange| exchange.is_ongoing(at));
            self.pruned_at = at;
        }

        let sender = &message.from_agent;
        if sender.is_chief() {
            self.reset_all_of(&message.to_agent);
        }
        let between = participants(message);
        if between.iter().any(|name| name.is_chief() || name.is_crew() || name.is_service()) {
            return;
        }

        let key = pair_key(&between);
        match self.by_pair.get_mut(&key) {
            Some(exchange) if exchange.is_ongoing(at) => {
                if exchange.last_sender != *sender {
                    exchange.turns += 1;
                    exchange.last_sender = sender.clone();
                }
                exchange.last_message_at = at;
            }
            _ => {
                let exchange = Exchange {
                    between,
                    turns: 1,
                    since: at,
                    last_sender: sender.clone(),
                    last_message_at: at,
                    is_capped: false,
                };
                self.by_pair.insert(key, exchange);
            }
        }
    }

    pub(super) fn cap(&mut self, between: &[Name; 2]) {
        if let Some(exchange) = self.by_pair.get_mut(&pair_key(between)) {
            exchange.is_capped = true;
        }
    }

    pub(super) fn reset(&mut self, between: &[Name; 2]) {
        self.by_pair.remove(&pair_key(between));
    }

    /// A message from the Chief gives all of its recipient's exchanges their turns back.
    fn reset_all_of(&mut self, recipient: &Name) {
        if recipient.is_crew() {
            self.by_pair.clear();
        } else {
            self.by_pair.retain(|_, exchange| !exchange.between.contains(recipient));
        }
    }
}
