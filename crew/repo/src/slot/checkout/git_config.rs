//! Reads git's settings from `git config --list`, and writes them in the syntax of a config file.

/// One git setting, such as `core.eol` with the value `lf`.
#[derive(Clone)]
pub struct ConfigEntry {
    pub key: String,
    pub value: String,
}

impl ConfigEntry {
    pub fn new(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self { key: key.into(), value: value.into() }
    }

    /// The entry as it is written in a config file, under a section header of its own.
    pub fn to_file_text(&self) -> String {
        let (section, name) = self.key.rsplit_once('.').expect("a key has a section");
        let header = match section.split_once('.') {
            Some((section, subsection)) => format!("{section} {}", quote(subsection)),
            None => section.to_owned(),
        };
        format!("[{header}]\n\t{name} = {}\n", quote(&self.value))
    }
}

fn quote(text: &str) -> String {
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    format!("\"{escaped}\"")
}

/// Git settings in the order in which git read them. A key can occur more than once.
#[derive(Default)]
pub struct GitConfig {
    pub entries: Vec<ConfigEntry>,
}

impl GitConfig {
    /// Parses what `git config --list -z` prints.
    pub fn parse(listing: &str) -> Self {
        let mut entries = Vec::new();
        for entry in listing.split_terminator('\0') {
            // A key with no value means true.
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            entries.push(ConfigEntry::new(key, value));
        }
        Self { entries }
    }

    /// The value of a key. As in git, the last one counts.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.entries.iter().rfind(|entry| entry.key == key).map(|entry| entry.value.as_str())
    }
}
