//! Answers kept for repeats, and requests whose answer is still to come.

use std::collections::{BTreeMap, VecDeque};

use crewbus_protocol::{Fence, ServiceName};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

const WINDOW_MS: u64 = 600_000;
const FURTHER_REQUESTS: usize = 1_000;
const SWEEP_EVERY_MS: u64 = 60_000;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub digest: String,
    pub reply: Box<RawValue>,
    pub grant: Option<Fence>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Pending {
    /// Empty if the request had no id, and so needs no remembering.
    pub digest: String,
    pub asker: Option<(ServiceName, String)>,
}

/// Its clock runs only while the service has a leader, so neither an outage nor a clock's jump shortens the window.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Dedup {
    pub pending: BTreeMap<String, Pending>,
    answers: BTreeMap<String, Answer>,
    by_caller: BTreeMap<String, VecDeque<(u64, String)>>,
    pub clock_ms: u64,
}

impl Dedup {
    pub fn answer(&self, ticket: &str) -> Option<&Answer> {
        self.answers.get(ticket)
    }

    pub fn remember(&mut self, ticket: &str, answer: Answer, at_ms: u64) {
        if at_ms / SWEEP_EVERY_MS > self.clock_ms / SWEEP_EVERY_MS {
            self.by_caller.retain(|_, tickets| {
                while let Some((_, old)) = tickets.pop_front_if(|(then, _)| *then + WINDOW_MS < at_ms) {
                    self.answers.remove(&old);
                }
                !tickets.is_empty()
            });
        }
        self.clock_ms = at_ms;
        let caller = ticket.split('/').next().unwrap_or_default();
        let tickets = self.by_caller.entry(caller.to_owned()).or_default();
        tickets.push_back((at_ms, ticket.to_owned()));
        self.answers.insert(ticket.to_owned(), answer);
        if tickets.len() > FURTHER_REQUESTS + 1
            && let Some((_, old)) = tickets.pop_front()
        {
            self.answers.remove(&old);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remember(dedup: &mut Dedup, ticket: &str, at_ms: u64) {
        let reply = RawValue::from_string("{}".to_owned()).unwrap();
        dedup.remember(ticket, Answer { digest: String::new(), reply, grant: None }, at_ms);
    }

    #[test]
    fn an_answer_outlasts_a_thousand_further_requests_of_its_own_caller() {
        let mut dedup = Dedup::default();
        remember(&mut dedup, "bo/first", 0);
        (0..=1000).for_each(|n| remember(&mut dedup, &format!("ana/{n}"), 0));
        assert!(dedup.answer("ana/0").is_some());
        remember(&mut dedup, "ana/last", 0);
        assert!(dedup.answer("ana/0").is_none());
        assert!(dedup.answer("bo/first").is_some());
    }

    #[test]
    fn an_answer_outlasts_ten_minutes() {
        let mut dedup = Dedup::default();
        remember(&mut dedup, "ana/1", 0);
        remember(&mut dedup, "bo/1", 600_000);
        assert!(dedup.answer("ana/1").is_some());
        remember(&mut dedup, "bo/2", 660_000);
        assert!(dedup.answer("ana/1").is_none());
        assert!(!dedup.by_caller.contains_key("ana"));
    }
}
