//! The time by which an urgent message should be read. `overdue` reports a message that misses it.

use chrono::TimeDelta;
use crewbus_protocol::{Priority, Refusal, Timestamp, limits, mail::EngSystemMessage};

use crate::payload::extra_field;

const CRITICAL_READ_TIMEOUT: TimeDelta = TimeDelta::minutes(5);
const HIGH_PRIORITY_READ_TIMEOUT: TimeDelta = TimeDelta::minutes(30);

/// The deadline that the payload's `read_within_ms` sets, or else the one for the message's priority, if there is one.
pub(crate) fn read_deadline(message: &EngSystemMessage, now: Timestamp) -> Result<Option<Timestamp>, Refusal> {
    if let Some(value) = extra_field(message, "read_within_ms") {
        return match value.as_u64() {
            Some(ms @ limits::MIN_TTL_MS..=limits::MAX_TTL_MS) => Ok(Some(now + TimeDelta::milliseconds(ms as i64))),
            _ => Err(Refusal::invalid("payload.read_within_ms", "give milliseconds, from 100 to 7 days")),
        };
    }
    match message.priority {
        Some(Priority::Critical) => Ok(Some(now + CRITICAL_READ_TIMEOUT)),
        Some(Priority::High) => Ok(Some(now + HIGH_PRIORITY_READ_TIMEOUT)),
        _ => Ok(None),
    }
}
