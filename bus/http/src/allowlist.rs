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

    #[test]
    fn whatever_is_admitted_stays_at_its_origin_and_under_its_path() {
        let (allowed, mut random) = ("http://a.example/hooks".parse::<Allowed>().unwrap(), fastrand::Rng::with_seed(1));
        let pieces = ["/hooks", "/", "..", "\\", "%2e", "%2f", "@b.example", ":81", "?", "#", "x"];
        let addresses = (0..20_000).map(|_| String::from_iter((0..4).filter_map(|_| random.choice(pieces))));
        let admitted = Vec::from_iter(addresses.filter_map(|rest| allowed.admit(&format!("http://a.example{rest}"))));
        assert!(admitted.len() > 100);
        for url in admitted {
            assert_eq!((url.host_str(), url.port()), (Some("a.example"), None));
            assert!(url.path().split('/').nth(1) == Some("hooks") && !url.path().split('/').any(|part| part == ".."));
        }
    }
}
