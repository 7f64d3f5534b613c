//! Classifies a harness's error message, by looking in it for the vendors' phrases. The phrases are in lower case.

use chrono::{DateTime, TimeZone};
use crewbus_protocol::Timestamp;

use super::reset_time;
use crate::permissions::Permission;

/// Limits of the run itself, which waiting does not lift. Their numbers could be mistaken for HTTP statuses.
const OWN_LIMIT_PHRASES: &[&str] = &[
    "maximum number of turns",
    "session turns",
    "maximum budget",
    "session budget",
    "prompt is too long",
    "context window",
    "input token count",
    "loop detected",
    "disk quota",
];
const NO_CREDIT_PHRASES: &[&str] = &[
    "credit balance",
    "out of credits",
    "usage credits",
    "credits are depleted",
    "spend cap",
    "spending cap",
    "spend limit",
    "insufficient_quota",
    "billing_error",
    // This is Codex's wording. It is matched whole, because Gemini's rate limit also says "check your plan".
    "quota exceeded. check your plan",
    "to use codex with your chatgpt plan",
];
const NO_LOGIN_PHRASES: &[&str] = &[
    "authentication",
    "/login",
    "login expired",
    "not logged in",
    "sign in again",
    "invalid api key",
    "api key not valid",
    "api key expired",
    "oauth token",
    "could not be refreshed",
    "manual authorization",
    "auth method in",
    "missing environment variable",
    "must specify the gemini_api_key",
    "organization has been disabled",
];
const NO_MODEL_PHRASES: &[&str] = &[
    "issue with the selected model",
    "model_not_found",
    "model does not exist",
    "does not exist or you do not have access",
    "is not found for api version",
    "model is not supported",
];
const NOT_AS_ROOT_PHRASE: &str = "cannot be used with root/sudo privileges";
const OVERLOADED_PHRASES: &[&str] =
    &["overloaded", "at capacity", "no capacity", "capacity is unavailable", "high demand"];
const RATE_LIMIT_PHRASES: &[&str] = &["rate limit", "rate_limit", "usage limit", "hit your", "quota", "exhausted"];
const UNAVAILABLE_PHRASES: &[&str] = &[
    "internal server error",
    "internal error has occurred",
    "internal error encountered",
    "bad gateway",
    "service unavailable",
    "currently unavailable",
    "server_error",
    "connection refused",
    "connection failed",
    "connection error",
    "connection reset",
    "unable to connect",
    "error sending request",
    "fetch failed",
    "stream disconnected",
    "request timed out",
    "econnrefused",
    "econnreset",
    "enotfound",
    "etimedout",
    "eai_again",
];
/// The words after which a number is an HTTP status.
const WORDS_BEFORE_STATUS: &[&str] = &["http", "status", "code", "error", "apierror"];

/// What kept a harness from finishing its work.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    RateLimit {
        /// When the limit ends, if the harness said.
        until: Option<Timestamp>,
    },
    /// The vendor answered with HTTP 5xx, is overloaded, or cannot be reached.
    Outage,
    /// Something is wrong with the account or the setup, and only a person can fix it.
    Account {
        /// The ASP health state for the problem.
        health: &'static str,
        problem: &'static str,
    },
    /// Tool calls were refused. With these permissions listed, the same calls would go through.
    Denied(Vec<Permission>),
    /// Any other way of not finishing, such as a limit on turns or a full context window.
    Failure,
}

impl Obstacle {
    pub const NO_CREDIT: Self = Self::Account { health: "quota-exhausted", problem: "its account has no credit left" };
    pub const NO_LOGIN: Self =
        Self::Account { health: "auth-error", problem: "its login has expired, or its key is wrong" };
    pub const NO_MODEL: Self =
        Self::Account { health: "degraded", problem: "its model does not exist, or its account may not use it" };

    /// The cause of an error, if it lies with the vendor or the account. If the text shows no cause, `last_status`, the
    /// HTTP status of the last request, is used.
    pub(super) fn from_error<Zone: TimeZone>(
        error: &str,
        last_status: Option<u16>,
        now: &DateTime<Zone>,
    ) -> Option<Self> {
        let error = error.to_lowercase();
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| error.contains(phrase));
        if mentions(OWN_LIMIT_PHRASES) {
            return None;
        }

        let status = status_in(&error);
        let is_rate_limited = mentions(RATE_LIMIT_PHRASES) || status == Some(429);
        let until = reset_time::find(&error, now);
        // A subscription's rate limit says when it ends, and also offers to sell credit. So it is checked before
        // credit.
        if is_rate_limited && until.is_some() {
            Some(Self::RateLimit { until })
        } else if mentions(NO_CREDIT_PHRASES) {
            Some(Self::NO_CREDIT)
        } else if mentions(NO_LOGIN_PHRASES) {
            Some(Self::NO_LOGIN)
        } else if error.contains(NOT_AS_ROOT_PHRASE) {
            Some(Self::Account { health: "degraded", problem: "as root, it skips permissions only in a sandbox" })
        } else if mentions(NO_MODEL_PHRASES) {
            Some(Self::NO_MODEL)
        } else if mentions(OVERLOADED_PHRASES) {
            Some(Self::Outage)
        } else if is_rate_limited {
            Some(Self::RateLimit { until: None })
        } else if mentions(UNAVAILABLE_PHRASES) {
            Some(Self::Outage)
        } else {
            Self::from_status(status.or(last_status)?)
        }
    }

    fn from_status(status: u16) -> Option<Self> {
        match status {
            401 | 403 => Some(Self::NO_LOGIN),
            402 => Some(Self::NO_CREDIT),
            404 => Some(Self::NO_MODEL),
            429 => Some(Self::RateLimit { until: None }),
            408 | 500..=599 => Some(Self::Outage),
            _ => None,
        }
    }
}

/// The HTTP status in a message such as `unexpected status 502` or `429 Too Many Requests`.
fn status_in(error: &str) -> Option<u16> {
    let mut previous_word = None;
    for word in error.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
        if let Ok(status @ 400..600) = word.parse::<u16>() {
            // Another number may be a line number, for example, so it counts only where a status is expected.
            let is_unmistakable = matches!(status, 401 | 429);
            let is_expected = previous_word.is_none_or(|previous| WORDS_BEFORE_STATUS.contains(&previous));
            if is_unmistakable || is_expected {
                return Some(status);
            }
        }
        previous_word = Some(word);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_a_status_only_where_the_message_says_so() {
        for (error, expected) in [
            ("Reached maximum number of turns (429)", None),
            ("cannot parse line 503 of settings.json", None),
            ("write failed: Disk quota exceeded", None),
            ("unexpected status 520 <unknown status code>", Some(Obstacle::Outage)),
            ("You exceeded your current quota, please check your plan.", Some(Obstacle::RateLimit { until: None })),
            ("Your workspace is out of credits. Add credits to continue.", Some(Obstacle::NO_CREDIT)),
        ] {
            assert_eq!(Obstacle::from_error(error, None, &chrono::Utc::now()), expected, "{error}");
        }
    }
}
