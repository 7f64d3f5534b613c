//! The environment, as a value, so that a test can bring its own.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
};

use crewbus_protocol::secret::{self, HIDDEN};

pub struct Variables(pub BTreeMap<OsString, OsString>);

pub fn hide(text: String, secret: &str) -> String {
    if secret.len() >= secret::SHORTEST_BYTES && text.contains(secret) { text.replace(secret, HIDDEN) } else { text }
}

impl Variables {
    /// An empty one counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(OsStr::new(name))?.to_str().map(str::trim).filter(|value| !value.is_empty())
    }

    /// Ours would let a program act on the bus in our name.
    pub fn for_programs(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.0.iter().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"CREWBUS_"))
    }

    /// A program may print any key that it has inherited.
    pub fn scrub(&self, text: String) -> String {
        let names = self.0.keys().filter_map(|name| name.to_str());
        let secret = names.filter(|name| secret::is_variable(name));
        secret::redact(&secret.filter_map(|name| self.get(name)).fold(text, hide)).into_owned()
    }
}
