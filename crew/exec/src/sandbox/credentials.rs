//! Tells a password or a token from a plain setting, in a variable or in a line of a tool's settings.

use crewbus_protocol::secret;

/// A name that ends like this has a suspect word in it, but its value is no login.
const HARMLESS_ENDINGS: [&str; 8] =
    [":REGISTRY", "PROVIDER", "PROVIDERS", "ALWAYS-AUTH", "INTEGRITY_KEYS", "AUTHOR", "AUTHORS", "KEYWORDS"];

pub fn is_secret_name(name: &str) -> bool {
    let upper = name.trim_end_matches([' ', '"']).to_uppercase();
    let is_suspect = secret::is_variable(name) || upper.contains("AUTH") || upper.contains("PASS");
    is_suspect && !HARMLESS_ENDINGS.iter().any(|ending| upper.ends_with(ending))
}

/// Whether a text sets something secret, as `-Dproxy.password=…` and `?token=…` do.
pub fn assigns_secret(text: &str) -> bool {
    let Some((names, _)) = text.rsplit_once('=') else { return false };
    names.split('=').filter_map(|before| before.trim_end().rsplit([' ', '?', '&', ',']).next()).any(is_secret_name)
}

/// Takes the login out of each address. The address itself has to stay: without it a package manager would look for a
/// private package in the public registry, where anyone may have taken its name.
pub fn without_logins(text: &str) -> String {
    let mut kept = String::new();
    let mut rest = text;
    while let Some((before, address)) = rest.split_once("://") {
        kept.push_str(before);
        kept.push_str("://");
        let authority = address.split(|c: char| c == '/' || c.is_whitespace()).next().unwrap_or_default();
        rest = match authority.rfind('@') {
            // As in `ssh://git@host`.
            Some(at) if before.ends_with("ssh") && !authority[..at].contains(':') => address,
            Some(at) => &address[at + 1..],
            None => address,
        };
    }
    kept + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_loses_its_login_and_nothing_else() {
        for (text, kept) in [
            (
                "https://ana:made@up@a.example/simple http://made-up@b.example",
                "https://a.example/simple http://b.example",
            ),
            ("https://a.example/@scope", "https://a.example/@scope"),
            ("git+ssh://git@a.example/index", "git+ssh://git@a.example/index"),
            ("ssh://ana:made-up@a.example", "ssh://a.example"),
        ] {
            assert_eq!(without_logins(text), kept);
        }
    }
}
