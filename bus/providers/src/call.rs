//! One call in progress: a request with its defaults filled in and its deadline set.

use std::time::Duration;

use crewbus_protocol::format_duration;
use serde_json::{Map, Value};
use tokio::time::Instant;

use crate::{
    failure::{Failure, FailureKind},
    limits::{DEFAULT_RETRIES, DEFAULT_TIMEOUT, MAX_RETRIES, MAX_TIMEOUT},
    types::Request,
};

pub struct Call<'a> {
    pub request: &'a Request,
    /// The request's parameters, and those of the provider's settings that it does not override.
    pub parameters: Map<String, Value>,
    pub max_retries: u32,
    pub deadline: Instant,
    timeout: Duration,
}

impl<'a> Call<'a> {
    /// A request can remove a default parameter by setting it to null.
    pub fn new(request: &'a Request, default_parameters: &Map<String, Value>) -> Self {
        let mut parameters = default_parameters.clone();
        parameters.extend(request.parameters.clone());
        parameters.retain(|_, value| !value.is_null());

        let max_retries = request.retries.unwrap_or(DEFAULT_RETRIES).min(MAX_RETRIES);
        let timeout = request.timeout.unwrap_or(DEFAULT_TIMEOUT).min(MAX_TIMEOUT);
        Self { request, parameters, max_retries, deadline: Instant::now() + timeout, timeout }
    }

    pub fn timeout_failure(&self) -> Failure {
        Failure::new(
            FailureKind::TimedOut,
            format!("no answer in {}; allow it a longer timeout", format_duration(self.timeout)),
        )
    }
}
