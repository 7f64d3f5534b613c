//! Limits the rate at which each agent uses something, such as requests or bytes of ledger.
//!
//! Checking and spending are separate steps, since the cost of a request is known only after it has been decided.

use std::time::Duration;

use crewbus_protocol::{Code, Name, Refusal, format_duration};
use foldhash::HashMap;

/// One rate limit for each agent. Its `now` arguments are readings of the monotonic clock.
pub struct RateLimiter {
    per_second: u64,
    burst: Duration,
    /// For each agent, the time by which the rate will have paid for all that it has spent.
    paid_off_at: HashMap<Name, Duration>,
}

impl RateLimiter {
    /// An agent may run ahead of the rate by `burst`, that is, by what the rate allows in that much time.
    pub fn new(per_second: u64, burst: Duration) -> Self {
        Self { per_second: per_second.max(1), burst, paid_off_at: HashMap::default() }
    }

    pub fn spend(&mut self, name: &Name, amount: u64, now: Duration) {
        if amount == 0 {
            return;
        }
        let cost = Duration::from_secs_f64(amount as f64 / self.per_second as f64);
        let paid_off_at = self.paid_off_at.entry(name.clone()).or_default();
        *paid_off_at = now.max(*paid_off_at) + cost;
    }

    /// Refuses an agent that has used up its burst. `unit` names what is counted, such as "requests".
    pub fn check(&self, name: &Name, unit: &str, now: Duration) -> Result<(), Refusal> {
        let Some(paid_off_at) = self.paid_off_at.get(name) else { return Ok(()) };
        let Some(excess) = paid_off_at.checked_sub(now + self.burst) else { return Ok(()) };

        let retry_after = excess + Duration::from_millis(1);
        let message = format!(
            "{name} is over its quota of {} {unit} a second; repeat the request in {}, and look for a loop",
            self.per_second,
            format_duration(retry_after)
        );
        Err(Code::RateLimited.because(message).with_detail("retry_after_ms", retry_after.as_millis() as u64))
    }
}
