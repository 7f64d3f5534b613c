//! What a harness's error message means.

use chrono::{DateTime, TimeZone};
use crewbus_protocol::Timestamp;

use super::reset;
use crate::Permission;

/// Limits of the run itself, which waiting does not lift. Their numbers could be mistaken for HTTP statuses.
const OWN_LIMIT: &[&str] = &[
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
const NO_CREDIT: &[&str] = &[
    "credit balance",
    "out of credits",
    "usage credits",
    "credits are depleted",
    "spend cap",
    "spending cap",
    "spend limit",
    "insufficient_quota",
    "billing_error",
    // Codex's wording. Gemini's rate limit also ends with "check your plan and billing details".
    "quota exceeded. check your plan",
    "to use codex with your chatgpt plan",
];
const NO_LOGIN: &[&str] = &[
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
const NO_MODEL: &[&str] = &[
    "issue with the selected model",
    "model_not_found",
    "model does not exist",
    "does not exist or you do not have access",
    "is not found for api version",
    "model is not supported",
];
const NOT_AS_ROOT: &str = "cannot be used with root/sudo privileges";
const OVERLOADED: &[&str] = &["overloaded", "at capacity", "no capacity", "capacity is unavailable", "high demand"];
const LIMITED: &[&str] = &["rate limit", "rate_limit", "usage limit", "hit your", "quota", "exhausted"];
const UNAVAILABLE: &[&str] = &[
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
const BEFORE_STATUS: &[&str] = &["http", "status", "code", "error", "apierror"];

#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    RateLimit {
        until: Option<Timestamp>,
    },
    /// The vendor answered with HTTP 5xx, is overloaded, or cannot be reached.
    Outage,
    /// Only a person can help.
    Account {
        /// As ASP spells it.
        health: &'static str,
        problem: &'static str,
    },
    /// With these listed, the same calls go through.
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

    /// The cause of an error, if it lies with the vendor or the account. `last_status` counts if the text has no cause.
    pub(super) fn of_error<Zone: TimeZone>(
        error: &str,
        last_status: Option<u16>,
        now: &DateTime<Zone>,
    ) -> Option<Self> {
        let error = error.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| error.contains(phrase));
        if says(OWN_LIMIT) {
            return None;
        }
        let status = stated_status(&error);
        let is_limited = says(LIMITED) || status == Some(429);
        let until = reset::find(&error, now);
        // A subscription's limit names its end, and also offers to sell credit.
        if is_limited && until.is_some() {
            Some(Self::RateLimit { until })
        } else if says(NO_CREDIT) {
            Some(Self::NO_CREDIT)
        } else if says(NO_LOGIN) {
            Some(Self::NO_LOGIN)
        } else if error.contains(NOT_AS_ROOT) {
            Some(Self::Account { health: "degraded", problem: "as root, it skips permissions only in a sandbox" })
        } else if says(NO_MODEL) {
            Some(Self::NO_MODEL)
        } else if says(OVERLOADED) {
            Some(Self::Outage)
        } else if is_limited {
            Some(Self::RateLimit { until: None })
        } else if says(UNAVAILABLE) {
            Some(Self::Outage)
        } else {
            Self::of_status(status.or(last_status)?)
        }
    }

    fn of_status(status: u16) -> Option<Self> {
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
fn stated_status(error: &str) -> Option<u16> {
    let words: Vec<_> = error.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut statuses = words.iter().enumerate().filter_map(|(index, word)| {
        let status = word.parse().ok().filter(|status| (400..600).contains(status))?;
        let is_announced = index == 0 || BEFORE_STATUS.contains(&words[index - 1]);
        (is_announced || matches!(status, 401 | 429)).then_some(status)
    });
    statuses.next()
}
