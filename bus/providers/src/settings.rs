//! `providers.toml`. No fault quotes the file, in case someone has put a key in it.

use std::{
    collections::BTreeMap,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::SystemTime,
};

use crewbus_protocol::limits::MIB;
use reqwest::header::{HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;
use url::Url;

use crate::catalog::{self, Format};

const FILE_BYTES: usize = MIB;
const NAME_BYTES: usize = 64;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Entry {
    pub format: Option<Format>,
    pub base_url: Option<Spanned<String>>,
    pub model: Option<String>,
    pub key_variable: Option<Spanned<String>>,
    pub key_header: Option<Spanned<String>>,
    /// `anthropic-version`.
    pub version: Option<Spanned<String>>,
    pub command: Option<Spanned<Vec<String>>>,
    /// They follow the arguments that we give.
    pub arguments: Vec<String>,
    pub auto_approve: bool,
    /// A request's own win over these.
    pub parameters: Map<String, Value>,
}

pub type Entries = BTreeMap<String, Entry>;

/// The length catches a second write within one tick of the file system's clock.
type Stamp = (Option<SystemTime>, u64);

pub struct Settings {
    path: PathBuf,
    last: Mutex<Option<(Stamp, Arc<Entries>)>>,
}

pub fn address(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("must be an address that begins with http:// or https://")?;
    match url.username().is_empty() && url.password().is_none() {
        true => Ok(url),
        false => Err("must hold no user or password; put the key in a variable and name that in key_variable"),
    }
}

impl Entry {
    pub fn format(&self, built_in: Format) -> Format {
        self.format.unwrap_or(if self.command.is_some() && built_in.is_api() { Format::Text } else { built_in })
    }

    /// A fault comes with its offset in the file.
    fn check(&self, name: &Spanned<String>) -> Result<(), (usize, String)> {
        let (at, name) = (name.span().start, name.get_ref());
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        if !is_plain || !(1..=NAME_BYTES).contains(&name.len()) {
            return Err((at, format!("a provider's name is up to {NAME_BYTES} letters, digits, '-', '_' and '.'")));
        }
        let field = |value: &Option<Spanned<String>>, is_good: fn(&str) -> bool, why: &str| match value {
            Some(value) if !is_good(value.get_ref()) => Err((value.span().start, why.to_owned())),
            _ => Ok(()),
        };
        let is_variable =
            |text: &str| !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
        field(&self.key_variable, is_variable, "key_variable is a variable's name in capitals, and never the key")?;
        field(&self.key_header, |text| HeaderName::try_from(text).is_ok(), "key_header must be a header's name")?;
        field(&self.version, |text| HeaderValue::try_from(text).is_ok(), "version must be one line")?;
        if let Some(url) = &self.base_url {
            address(url.get_ref()).map_err(|why| (url.span().start, format!("base_url {why}")))?;
        }
        let known = catalog::find(name).unwrap_or(&catalog::BLANK);
        let (is_api, has_url) = (self.format(known.format).is_api(), self.base_url.is_some());
        let why = match &self.command {
            Some(command) if command.get_ref().is_empty() => "has an empty command; name a program in it",
            Some(_) if is_api => "has a command and the format of an API; take one out",
            _ if has_url && !is_api && self.format(known.format) != Format::Jules => {
                "runs a program, so it has no use for base_url; take that out"
            }
            None if is_api && !has_url && known.base_url.is_none() => "needs a base_url or a command",
            None if !is_api && known.program.is_none() => "needs a command",
            _ => return Ok(()),
        };
        Err((at, format!("[{name}] {why}")))
    }
}

fn parse(text: &str) -> Result<Entries, (usize, String)> {
    let entries: BTreeMap<Spanned<String>, Entry> = toml::from_str(text).map_err(|error| {
        // What comes before "expected" may be a value from the file.
        let why = match error.message().rsplit_once(", expected ") {
            Some((found, expected)) if !found.starts_with("unknown field") => format!("expected {expected}"),
            _ => error.message().to_owned(),
        };
        (error.span().map_or(0, |span| span.start), why.replace("struct Entry", "a table such as [local]"))
    })?;
    entries.into_iter().map(|(name, entry)| entry.check(&name).map(|()| (name.into_inner(), entry))).collect()
}

impl Settings {
    pub fn new(path: PathBuf) -> Self {
        Self { path: std::path::absolute(&path).unwrap_or(path), last: Mutex::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn entries(&self) -> Result<Arc<Entries>, String> {
        let name = self.path.display();
        let unreadable = |error| format!("cannot read {name}: {error}");
        let stamp = match fs::metadata(&self.path) {
            Ok(file) if file.is_file() && file.len() <= FILE_BYTES as u64 => (file.modified().ok(), file.len()),
            Ok(_) => return Err(format!("{name} must be a file of at most {FILE_BYTES} bytes")),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Arc::default()),
            Err(error) => return Err(unreadable(error)),
        };
        let mut last = self.last.lock().expect("no holder panics");
        if let Some((_, entries)) = last.as_ref().filter(|(read, _)| *read == stamp) {
            return Ok(entries.clone());
        }
        let bytes = fs::read(&self.path).map_err(unreadable)?;
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        if malformed {
            return Err(format!("{name} is not UTF-8; save the file as UTF-8"));
        }
        let entries = parse(&text).map_err(|(offset, why)| {
            let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            format!("{name}, line {line}: {why}")
        })?;
        Ok(last.insert((stamp, Arc::new(entries))).1.clone())
    }
}
