//! An operator's list of the URLs that the bus may call when an agent or a caller chooses the address.

use std::str::FromStr;

use reqwest::Url;

/// Allows a URL that has the origin of one of its entries, and a path at or under that entry's path.
///
/// It is parsed from URLs with commas between them.
#[derive(Clone, Default)]
pub struct UrlAllowlist(Vec<Url>);

impl FromStr for UrlAllowlist {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        Ok(Self(entries.map(parse_entry).collect::<Result<_, _>>()?))
    }
}

impl UrlAllowlist {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the parsed URL if it is allowed. Call that URL, and not the text.
    pub fn parse_if_allowed(&self, address: &str) -> Option<Url> {
        let url = Url::parse(address).ok()?;
        // The server could decode an escape such as `..%2f` into a path outside the entry's.
        if url.path().contains('%') {
            return None;
        }
        self.0.iter().any(|entry| is_under(&url, entry)).then_some(url)
    }
}

fn parse_entry(entry: &str) -> Result<Url, String> {
    match Url::parse(entry) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(format!("{entry:?} is not an address such as http://agents.internal:8000/health")),
    }
}

/// Paths are compared by whole segments, so `/healthy` is not under `/health`.
fn is_under(url: &Url, entry: &Url) -> bool {
    let directory = format!("{}/", entry.path().trim_end_matches('/'));
    url.origin() == entry.origin() && format!("{}/", url.path()).starts_with(&directory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_listed_origin_and_path_is_admitted() {
        let allowlist: UrlAllowlist = "http://agents.example:8000/health, https://all.example".parse().unwrap();
        for (address, is_allowed) in [
            ("http://AGENTS.example:8000/health/a?x", true),
            ("https://all.example/any", true),
            ("http://agents.example:8000/healthy", false),
            ("http://agents.example:8000/health/../admin", false),
            ("http://agents.example:8000/health/..%2fadmin", false),
            ("http://agents.example:8001/health", false),
            ("http://agents.example:8000@other.example/health", false),
            ("http://all.example/", false),
        ] {
            assert_eq!(allowlist.parse_if_allowed(address).is_some(), is_allowed, "{address}");
        }
    }

    #[test]
    fn whatever_is_admitted_stays_at_its_origin_and_under_its_path() {
        let allowlist: UrlAllowlist = "http://a.example/hooks".parse().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["/hooks", "/", "..", "\\", "%2e", "%2f", "@b.example", ":81", "?", "#", "x"];

        let mut allowed_count = 0;
        for _ in 0..20_000 {
            let suffix = String::from_iter((0..4).filter_map(|_| random.choice(pieces)));
            let Some(url) = allowlist.parse_if_allowed(&format!("http://a.example{suffix}")) else { continue };
            allowed_count += 1;
            assert_eq!(url.host_str(), Some("a.example"));
            assert_eq!(url.port(), None);
            assert_eq!(url.path().split('/').nth(1), Some("hooks"));
            assert!(!url.path().split('/').any(|segment| segment == ".."));
        }
        assert!(allowed_count > 100);
    }
}
