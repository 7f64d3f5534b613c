//! Calls providers for a batch of eval cases, and collects the usage to charge for it.

use crewbus_protocol::usage::Sample;
use crewbus_providers::{Providers, Request, Response};

use crate::convert::usage_sample;

const USAGE_KIND: &str = "eval";

pub struct MeteredProviders<'a> {
    providers: &'a Providers,
    samples: Vec<Sample>,
}

impl<'a> MeteredProviders<'a> {
    pub fn new(providers: &'a Providers) -> Self {
        Self { providers, samples: Vec::new() }
    }

    /// The error is the provider's message. A call that fails is still charged for what it used.
    pub async fn call(&mut self, provider: &str, request: &Request) -> Result<Response, String> {
        let result = self.providers.call(provider, request).await;
        let sample = match &result {
            Ok(response) => usage_sample(response.usage, response.model.as_deref(), provider, USAGE_KIND),
            Err(failure) => usage_sample(failure.usage, None, provider, USAGE_KIND),
        };
        if let Some(sample) = sample {
            self.samples.push(sample);
        }
        result.map_err(|failure| failure.message)
    }

    pub fn into_samples(self) -> Vec<Sample> {
        self.samples
    }
}
