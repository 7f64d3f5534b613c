//! The entry point: looks a provider up by name, calls its API or its program, and removes secrets from the result.
//!
//! The public functions return boxed futures, so that their code is compiled here and not in the crates that await
//! them.

use std::path::PathBuf;

use crewbus_protocol::{sanitize_line, shorten};
use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all},
};

use crate::{
    api::{self, HttpClients},
    call::Call,
    catalog,
    environment::{Environment, hide_secret},
    failure::Failure,
    limits::{MAX_ANSWER_BYTES, MAX_MESSAGE_CHARS},
    probe::{Probe, probe},
    program,
    provider::Provider,
    routing::{Route, Router},
    settings::{Entries, Entry, SettingsFile},
    types::{Message, Request, Response},
    usage::{Billing, Usage},
};

/// All the providers of this machine: those that are built in, and those that `providers.toml` adds.
pub struct Providers {
    settings: SettingsFile,
    environment: Environment,
    http_clients: HttpClients,
}

impl Providers {
    /// The settings file may be absent, and is read again whenever it changes. The environment is read once, now.
    pub fn new(settings_path: PathBuf) -> Self {
        Self::with_environment(settings_path, std::env::vars_os().collect())
    }

    pub(crate) fn with_environment(settings_path: PathBuf, environment: Environment) -> Self {
        Self { settings: SettingsFile::new(settings_path), environment, http_clients: HttpClients::default() }
    }

    /// Checks all the providers at once. It fails only if the settings are invalid: a provider that cannot be used has
    /// a status that says so.
    pub fn probe_all(&self) -> BoxFuture<'_, Result<Vec<Probe>, String>> {
        async {
            let entries = self.settings.entries()?;
            let no_settings = Entry::default();
            let router = Router { entries: &entries, environment: &self.environment };
            let mut probes = Vec::new();
            for name in provider_names(&entries) {
                let entry = entries.get(name).unwrap_or(&no_settings);
                let provider = Provider::new(name, entry, &self.environment, self.settings.path());
                probes.push(probe(provider, &router, &self.http_clients));
            }
            Ok(join_all(probes).await)
        }
        .boxed()
    }

    /// Calls the provider that `target` names, as `NAME` or `NAME:MODEL`. What it leaves out comes from the request's
    /// preference, or else from the settings.
    ///
    /// Dropping the future ends the call, and kills any program that it runs.
    pub fn call<'a>(&'a self, target: &'a str, request: &'a Request) -> BoxFuture<'a, Result<Response, Failure>> {
        async move {
            let entries = self.settings.entries().map_err(Failure::missing)?;
            let router = Router { entries: &entries, environment: &self.environment };
            let Some(Route { provider: name, model }) = router.route(target, &request.preference) else {
                return Err(self.no_provider());
            };
            let no_settings = Entry::default();
            let entry = match entries.get(name) {
                Some(entry) => entry,
                None if catalog::find(name).is_some() => &no_settings,
                None => return Err(self.unknown_provider(name, &entries)),
            };
            let mut provider = Provider::new(name, entry, &self.environment, self.settings.path());
            provider.model = model.or(provider.model);

            match self.call_provider(&provider, request).await {
                Ok(response) => Ok(finish_response(&provider, response)),
                Err(failure) => Err(finish_failure(&provider, failure)),
            }
        }
        .boxed()
    }

    async fn call_provider(&self, provider: &Provider<'_>, request: &Request) -> Result<Response, Failure> {
        let has_known_role = |message: &Message| matches!(message.role.as_str(), "user" | "assistant");
        if request.messages.is_empty() || !request.messages.iter().all(has_known_role) {
            return Err(Failure::other("a request needs a message, and each must have the role user or assistant"));
        }
        provider.check_model_name()?;

        let call = Call::new(request, &provider.entry.parameters);
        let response = if provider.is_program() {
            program::call(provider, &call).await?
        } else {
            api::call(provider, &call, &self.http_clients).await?
        };
        if response.content.len() >= MAX_ANSWER_BYTES {
            return Err(Failure::too_long(MAX_ANSWER_BYTES).with_usage(response.usage));
        }
        Ok(response)
    }

    fn no_provider(&self) -> Failure {
        let file = self.settings.path().display();
        Failure::missing(format!(
            "no provider is named, and there is no default; name one in the call or in the agent's definition, or set \
             default = true in one table of {file}"
        ))
    }

    fn unknown_provider(&self, name: &str, entries: &Entries) -> Failure {
        let name = sanitize_line(shorten(name, MAX_MESSAGE_CHARS));
        let file = self.settings.path().display();
        let known = provider_names(entries).join(", ");
        Failure::missing(format!("there is no provider {name}; add it to {file}, or use one of {known}"))
    }
}

/// The built-in providers first, and then those that the settings add.
fn provider_names(entries: &Entries) -> Vec<&str> {
    let built_in = catalog::BUILT_IN.iter().map(|provider| provider.name);
    let added = entries.keys().map(String::as_str).filter(|name| catalog::find(name).is_none());
    built_in.chain(added).collect()
}

/// Hides the provider's key, and fills in the model if the provider did not name it.
fn finish_response(provider: &Provider, response: Response) -> Response {
    let content = hide_secret(response.content, provider.key().unwrap_or_default());
    let model = response.model.or(provider.model.map(str::to_owned));
    let usage = finish_usage(provider, response.usage, model.as_deref());
    Response { content, model, usage, ..response }
}

/// Names the model of any usage that has none, and says whether a vendor charges for it. If no model is known, the
/// provider's name stands for it, which can still be given a price.
fn finish_usage(provider: &Provider, mut usage: Usage, model: Option<&str>) -> Usage {
    usage.attribute_to(model.unwrap_or(provider.name));
    if provider.is_local() {
        usage.billing = Billing::Local;
    }
    usage
}

/// Hides every secret, and makes the message one short line that begins with the provider's name.
fn finish_failure(provider: &Provider, failure: Failure) -> Failure {
    let message = hide_secret(failure.message, provider.key().unwrap_or_default());
    let message = provider.environment.redact(message);
    // It is shortened last, since half a key would not be recognised.
    let message = sanitize_line(shorten(message.trim(), MAX_MESSAGE_CHARS));
    let usage = finish_usage(provider, failure.usage, provider.model);
    Failure { message: format!("{}: {message}", provider.name), usage, ..failure }
}
