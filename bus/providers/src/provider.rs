//! One provider as it stands now: the settings over the variables over what is built in.

use std::path::{Path, PathBuf};

use url::Url;

use crate::{
    Failure, Trouble,
    catalog::{self, BuiltIn, Format, OLLAMA_PORT},
    settings::{Entry, address},
    variables::Variables,
};

const MODEL_BYTES: usize = 200;

/// It has no `Debug`, since it can reach the keys.
pub struct Provider<'a> {
    pub name: &'a str,
    pub format: Format,
    pub model: Option<&'a str>,
    pub known: &'static BuiltIn,
    pub entry: &'a Entry,
    pub variables: &'a Variables,
    pub settings: &'a Path,
}

pub fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(crewbus_protocol::outside::is_loopback)
}

/// `OLLAMA_HOST` also tells the server where to listen, so it may be `0.0.0.0`, `:8000` or a bare name.
fn ollama_address(text: &str) -> Result<Url, &'static str> {
    let mut url = match text.contains("://") {
        true => address(text)?,
        false => {
            let (host, path) = text.split_once('/').unwrap_or((text, ""));
            let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
            let port = if has_port { String::new() } else { format!(":{OLLAMA_PORT}") };
            address(&format!("http://{}{host}{port}/{path}", if host.starts_with(':') { "127.0.0.1" } else { "" }))?
        }
    };
    if matches!(url.host_str(), Some("0.0.0.0" | "[::]")) {
        _ = url.set_host(Some("127.0.0.1"));
    }
    Ok(url)
}

pub fn missing(message: String) -> Failure {
    Failure::new(Trouble::Missing, message)
}

impl<'a> Provider<'a> {
    pub fn new(name: &'a str, entry: &'a Entry, variables: &'a Variables, settings: &'a Path) -> Self {
        let known = catalog::find(name).unwrap_or(&catalog::BLANK);
        let model = entry.model.as_deref().or(known.model);
        Self { name, format: entry.format(known.format), model, known, entry, variables, settings }
    }

    /// Jules has an API too, which is the only way to learn how its job ended.
    pub fn is_program(&self) -> bool {
        match self.format {
            Format::Jules => self.entry.command.is_some() || (self.key().is_none() && self.entry.base_url.is_none()),
            format => !format.is_api(),
        }
    }

    /// A model's name may end up among a program's arguments.
    pub fn check_model(&self) -> Result<(), Failure> {
        let is_bad = |model: &str| {
            !(1..=MODEL_BYTES).contains(&model.len()) || model.starts_with('-') || model.contains(char::is_control)
        };
        match self.model.is_some_and(is_bad) {
            true => Err(missing(format!("a model's name is one line of 1 to {MODEL_BYTES} bytes, with no '-' first"))),
            false => Ok(()),
        }
    }

    pub fn needed_model(&self) -> Result<&'a str, Failure> {
        let (name, file) = (self.name, self.settings.display());
        self.model
            .ok_or_else(|| missing(format!("no model is set; say {name}:MODEL, or set model in [{name}] of {file}")))
    }

    pub fn base(&self) -> Result<Url, Failure> {
        let own = self.entry.base_url.as_ref().map(|url| ("base_url", url.get_ref().as_str()));
        let set = || self.known.base_variables.iter().find_map(|name| Some((*name, self.variables.get(name)?)));
        let (source, text) = own.or_else(set).unwrap_or(("base_url", self.known.base_url.unwrap_or_default()));
        let url = if source == "OLLAMA_HOST" { ollama_address(text) } else { address(text) };
        url.map_err(|why| missing(format!("{source} {why}")))
    }

    pub fn key_variable(&self) -> Option<&'a str> {
        self.entry.key_variable.as_ref().map(|name| name.get_ref().as_str()).or(self.known.key_variable)
    }

    pub fn key(&self) -> Option<&'a str> {
        self.variables.get(self.key_variable()?)
    }

    pub fn check_key(&self, base: &Url) -> Result<(), Failure> {
        match self.key_variable().filter(|_| self.key().is_none() && !is_loopback(base)) {
            Some(variable) => Err(missing(format!("{variable} is not set; set it where the runner starts"))),
            None => Ok(()),
        }
    }

    /// The program and its first arguments, as they were written.
    pub fn command(&self) -> Vec<String> {
        if let Some(command) = &self.entry.command {
            return command.get_ref().clone();
        }
        let (program, variable) = self.known.program.expect("the settings were checked for a command");
        let text = self.variables.get(variable).unwrap_or(program);
        let words = shlex::split(text).filter(|words| !words.is_empty() && !Path::new(text).is_file());
        words.unwrap_or_else(|| vec![text.to_owned()])
    }

    /// Looks for the program. It touches the disk, which may hang, so it is made to run on a thread of its own.
    pub async fn locate(&self) -> Result<PathBuf, Failure> {
        if self.format == Format::Hermes && !self.entry.auto_approve {
            let (name, file) = (self.name, self.settings.display());
            let way_out = format!("to allow that, set auto_approve = true in [{name}] of {file}");
            return Err(missing(format!("it approves its own commands when run without a person; {way_out}")));
        }
        let (program, path) = (self.command().swap_remove(0), self.variables.get("PATH").map(str::to_owned));
        let (wanted, home) = (program.clone(), self.settings.parent().unwrap_or(self.settings).to_owned());
        let found =
            tokio::task::spawn_blocking(move || std::path::absolute(which::which_in(wanted, path, home).ok()?).ok());
        found.await.ok().flatten().ok_or_else(|| {
            let setting = self.known.program.filter(|_| self.entry.command.is_none()).map_or("command", |own| own.1);
            missing(format!("{program} was not found; install it, or give its path in {setting}"))
        })
    }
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
            assert_eq!(ollama_address(text).unwrap().as_str(), expected);
        }
    }

    #[test]
    fn only_this_machine_is_loopback() {
        let hosts = ["127.0.0.9", "localhost", "[::1]", "localhost.example", "127.0.0.1.example", "192.0.2.1"];
        let found = hosts.map(|host| is_loopback(&address(&format!("http://{host}")).unwrap()));
        assert_eq!(found, [true, true, true, false, false, false]);
    }
}
