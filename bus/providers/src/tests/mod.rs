//! Tests of whole calls, and what they share. Each test supplies its own settings and environment, so none can find a
//! real key, program or address.

mod api;
mod parsing;
mod programs;
mod routing;
mod server;
mod settings;
mod usage;

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Failure, Message, Providers, Request, Response};

/// A made-up API key.
const KEY: &str = "plum-orchard-4711";

/// Providers whose settings file is in a temporary directory.
struct Fixture {
    directory: TempDir,
    providers: Providers,
}

impl Fixture {
    fn new(settings: &str, variables: &[(&str, &str)]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let environment = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
        let providers = Providers::with_environment(directory.path().join("providers.toml"), environment);
        let fixture = Self { directory, providers };
        fixture.write("providers.toml", settings);
        fixture
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.directory.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.directory.path().join(name)).unwrap()
    }

    async fn ask(&self, provider: &str) -> Result<Response, Failure> {
        self.providers.call(provider, &request_for("Hi")).await
    }
}

/// A request of one message, with no retries.
fn request_for(prompt: &str) -> Request {
    let messages = vec![Message { role: "user".to_owned(), content: prompt.to_owned() }];
    Request { messages, retries: Some(0), ..Request::default() }
}

fn request_with(parameters: Value) -> Request {
    Request { parameters: parameters.as_object().unwrap().clone(), ..request_for("Hi") }
}

/// The answer or the kind of failure, and then any tokens and cost. For example, `Paris 12/3 $0.5` or `RateLimited`.
fn summarize(result: &Result<Response, Failure>) -> String {
    let (mut summary, usage) = match result {
        Ok(response) => (response.content.clone(), response.usage.total()),
        Err(failure) => (format!("{:?}", failure.kind), failure.usage.total()),
    };
    if let Some(usage) = usage {
        summary += &format!(" {}/{}", usage.tokens.tokens_in, usage.tokens.tokens_out);
        if let Some(cost) = usage.cost_usd {
            summary += &format!(" ${cost}");
        }
    }
    summary
}

#[test]
fn calls_and_probes_can_be_spawned() {
    fn assert_send(_: impl Send) {}
    let fixture = Fixture::new("", &[]);
    assert_send(fixture.providers.call("", &request_for("Hi")));
    assert_send(fixture.providers.probe_all());
}
