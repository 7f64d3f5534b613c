//! The environment variables, held as a value so that a test can supply its own.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
};

use crewbus_protocol::secret::{self, REDACTED};

#[derive(Default)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl FromIterator<(OsString, OsString)> for Environment {
    fn from_iter<Variables: IntoIterator<Item = (OsString, OsString)>>(variables: Variables) -> Self {
        Self(variables.into_iter().collect())
    }
}

impl Environment {
    /// Returns a variable's trimmed value. An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        let value = self.0.get(OsStr::new(name))?.to_str()?.trim();
        (!value.is_empty()).then_some(value)
    }

    /// The variables that a provider's program inherits. It gets none of crewbus's own, which would let it act on the
    /// bus in our name.
    pub fn for_programs(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.0.iter().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"CREWBUS_"))
    }

    /// Hides the value of every secret variable, and anything else that looks like a secret. A program may print any
    /// key that it has inherited, and not only its own.
    pub fn redact(&self, mut text: String) -> String {
        for name in self.0.keys().filter_map(|name| name.to_str()) {
            if secret::is_secret_variable(name)
                && let Some(value) = self.get(name)
            {
                text = hide_secret(text, value);
            }
        }
        secret::redact(&text).into_owned()
    }
}

/// Hides a secret wherever it appears, unless it is so short that it would match ordinary text.
pub fn hide_secret(text: String, secret: &str) -> String {
    if secret.len() >= secret::MIN_SECRET_BYTES && text.contains(secret) {
        text.replace(secret, REDACTED)
    } else {
        text
    }
}
