//! An operator's list of where the bus may call, for addresses that an agent or a caller chooses.

use reqwest::Url;

/// The addresses that may be called: those with the origin of an entry, and a path under its path.
#[derive(Clone, Default)]
pub struct Allowed(Vec<Url>);

impl std::str::FromStr for Allowed {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = |entry: &str| {
            let url = Url::parse(entry).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
            url.ok_or_else(|| format!("{entry:?} is not an address such as http://agents.internal:8000/health"))
        };
        text.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(read).collect::<Result<_, _>>().map(Self)
    }
}

impl Allowed {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn admit(&self, address: &str) -> Option<Url> {
        let url = Url::parse(address).ok().filter(|url| !url.path().contains('%'))?;
        let is_under =
            |entry: &Url| format!("{}/", url.path()).starts_with(&format!("{}/", entry.path().trim_end_matches('/')));
        self.0.iter().any(|entry| entry.origin() == url.origin() && is_under(entry)).then_some(url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_listed_origin_and_path_is_admitted() {
        let allowed: Allowed = "http://agents.example:8000/health, https://all.example".parse().unwrap();
        for (address, is_admitted) in [
            ("http://AGENTS.example:8000/health/a?x", true),
            ("https://all.example/any", true),
            ("http://agents.example:8000/healthy", false),
            ("http://agents.example:8000/health/../admin", false),
            ("http://agents.example:8000/health/..%2fadmin", false),
            ("http://agents.example:8001/health", false),
            ("http://agents.example:8000@other.example/health", false),
            ("http://all.example/", false),
        ] {
            assert_eq!(allowed.admit(address).is_some(), is_admitted, "{address}");
        }
    }
}
