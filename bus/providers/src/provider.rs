//! One provider's effective configuration. The settings override the environment, which overrides the built-in
//! defaults.

use std::path::{Path, PathBuf};

use url::Url;

use crate::{
    catalog::{self, BuiltIn, Format},
    environment::Environment,
    failure::Failure,
    settings::{Entry, parse_base_url},
};

const MAX_MODEL_NAME_BYTES: usize = 200;
const DEFAULT_OLLAMA_PORT: u16 = 11434;
/// Programs such as OpenCode name a model as `SERVER/MODEL`. These servers run on the owner's machine.
const LOCAL_SERVERS: [&str; 3] = ["ollama", "lmstudio", "llama.cpp"];

/// It does not implement `Debug`, since that would print the keys in the environment.
pub struct Provider<'a> {
    pub name: &'a str,
    pub format: Format,
    pub model: Option<&'a str>,
    pub defaults: &'static BuiltIn,
    pub entry: &'a Entry,
    pub environment: &'a Environment,
    pub settings_path: &'a Path,
}

impl<'a> Provider<'a> {
    pub fn new(name: &'a str, entry: &'a Entry, environment: &'a Environment, settings_path: &'a Path) -> Self {
        let defaults = catalog::find(name).unwrap_or(&catalog::CUSTOM);
        let format = entry.effective_format(defaults.format);
        let model = entry.model.as_deref().or(defaults.model);
        Self { name, format, model, defaults, entry, environment, settings_path }
    }

    /// Whether it is called by running a program, and not through an API.
    pub fn is_program(&self) -> bool {
        match self.format {
            // Jules has both. Its API is preferred, since only that can show how a job ended.
            Format::Jules => self.entry.command.is_some() || (self.key().is_none() && self.entry.base_url.is_none()),
            format => !format.is_api(),
        }
    }

    /// Whether its model runs on the owner's own server, so that no vendor charges for it.
    pub fn is_local(&self) -> bool {
        if let Some(is_local) = self.entry.local {
            return is_local;
        }
        if self.is_program() {
            let server = self.model.and_then(|model| model.split_once('/')).map(|(server, _)| server);
            return server.is_some_and(|server| LOCAL_SERVERS.contains(&server));
        }
        self.format == Format::Ollama || self.key().is_none() || self.base_url().is_ok_and(|url| is_loopback(&url))
    }

    /// Refuses a model name that would be unsafe among a program's arguments.
    pub fn check_model_name(&self) -> Result<(), Failure> {
        let Some(model) = self.model else { return Ok(()) };
        let has_valid_length = (1..=MAX_MODEL_NAME_BYTES).contains(&model.len());
        if !has_valid_length || model.starts_with('-') || model.contains(char::is_control) {
            return Err(Failure::missing(format!(
                "a model's name must be one line of 1 to {MAX_MODEL_NAME_BYTES} bytes, and must not begin with '-'"
            )));
        }
        Ok(())
    }

    pub fn require_model(&self) -> Result<&'a str, Failure> {
        let name = self.name;
        let file = self.settings_path.display();
        self.model.ok_or_else(|| {
            Failure::missing(format!("no model is set; say {name}:MODEL, or set model in [{name}] of {file}"))
        })
    }

    pub fn base_url(&self) -> Result<Url, Failure> {
        let invalid = |source: &str, reason: &str| Failure::missing(format!("{source} {reason}"));
        if let Some(text) = &self.entry.base_url {
            return parse_base_url(text.get_ref()).map_err(|reason| invalid("base_url", reason));
        }
        for &variable in self.defaults.base_url_variables {
            if let Some(text) = self.environment.get(variable) {
                let url = if variable == "OLLAMA_HOST" { parse_ollama_host(text) } else { parse_base_url(text) };
                return url.map_err(|reason| invalid(variable, reason));
            }
        }
        parse_base_url(self.defaults.base_url.unwrap_or_default()).map_err(|reason| invalid("base_url", reason))
    }

    /// The name of the variable that holds the API key.
    pub fn key_variable(&self) -> Option<&'a str> {
        match &self.entry.key_variable {
            Some(name) => Some(name.get_ref()),
            None => self.defaults.key_variable,
        }
    }

    pub fn key(&self) -> Option<&'a str> {
        self.environment.get(self.key_variable()?)
    }

    /// Fails if the provider takes a key and has none. A server on this machine is tried without one.
    pub fn check_key(&self, base_url: &Url) -> Result<(), Failure> {
        if let Some(variable) = self.key_variable()
            && self.key().is_none()
            && !is_loopback(base_url)
        {
            return Err(Failure::missing(format!("{variable} is not set; set it where the runner starts")));
        }
        Ok(())
    }

    /// The program and its first arguments, as they were configured. It is never empty.
    pub fn command(&self) -> Vec<String> {
        if let Some(command) = &self.entry.command {
            return command.get_ref().clone();
        }
        let program = self.defaults.program.expect("the settings were checked for a command");
        let text = self.environment.get(program.command_variable).unwrap_or(program.name);
        match shlex::split(text) {
            // The path of an existing file is one word, even if it has spaces.
            Some(words) if !words.is_empty() && !Path::new(text).is_file() => words,
            _ => vec![text.to_owned()],
        }
    }

    /// Returns the absolute path of the provider's program, if it exists and may be run.
    pub async fn find_program(&self) -> Result<PathBuf, Failure> {
        self.check_auto_approve()?;

        let program = self.command().swap_remove(0);
        let wanted = program.clone();
        let search_path = self.environment.get("PATH").map(str::to_owned);
        let settings_directory = self.settings_path.parent().unwrap_or(self.settings_path).to_owned();
        // A disk can hang, so the search gets a thread of its own.
        let search = tokio::task::spawn_blocking(move || {
            let path = which::which_in(wanted, search_path, settings_directory).ok()?;
            std::path::absolute(path).ok()
        });
        if let Ok(Some(path)) = search.await {
            return Ok(path);
        }

        let setting = match self.defaults.program {
            Some(default) if self.entry.command.is_none() => default.command_variable,
            _ => "command",
        };
        Err(Failure::missing(format!("{program} was not found; install it, or give its path in {setting}")))
    }

    fn check_auto_approve(&self) -> Result<(), Failure> {
        if self.format == Format::Hermes && !self.entry.auto_approve {
            let name = self.name;
            let file = self.settings_path.display();
            return Err(Failure::missing(format!(
                "it approves its own commands when run without a person; to allow that, set auto_approve = true in \
                 [{name}] of {file}"
            )));
        }
        Ok(())
    }
}

pub fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(crewbus_protocol::address::is_loopback)
}

/// `OLLAMA_HOST` also tells the server where to listen, so it may be `0.0.0.0`, `:8000` or a bare host name.
fn parse_ollama_host(text: &str) -> Result<Url, &'static str> {
    let mut url = if text.contains("://") {
        parse_base_url(text)?
    } else {
        let (authority, path) = text.split_once('/').unwrap_or((text, ""));
        let default_host = if authority.starts_with(':') { "127.0.0.1" } else { "" };
        let has_port = authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let default_port = if has_port { String::new() } else { format!(":{DEFAULT_OLLAMA_PORT}") };
        parse_base_url(&format!("http://{default_host}{authority}{default_port}/{path}"))?
    };
    if matches!(url.host_str(), Some("0.0.0.0" | "[::]")) {
        url.set_host(Some("127.0.0.1")).expect("an HTTP URL accepts an IP address as its host");
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ollama_host_is_read_as_ollama_reads_it() {
        for (text, expected) in [
            ("0.0.0.0", "http://127.0.0.1:11434/"),
            (":8000", "http://127.0.0.1:8000/"),
            ("[::1]", "http://[::1]:11434/"),
            ("box:80/llm", "http://box/llm"),
            ("https://box.example", "https://box.example/"),
        ] {
            assert_eq!(parse_ollama_host(text).unwrap().as_str(), expected);
        }
    }

    #[test]
    fn only_this_machine_is_loopback() {
        for (host, expected) in [
            ("127.0.0.9", true),
            ("localhost", true),
            ("[::1]", true),
            ("localhost.example", false),
            ("127.0.0.1.example", false),
            ("192.0.2.1", false),
        ] {
            assert_eq!(is_loopback(&parse_base_url(&format!("http://{host}")).unwrap()), expected, "{host}");
        }
    }
}
