//! Interprets an API's error response: what kind of failure it is, whether to retry, and how long to wait first.

use std::time::Duration;

use chrono::{DateTime, Utc};
use crewbus_harness::json::text;
use crewbus_protocol::Timestamp;
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::endpoint::{Endpoint, HttpResponse};
use crate::{
    catalog::Vendor,
    failure::{Failure, FailureKind},
};

/// A longer wait is taken to be a mistake, and is shortened to this.
const MAX_REQUESTED_WAIT: Duration = Duration::from_secs(31 * 86_400);
/// Alibaba limits tokens by the minute, and sends no header that says how long to wait.
const QWEN_RATE_WINDOW: Duration = Duration::from_secs(60);

const OUT_OF_QUOTA_CODES: [&str; 6] = [
    "billing_error",
    "billing_not_active",
    "credit_balance_exhausted",
    "organization_usage_limit_exceeded",
    "Arrearage",
    "AllocationQuota.FreeTierOnly",
];
const OUT_OF_QUOTA_CODE_SUFFIXES: [&str; 2] = ["_spend_limit_reached", "_spend_limit_exceeded"];
/// These come in the message of a status 400, with no code of their own.
const OUT_OF_QUOTA_PHRASES: [&str; 2] = ["usage limits", "credit balance"];
const RATE_LIMIT_CODES: [&str; 5] =
    ["rate_limit_error", "rate_limit_exceeded", "request_rate_limit_exceeded", "slow_down", "overloaded_error"];

/// The failure of one attempt.
pub struct AttemptError {
    pub failure: Failure,
    /// Whether another attempt might succeed.
    pub is_transient: bool,
    /// How long the server asked us to wait.
    pub retry_after: Option<Duration>,
}

impl AttemptError {
    pub fn permanent(failure: Failure) -> Self {
        Self { failure, is_transient: false, retry_after: None }
    }
}

/// Fails if the response reports an error, by its status or in its body.
pub fn check(endpoint: &Endpoint, response: &HttpResponse) -> Result<(), AttemptError> {
    let Some(error) = ApiError::find(response) else { return Ok(()) };
    let vendor = endpoint.provider.defaults.vendor;
    let kind = error.classify(vendor);

    let now = Utc::now();
    let retry_after = requested_wait(&response.headers, now);
    let is_qwen_rate_limit = vendor == Vendor::Qwen && kind == FailureKind::RateLimited;
    let expected_wait = retry_after.or(is_qwen_rate_limit.then_some(QWEN_RATE_WINDOW));

    let mut failure = Failure::new(kind, error.describe(kind, endpoint));
    failure.retry_at = expected_wait.map(|wait| now + wait);
    Err(AttemptError { failure, is_transient: is_transient(kind, error.status, &response.headers), retry_after })
}

/// An error as a vendor reports it.
struct ApiError {
    http_status: u16,
    /// The status that counts. Some gateways answer 200, and put the real status in the body.
    status: u16,
    /// Vendors put their error codes in different fields, and some give several.
    codes: Vec<String>,
    message: String,
}

impl ApiError {
    fn find(response: &HttpResponse) -> Option<Self> {
        let last_line = last_line_as_json(&response.body);
        let body = last_line.as_ref().unwrap_or(&response.body);
        let is_http_success = (200..300).contains(&response.status);
        let error = match &body["error"] {
            Value::Null if is_http_success => return None,
            Value::Null => body,
            error => error,
        };

        let status_in_body = error["code"].as_u64().and_then(|code| u16::try_from(code).ok());
        let status = match status_in_body {
            Some(status) if is_http_success => status,
            _ => response.status,
        };
        let code_fields = [&error["code"], &error["error_code"], &error["details"]["error_code"], &error["type"]];
        let codes = code_fields.into_iter().map(text).filter(|code| !code.is_empty()).map(str::to_owned).collect();
        let message = match error["message"].as_str().or(error.as_str()) {
            Some(message) => message.to_owned(),
            None => error.to_string(),
        };
        Some(Self { http_status: response.status, status, codes, message })
    }

    fn classify(&self, vendor: Vendor) -> FailureKind {
        if self.is_out_of_quota(vendor) {
            FailureKind::OutOfQuota
        } else if matches!(self.status, 401 | 403) {
            FailureKind::Unauthenticated
        } else if matches!(self.status, 429 | 529) || RATE_LIMIT_CODES.iter().any(|code| self.has_code(code)) {
            FailureKind::RateLimited
        } else {
            FailureKind::Failed
        }
    }

    fn is_out_of_quota(&self, vendor: Vendor) -> bool {
        let message = self.message.to_lowercase();
        if self.status == 402 || self.codes.iter().any(|code| is_out_of_quota_code(code)) {
            return true;
        }
        if self.status == 400 && OUT_OF_QUOTA_PHRASES.iter().any(|phrase| message.contains(phrase)) {
            return true;
        }
        match vendor {
            // At Alibaba, `insufficient_quota` mostly means the limit on tokens in a minute.
            Vendor::Qwen => self.status == 429 && message.contains("free allocated quota"),
            _ => self.has_code("insufficient_quota"),
        }
    }

    fn has_code(&self, wanted: &str) -> bool {
        self.codes.iter().any(|code| code == wanted)
    }

    fn describe(&self, kind: FailureKind, endpoint: &Endpoint) -> String {
        let message = &self.message;
        let label = match self.codes.first() {
            Some(code) => format!("HTTP {}, {code}", self.http_status),
            None => format!("HTTP {}", self.http_status),
        };
        match kind {
            // The vendor's message is left out. It quotes a part of the key, which a search for the whole key would
            // miss.
            FailureKind::Unauthenticated if self.status == 401 => {
                format!("it refused the key ({label}); {}", endpoint.key_advice())
            }
            FailureKind::Unauthenticated => {
                format!("it refused access ({label}); {}. It said: {message}", endpoint.key_advice())
            }
            FailureKind::OutOfQuota => {
                format!("out of quota ({label}); add credit or raise the limit. It said: {message}")
            }
            FailureKind::RateLimited => format!("rate limited ({label}); try again later. It said: {message}"),
            _ if (300..400).contains(&self.status) => {
                format!("it redirects ({label}); set base_url to the final address")
            }
            _ => format!("{label}: {message}"),
        }
    }
}

fn is_out_of_quota_code(code: &str) -> bool {
    OUT_OF_QUOTA_CODES.contains(&code) || OUT_OF_QUOTA_CODE_SUFFIXES.iter().any(|suffix| code.ends_with(suffix))
}

/// When Ollama fails in the middle of an answer, it sends the error as a further line of JSON.
fn last_line_as_json(body: &Value) -> Option<Value> {
    let last_line = body.as_str()?.trim_end().lines().last()?;
    serde_json::from_str(last_line).ok()
}

fn is_transient(kind: FailureKind, status: u16, headers: &HeaderMap) -> bool {
    if kind == FailureKind::OutOfQuota {
        return false;
    }
    match header(headers, "x-should-retry") {
        Some("true") => true,
        Some("false") => false,
        _ => kind == FailureKind::RateLimited || matches!(status, 408 | 409 | 500..),
    }
}

/// How long the server asks us to wait: by a retry header, or else until all its exhausted rate limits have been reset.
pub fn requested_wait(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    if let Some(text) = header(headers, "retry-after-ms")
        && let Some(wait) = parse_wait(text, 1_000.0)
    {
        return Some(wait);
    }
    if let Some(text) = header(headers, "retry-after")
        && let Some(wait) = parse_wait(text, 1.0).or_else(|| time_until(text, now))
    {
        return Some(wait.min(MAX_REQUESTED_WAIT));
    }
    let wait = headers.keys().filter_map(|name| time_until_reset(headers, name.as_str(), now)).max()?;
    Some(wait.min(MAX_REQUESTED_WAIT))
}

/// Reads the header `name`, if it is the reset time of a rate limit that has nothing remaining.
fn time_until_reset(headers: &HeaderMap, name: &str, now: Timestamp) -> Option<Duration> {
    let is_reset_header = name.contains("ratelimit") && name.contains("reset");
    if !is_reset_header || header(headers, &name.replace("reset", "remaining")) != Some("0") {
        return None;
    }
    let text = header(headers, name)?;
    time_until(text, now).or_else(|| humantime::parse_duration(text).ok())
}

fn parse_wait(text: &str, units_per_second: f64) -> Option<Duration> {
    let units = text.parse::<f64>().ok().filter(|units| *units >= 0.0)?;
    let seconds = (units / units_per_second).min(MAX_REQUESTED_WAIT.as_secs_f64());
    Some(Duration::from_secs_f64(seconds))
}

/// Reads an HTTP or RFC 3339 date. One in the past gives zero.
fn time_until(text: &str, now: Timestamp) -> Option<Duration> {
    let time = DateTime::parse_from_rfc2822(text).or_else(|_| DateTime::parse_from_rfc3339(text)).ok()?;
    Some((time.to_utc() - now).to_std().unwrap_or_default())
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}
