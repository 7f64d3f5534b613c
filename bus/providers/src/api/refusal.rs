//! What an API's error means, and how long it asks us to wait.

use std::time::Duration;

use chrono::{DateTime, Utc};
use crewbus_harness::json::text;
use crewbus_protocol::Timestamp;
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::{Endpoint, http::Reply};
use crate::{Failure, Trouble, catalog::Vendor};

/// A longer wait is taken for a mistake, and shortened to this.
const FARTHEST: Duration = Duration::from_secs(31 * 86_400);
/// Alibaba's limit on tokens is by the minute, and it sends no header.
const QWEN_WINDOW: Duration = Duration::from_secs(60);
const SPENT: [&str; 6] = [
    "billing_error",
    "billing_not_active",
    "credit_balance_exhausted",
    "organization_usage_limit_exceeded",
    "Arrearage",
    "AllocationQuota.FreeTierOnly",
];
const SPENT_ENDINGS: [&str; 2] = ["_spend_limit_reached", "_spend_limit_exceeded"];
/// These come as status 400, with no code of their own.
const SPENT_PHRASES: [&str; 2] = ["usage limits", "credit balance"];
const LIMITED: [&str; 5] =
    ["rate_limit_error", "rate_limit_exceeded", "request_rate_limit_exceeded", "slow_down", "overloaded_error"];

pub struct Refusal {
    pub failure: Failure,
    /// Another attempt may go better.
    pub may_pass: bool,
    pub wait: Option<Duration>,
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self { failure, may_pass: false, wait: None }
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

fn seconds(text: &str, per_second: f64) -> Option<Duration> {
    let seconds = text.parse::<f64>().ok().filter(|number| *number >= 0.0)? / per_second;
    Some(Duration::from_secs_f64(seconds.min(FARTHEST.as_secs_f64())))
}

/// The retry headers, or else the last reset among the limits that have nothing left.
pub fn asked_wait(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let until = |text: &str| {
        let time = DateTime::parse_from_rfc2822(text).or_else(|_| DateTime::parse_from_rfc3339(text)).ok()?;
        Some((time.to_utc() - now).to_std().unwrap_or_default())
    };
    let reset = |name: &str| {
        let is_spent = name.contains("ratelimit") && header(headers, &name.replace("reset", "remaining")) == Some("0");
        let text = header(headers, name).filter(|_| is_spent && name.contains("reset"))?;
        until(text).or_else(|| humantime::parse_duration(text).ok())
    };
    let exact = header(headers, "retry-after-ms").and_then(|text| seconds(text, 1e3));
    let wait = exact.or_else(|| header(headers, "retry-after").and_then(|text| seconds(text, 1.0).or(until(text))));
    Some(wait.or_else(|| headers.keys().filter_map(|name| reset(name.as_str())).max())?.min(FARTHEST))
}

fn trouble(vendor: Vendor, status: u16, codes: &[&str], message: &str) -> Trouble {
    let is_spent = |code: &&str| SPENT.contains(code) || SPENT_ENDINGS.iter().any(|ending| code.ends_with(ending));
    let message = message.to_lowercase();
    match status {
        _ if status == 402 || codes.iter().any(is_spent) => Trouble::OutOfQuota,
        400 if SPENT_PHRASES.iter().any(|phrase| message.contains(phrase)) => Trouble::OutOfQuota,
        429 if vendor == Vendor::Qwen && message.contains("free allocated quota") => Trouble::OutOfQuota,
        // At Alibaba this code is mostly the limit on tokens in a minute.
        _ if vendor != Vendor::Qwen && codes.contains(&"insufficient_quota") => Trouble::OutOfQuota,
        401 | 403 => Trouble::Unauthenticated,
        _ if matches!(status, 429 | 529) || codes.iter().any(|code| LIMITED.contains(code)) => Trouble::RateLimited,
        _ => Trouble::Failed,
    }
}

/// Ollama's error in the midst of an answer is a line after the answer's.
fn last_line(body: &Value) -> Option<Value> {
    serde_json::from_str(body.as_str()?.trim_end().lines().last()?).ok()
}

pub fn check(endpoint: &Endpoint, reply: &Reply) -> Result<(), Refusal> {
    let (line, vendor) = (last_line(&reply.body), endpoint.provider.known.vendor);
    let body = line.as_ref().unwrap_or(&reply.body);
    let (is_success, error) = ((200..300).contains(&reply.status), &body["error"]);
    if is_success && error.is_null() {
        return Ok(());
    }
    let error = if error.is_null() { body } else { error };
    // Gateways put the real status in the body of a 200.
    let inner = error["code"].as_u64().and_then(|code| u16::try_from(code).ok()).filter(|_| is_success);
    let status = inner.unwrap_or(reply.status);
    let codes = [&error["code"], &error["error_code"], &error["details"]["error_code"], &error["type"]].map(text);
    let said = error["message"].as_str().or(error.as_str()).map_or_else(|| error.to_string(), str::to_owned);
    let trouble = trouble(vendor, status, &codes, &said);
    let code = codes.iter().find(|code| !code.is_empty()).map(|code| format!(", {code}")).unwrap_or_default();
    let what = format!("HTTP {}{code}", reply.status);
    let message = match trouble {
        // Vendors quote a part of the key, which no search for the whole would find.
        Trouble::Unauthenticated if status == 401 => format!("it refused the key ({what}); {}", endpoint.about_key()),
        Trouble::Unauthenticated => format!("it refused access ({what}); {}. It said: {said}", endpoint.about_key()),
        Trouble::OutOfQuota => format!("out of quota ({what}); add credit or raise the limit. It said: {said}"),
        Trouble::RateLimited => format!("rate limited ({what}); try again later. It said: {said}"),
        _ if (300..400).contains(&status) => format!("it redirects ({what}); set base_url to the final address"),
        _ => format!("{what}: {said}"),
    };
    let may_pass = match header(&reply.headers, "x-should-retry") {
        _ if trouble == Trouble::OutOfQuota => false,
        Some(advice @ ("true" | "false")) => advice == "true",
        _ => trouble == Trouble::RateLimited || matches!(status, 408 | 409 | 500..),
    };
    let (now, is_qwen_limit) = (Utc::now(), vendor == Vendor::Qwen && trouble == Trouble::RateLimited);
    let wait = asked_wait(&reply.headers, now);
    let retry_at = wait.or(is_qwen_limit.then_some(QWEN_WINDOW)).map(|wait| now + wait);
    Err(Refusal { failure: Failure { retry_at, ..Failure::new(trouble, message) }, may_pass, wait })
}
