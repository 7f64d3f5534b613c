//! Checked strings, and the few helpers that every message uses.

use std::time::Duration;

use sha2::{Digest, Sha256};

/// Declares a string that can only be built by `$parse`, so that nothing inside checks it again.
macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident, $parse:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $name(std::sync::Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let parse: fn(&str) -> Result<std::sync::Arc<str>, String> = $parse;
                parse(text).map(Self)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

/// A string as it is, and anything else as JSON.
pub fn plain(value: &serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The SHA-256 of `bytes`, in lower-case hex.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The first 64 bits of the SHA-256 of `bytes`.
pub fn fingerprint(bytes: impl AsRef<[u8]>) -> u64 {
    u64::from_be_bytes(*Sha256::digest(bytes).first_chunk().expect("a hash is longer than that"))
}

/// At most `max` characters of `text`, ending in `…` when some were cut.
pub fn shorten(text: &str, max: usize) -> String {
    match text.char_indices().nth(max) {
        Some(_) => text.chars().take(max.saturating_sub(1)).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

/// Text on one line, with control characters and direction overrides spelled out.
pub fn line(text: impl std::fmt::Display) -> String {
    let mut safe = String::new();
    for c in text.to_string().chars() {
        match c {
            '\n' | '\t' => safe.push(' '),
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => safe.extend(c.escape_default()),
            _ if c.is_control() => safe.extend(c.escape_default()),
            _ => safe.push(c),
        }
    }
    safe
}

/// The size of `text` inside a JSON string, or a little more.
pub fn encoded_len(text: &str) -> usize {
    text.chars().map(encoded_width).sum()
}

fn encoded_width(c: char) -> usize {
    match c {
        '"' | '\\' | '\n' | '\t' => 2,
        '\0'..' ' => 6,
        _ => c.len_utf8(),
    }
}

/// As much of `text` as takes `max` bytes in JSON.
pub fn clip(text: &str, max: usize) -> String {
    let totals = text.chars().scan(0, |total, c| Some(*total + encoded_width(c)).inspect(|sum| *total = *sum));
    shorten(text, totals.take_while(|total| *total <= max).count())
}

/// `1 task`, `2 tasks`.
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// A duration in its largest sensible unit: `800ms`, `28s`, `5m`, `3h`, `2d`.
pub fn spoken(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        s @ 1..120 => format!("{s}s"),
        s @ 120..7_200 => format!("{}m", s / 60),
        s @ 7_200..172_800 => format!("{}h", s / 3_600),
        s => format!("{}d", s / 86_400),
    }
}
