//! A rate for each agent. The time is an argument, and the cost of a request is known only after it is decided.

use std::time::Duration;

use crewbus_protocol::{Code, Name, Refusal, spoken};
use foldhash::HashMap;

pub struct Allowances {
    per_second: u64,
    burst: Duration,
    /// When each agent's spending so far will have been earned.
    paid_until: HashMap<Name, Duration>,
}

impl Allowances {
    /// An agent may run ahead of the rate by `burst`.
    pub fn new(per_second: u64, burst: Duration) -> Self {
        Self { per_second: per_second.max(1), burst, paid_until: HashMap::default() }
    }

    pub fn spend(&mut self, name: &Name, amount: u64, now: Duration) {
        if amount > 0 {
            let until = self.paid_until.entry(name.clone()).or_default();
            *until = now.max(*until) + Duration::from_secs_f64(amount as f64 / self.per_second as f64);
        }
    }

    pub fn check(&self, name: &Name, what: &str, now: Duration) -> Result<(), Refusal> {
        let Some(wait) = self.paid_until.get(name).and_then(|until| until.checked_sub(now + self.burst)) else {
            return Ok(());
        };
        let wait = wait + Duration::from_millis(1);
        let message = format!(
            "{name} is over its quota of {} {what} a second; repeat the request in {}, and look for a loop",
            self.per_second,
            spoken(wait)
        );
        Err(Code::RateLimited.because(message).with("retry_after_ms", wait.as_millis() as u64))
    }
}
