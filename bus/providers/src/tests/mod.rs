//! Every test brings its own settings and variables, so none can find a real key, program or address.

mod api;
mod parsing;
mod programs;
mod server;
mod settings;

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Failure, Message, Providers, Request, Response, variables::Variables};

const KEY: &str = "plum-orchard-4711";

struct Home {
    directory: TempDir,
    providers: Providers,
}

impl Home {
    fn new(settings: &str, variables: &[(&str, &str)]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let variables = Variables(variables.iter().map(|(name, value)| (name.into(), value.into())).collect());
        let providers = Providers::with_variables(directory.path().join("providers.toml"), variables);
        let home = Self { directory, providers };
        home.write("providers.toml", settings);
        home
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.directory.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.directory.path().join(name)).unwrap()
    }

    async fn ask(&self, provider: &str) -> Result<Response, Failure> {
        self.providers.call(provider, &asking("Hi")).await
    }
}

fn asking(prompt: &str) -> Request {
    let messages = vec![Message { role: "user".to_owned(), content: prompt.to_owned() }];
    Request { messages, retries: Some(0), ..Request::default() }
}

fn with_parameters(parameters: Value) -> Request {
    Request { parameters: parameters.as_object().unwrap().clone(), ..asking("Hi") }
}

/// Such as `Paris 12/3` or `RateLimited`.
fn brief(result: &Result<Response, Failure>) -> String {
    let (what, usage) = match result {
        Ok(response) => (response.content.clone(), response.usage),
        Err(failure) => (format!("{:?}", failure.trouble), failure.usage),
    };
    let cost = usage.and_then(|used| used.cost_usd).map(|cost| format!(" ${cost}")).unwrap_or_default();
    usage.map_or(what.clone(), |used| format!("{what} {}/{}{cost}", used.tokens_in, used.tokens_out))
}

#[test]
fn calls_and_probes_can_be_spawned() {
    fn is_send(_: impl Send) {}
    let (home, request) = (Home::new("", &[]), asking("Hi"));
    is_send((home.providers.call("", &request), home.providers.probe_all()));
}
