//! Removes secrets from a command's output before it is stored.

use crewbus_protocol::secret;

/// The values to redact.
#[derive(Clone, Default)]
pub struct Secrets {
    values: Vec<String>,
}

impl Secrets {
    /// An agent's token, and the secrets in this process's environment.
    pub fn with_token(token: &str) -> Self {
        let mut secrets = Self::from_environment();
        secrets.values.insert(0, token.to_owned());
        secrets
    }

    /// The values of the environment variables whose names suggest a secret.
    pub fn from_environment() -> Self {
        let mut secrets = Self::default();
        for (name, value) in std::env::vars_os() {
            secrets.add_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
        secrets
    }

    /// Adds the secrets that the text of a `.env` file sets.
    pub fn add_dotenv(&mut self, text: &str) {
        for (name, value) in text.lines().filter_map(|line| line.split_once('=')) {
            self.add_variable(name, value.trim().trim_matches(['"', '\'']));
        }
    }

    /// Each line of the value counts as a secret of its own, because output is redacted line by line.
    fn add_variable(&mut self, name: &str, value: &str) {
        if !secret::is_secret_variable(name) {
            return;
        }
        for line in value.lines() {
            if line.len() >= secret::MIN_SECRET_BYTES {
                self.values.push(line.to_owned());
            }
        }
    }

    pub fn values(&self) -> &[String] {
        &self.values
    }

    /// Redacts these values, private keys and vendors' keys. All other text stays, so that no code is hidden.
    pub fn redact_diff(&self, text: &str) -> String {
        secret::KeyRedactor::default().redact(&self.redact(text))
    }

    /// Redacts these values, and whatever else looks like a credential, in what a command has printed.
    pub fn redact_output(&self, text: &str) -> String {
        secret::redact(&self.redact_diff(text)).into_owned()
    }

    pub fn redact(&self, text: &str) -> String {
        let mut redacted = text.to_owned();
        for value in &self.values {
            redacted = redacted.replace(value, secret::REDACTED);
        }
        redacted
    }
}
