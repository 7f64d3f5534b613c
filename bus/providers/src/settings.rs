//! Reads and validates `providers.toml`. No error quotes a value from the file, in case someone has put a key in it.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, ErrorKind},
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

use crate::catalog::{self, BuiltIn, Format};

const MAX_FILE_BYTES: u64 = MIB as u64;
const MAX_NAME_BYTES: usize = 64;

/// One provider's table in the file.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Entry {
    pub format: Option<Format>,
    pub base_url: Option<Spanned<String>>,
    pub model: Option<String>,
    pub key_variable: Option<Spanned<String>>,
    pub key_header: Option<Spanned<String>>,
    /// The value of the `anthropic-version` header.
    pub version: Option<Spanned<String>>,
    pub command: Option<Spanned<Vec<String>>>,
    /// Further arguments for the program, which follow those that crewbus gives.
    pub arguments: Vec<String>,
    /// Allows a program that approves its own commands.
    pub auto_approve: bool,
    /// Makes it the provider of the calls that name none.
    pub default: bool,
    /// Whether its models run on the owner's own server, where the address alone would suggest the wrong answer.
    pub local: Option<bool>,
    /// Default parameters, which a request can override.
    pub parameters: Map<String, Value>,
}

/// The tables of the file, by the provider's name.
pub type Entries = BTreeMap<String, Entry>;

/// The settings file, which is parsed again only when it has changed.
pub struct SettingsFile {
    path: PathBuf,
    cache: Mutex<Option<Cached>>,
}

struct Cached {
    version: FileVersion,
    entries: Arc<Entries>,
}

#[derive(PartialEq)]
struct FileVersion {
    modified: Option<SystemTime>,
    /// The length catches a second write within one tick of the file system's clock.
    length: u64,
}

/// A mistake in the file.
struct SettingsError {
    byte_offset: usize,
    message: String,
}

impl SettingsError {
    fn at<T>(value: &Spanned<T>, message: impl Into<String>) -> Self {
        Self { byte_offset: value.span().start, message: message.into() }
    }
}

impl SettingsFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path: std::path::absolute(&path).unwrap_or(path), cache: Mutex::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the file's current entries. A file that does not exist has none.
    pub fn entries(&self) -> Result<Arc<Entries>, String> {
        let metadata = match fs::metadata(&self.path) {
            Ok(metadata) => metadata,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Arc::default()),
            Err(error) => return Err(self.cannot_read(error)),
        };
        if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
            return Err(format!("{} must be a file of at most {MAX_FILE_BYTES} bytes", self.path.display()));
        }

        let version = FileVersion { modified: metadata.modified().ok(), length: metadata.len() };
        let mut cache = self.cache.lock().expect("nothing panics while holding this lock");
        if let Some(cached) = &*cache
            && cached.version == version
        {
            return Ok(cached.entries.clone());
        }

        let entries = Arc::new(self.read()?);
        *cache = Some(Cached { version, entries: entries.clone() });
        Ok(entries)
    }

    fn read(&self) -> Result<Entries, String> {
        let file = self.path.display();
        let bytes = fs::read(&self.path).map_err(|error| self.cannot_read(error))?;
        // This also reads UTF-16 that begins with a byte order mark, as some Windows editors save it.
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            return Err(format!("{file} is not UTF-8; save the file as UTF-8"));
        }

        parse(&text).map_err(|error| {
            let line = 1 + text.bytes().take(error.byte_offset).filter(|byte| *byte == b'\n').count();
            format!("{file}, line {line}: {}", error.message)
        })
    }

    fn cannot_read(&self, error: io::Error) -> String {
        format!("cannot read {}: {error}", self.path.display())
    }
}

fn parse(text: &str) -> Result<Entries, SettingsError> {
    let tables: BTreeMap<Spanned<String>, Entry> = toml::from_str(text).map_err(describe_toml_error)?;
    let mut entries = Entries::new();
    for (name, entry) in tables {
        entry.validate(&name)?;
        if entry.default && entries.values().any(|earlier| earlier.default) {
            return Err(SettingsError::at(&name, "two providers have default = true; keep one"));
        }
        entries.insert(name.into_inner(), entry);
    }
    Ok(entries)
}

fn describe_toml_error(error: toml::de::Error) -> SettingsError {
    // What comes before "expected" may quote a value from the file, so it is left out.
    let message = match error.message().rsplit_once(", expected ") {
        Some((found, expected)) if !found.starts_with("unknown field") => format!("expected {expected}"),
        _ => error.message().to_owned(),
    };
    SettingsError {
        byte_offset: error.span().map_or(0, |span| span.start),
        message: message.replace("struct Entry", "a table such as [local]"),
    }
}

impl Entry {
    /// The format that the entry names, or else the default. An API provider that is given a command becomes a plain
    /// program.
    pub fn effective_format(&self, default: Format) -> Format {
        match self.format {
            Some(format) => format,
            None if self.command.is_some() && default.is_api() => Format::Text,
            None => default,
        }
    }

    fn validate(&self, name: &Spanned<String>) -> Result<(), SettingsError> {
        if !is_provider_name(name.get_ref()) {
            let message = format!("a provider's name is up to {MAX_NAME_BYTES} letters, digits, '-', '_' and '.'");
            return Err(SettingsError::at(name, message));
        }
        self.validate_fields()?;

        let defaults = catalog::find(name.get_ref()).unwrap_or(&catalog::CUSTOM);
        match self.inconsistency(defaults) {
            Some(problem) => Err(SettingsError::at(name, format!("[{}] {problem}", name.get_ref()))),
            None => Ok(()),
        }
    }

    fn validate_fields(&self) -> Result<(), SettingsError> {
        if let Some(variable) = &self.key_variable
            && !is_variable_name(variable.get_ref())
        {
            return Err(SettingsError::at(
                variable,
                "key_variable is a variable's name in capitals, and never the key",
            ));
        }
        if let Some(header) = &self.key_header
            && HeaderName::try_from(header.get_ref()).is_err()
        {
            return Err(SettingsError::at(header, "key_header must be a header's name"));
        }
        if let Some(version) = &self.version
            && HeaderValue::try_from(version.get_ref()).is_err()
        {
            return Err(SettingsError::at(version, "version must be one line"));
        }
        if let Some(url) = &self.base_url
            && let Err(reason) = parse_base_url(url.get_ref())
        {
            return Err(SettingsError::at(url, format!("base_url {reason}")));
        }
        Ok(())
    }

    /// Says what is wrong, if the format, the command and the base URL do not fit together.
    fn inconsistency(&self, defaults: &BuiltIn) -> Option<&'static str> {
        let format = self.effective_format(defaults.format);
        let is_api = format.is_api();
        let has_url = self.base_url.is_some();
        match &self.command {
            Some(command) if command.get_ref().is_empty() => Some("has an empty command; name a program in it"),
            Some(_) if is_api => Some("has a command and the format of an API; take one out"),
            _ if has_url && !is_api && format != Format::Jules => {
                Some("runs a program, so it has no use for base_url; take that out")
            }
            None if is_api && !has_url && defaults.base_url.is_none() => Some("needs a base_url or a command"),
            None if !is_api && defaults.program.is_none() => Some("needs a command"),
            _ => None,
        }
    }
}

/// The error is the rest of a sentence that begins with the name of the setting or variable.
pub fn parse_base_url(text: &str) -> Result<Url, &'static str> {
    let url = match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => url,
        _ => return Err("must be an address that begins with http:// or https://"),
    };
    if !url.username().is_empty() || url.password().is_some() {
        return Err("must hold no user or password; put the key in a variable and name that in key_variable");
    }
    Ok(url)
}

fn is_provider_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
}
