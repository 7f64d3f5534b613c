//! The values that are taken out of a command's output before it is stored.

use crewbus_protocol::secret;

#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// This token, beside the secrets of the environment.
    pub fn new(token: &str) -> Self {
        let mut secrets = Self::of_environment();
        secrets.0.insert(0, token.to_owned());
        secrets
    }

    /// The values of the variables that are named as secrets.
    pub fn of_environment() -> Self {
        let mut secrets = Self::default();
        for (name, value) in std::env::vars_os() {
            secrets.add_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
        secrets
    }

    /// Adds those that the text of a `.env` file sets.
    pub fn add_assignments(&mut self, text: &str) {
        for (name, value) in text.lines().filter_map(|line| line.split_once('=')) {
            self.add_variable(name, value.trim().trim_matches(['"', '\'']));
        }
    }

    fn add_variable(&mut self, name: &str, value: &str) {
        if secret::is_variable(name) {
            self.0.extend(value.lines().filter(|line| line.len() >= secret::SHORTEST_BYTES).map(str::to_owned));
        }
    }

    pub fn redact(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, own| text.replace(own, secret::HIDDEN))
    }
}
