//! Calls to model providers, by API or by program, in one shape.
//!
//! Invariants: a call ends by its deadline, its program does not outlive it, and no key is in what it reports.
//!
//! Nothing here knows of agents or budgets. The caller checks those first, and charges the usage after.

mod api;
mod catalog;
mod parse;
mod probe;
mod program;
mod prompt;
mod provider;
mod settings;
mod shapes;
#[cfg(test)]
mod tests;
mod usage;
mod variables;

use std::{path::PathBuf, time::Duration};

use crewbus_protocol::{limits::MIB, line, shorten, spoken};
use serde_json::{Map, Value};
use tokio::time::Instant;

pub use self::{
    parse::{CodeBlock, code_blocks, extract_json},
    shapes::{Failure, Message, Probe, Request, Response, Trouble},
};
use self::{
    provider::{Provider, missing},
    settings::{Entries, Entry, Settings},
    variables::{Variables, hide},
};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
pub const MAX_TIMEOUT: Duration = Duration::from_secs(600);
pub const DEFAULT_RETRIES: u32 = 2;
pub const MAX_RETRIES: u32 = 10;
/// An answer is shorter than this, or the call fails.
pub const ANSWER_BYTES: usize = MIB;
/// The same for all that comes with it. Reading stops here.
const OUTPUT_BYTES: usize = 8 * MIB;
const MESSAGE_CHARS: usize = 600;

pub struct Providers {
    settings: Settings,
    variables: Variables,
    clients: api::http::Clients,
}

/// A request with its defaults filled in.
struct Call<'a> {
    request: &'a Request,
    parameters: Map<String, Value>,
    timeout: Duration,
    deadline: Instant,
}

impl Call<'_> {
    fn timed_out(&self) -> Failure {
        Failure::new(Trouble::TimedOut, format!("no answer in {}; allow it a longer timeout", spoken(self.timeout)))
    }
}

fn failed(message: impl Into<String>) -> Failure {
    Failure::new(Trouble::Failed, message)
}

fn too_long(limit: usize) -> Failure {
    failed(format!("its answer reached the limit of {} MiB; ask for a shorter one", limit / MIB))
}

fn names(entries: &Entries) -> impl Iterator<Item = &str> {
    let added = entries.keys().map(String::as_str).filter(|name| catalog::find(name).is_none());
    catalog::BUILT_IN.iter().map(|known| known.name).chain(added)
}

impl Providers {
    /// The file may be absent, and is read again whenever it changes. The environment is read once, now.
    pub fn new(settings: PathBuf) -> Self {
        Self::with_variables(settings, Variables(std::env::vars_os().collect()))
    }

    fn with_variables(settings: PathBuf, variables: Variables) -> Self {
        Self { settings: Settings::new(settings), variables, clients: api::http::Clients::default() }
    }

    /// Only a fault in the settings is an error. A provider that is missing has a status that says so.
    pub async fn probe_all(&self) -> Result<Vec<Probe>, String> {
        let (entries, blank, mut probes) = (self.settings.entries()?, Entry::default(), Vec::new());
        for name in names(&entries) {
            let entry = entries.get(name).unwrap_or(&blank);
            probes.push(probe::probe(Provider::new(name, entry, &self.variables, self.settings.path()), &self.clients));
        }
        Ok(futures_util::future::join_all(probes).await)
    }

    /// `provider` is `NAME` or `NAME:MODEL`. Dropping the future ends the call, and any program that it runs.
    pub async fn call(&self, provider: &str, request: &Request) -> Result<Response, Failure> {
        let (entries, blank) = (self.settings.entries().map_err(failed)?, Entry::default());
        let (name, model) = provider.split_once(':').map_or((provider, None), |(name, model)| (name, Some(model)));
        let Some(entry) = entries.get(name).or(catalog::find(name).map(|_| &blank)) else {
            let (name, file) = (line(shorten(name, MESSAGE_CHARS)), self.settings.path().display());
            let known = Vec::from_iter(names(&entries)).join(", ");
            return Err(missing(format!("there is no provider {name}; add it to {file}, or use one of {known}")));
        };
        let mut provider = Provider::new(name, entry, &self.variables, self.settings.path());
        provider.model = model.or(provider.model);
        let key = provider.key().unwrap_or_default();
        match self.answer(&provider, request).await {
            Ok(response) => Ok(Response {
                content: hide(response.content, key),
                model: response.model.or(provider.model.map(str::to_owned)),
                ..response
            }),
            // It is cut last, since half a key would not be recognised.
            Err(failure) => {
                let message = shorten(self.variables.scrub(hide(failure.message, key)).trim(), MESSAGE_CHARS);
                Err(Failure { message: format!("{name}: {}", line(message)), ..failure })
            }
        }
    }

    async fn answer(&self, provider: &Provider<'_>, request: &Request) -> Result<Response, Failure> {
        let is_spoken = |message: &Message| matches!(message.role.as_str(), "user" | "assistant");
        if request.messages.is_empty() || !request.messages.iter().all(is_spoken) {
            return Err(failed("a request needs a message, and each must have the role user or assistant"));
        }
        provider.check_model()?;
        let mut parameters = provider.entry.parameters.clone();
        parameters.extend(request.parameters.clone());
        parameters.retain(|_, value| !value.is_null());
        let timeout = request.timeout.unwrap_or(DEFAULT_TIMEOUT).min(MAX_TIMEOUT);
        let call = Call { request, parameters, timeout, deadline: Instant::now() + timeout };
        let response = match provider.is_program() {
            true => program::call(provider, &call).await?,
            false => api::call(provider, &call, &self.clients).await?,
        };
        match response.content.len() < ANSWER_BYTES {
            true => Ok(response),
            false => Err(Failure { usage: response.usage, ..too_long(ANSWER_BYTES) }),
        }
    }
}
