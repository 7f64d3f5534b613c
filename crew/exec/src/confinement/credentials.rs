//! Recognises passwords and tokens in environment variables and in the lines of a tool's settings.

use crewbus_protocol::secret;

/// A name with one of these endings has a suspect word in it, but its value is not a login.
const HARMLESS_ENDINGS: [&str; 8] =
    [":REGISTRY", "PROVIDER", "PROVIDERS", "ALWAYS-AUTH", "INTEGRITY_KEYS", "AUTHOR", "AUTHORS", "KEYWORDS"];

/// Whether the name of a variable or a setting suggests that its value is secret.
pub fn is_secret_name(name: &str) -> bool {
    let uppercase = name.trim_end_matches([' ', '"']).to_uppercase();
    let is_suspect = secret::is_secret_variable(name) || uppercase.contains("AUTH") || uppercase.contains("PASS");
    is_suspect && !HARMLESS_ENDINGS.iter().any(|ending| uppercase.ends_with(ending))
}

/// Whether a text sets something secret, as `-Dproxy.password=…` and `?token=…` do.
pub fn assigns_secret(text: &str) -> bool {
    let Some((before_last_value, _)) = text.rsplit_once('=') else { return false };
    before_last_value.split('=').map(last_word).any(is_secret_name)
}

fn last_word(text: &str) -> &str {
    text.trim_end().rsplit([' ', '?', '&', ',']).next().unwrap_or_default()
}

/// Removes the `user:password@` part from each URL in `text`.
///
/// The rest of the URL has to stay. Without it, a package manager would look for a private package in the public
/// registry, where anyone may have taken its name.
pub fn without_logins(text: &str) -> String {
    let mut kept = String::new();
    let mut rest = text;
    while let Some((through_scheme, after_scheme)) = rest.split_once("://") {
        kept.push_str(through_scheme);
        kept.push_str("://");

        let authority = after_scheme.split(|c: char| c == '/' || c.is_whitespace()).next().unwrap_or_default();
        rest = match authority.rsplit_once('@') {
            // An SSH user without a password is not secret, as in `ssh://git@host`.
            Some((login, _)) if through_scheme.ends_with("ssh") && !login.contains(':') => after_scheme,
            Some((login, _)) => &after_scheme[login.len() + 1..],
            None => after_scheme,
        };
    }
    kept + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_loses_its_login_and_nothing_else() {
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
