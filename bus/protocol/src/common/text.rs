//! Helpers that shorten, sanitise, hash and format text for messages.

use std::time::Duration;

use sha2::{Digest, Sha256};

/// A JSON string without its quotes, and any other value as JSON.
pub fn value_to_text(value: &serde_json::Value) -> String {
    match value.as_str() {
        Some(text) => text.to_owned(),
        None => value.to_string(),
    }
}

/// The SHA-256 of `bytes`, in lower-case hex.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The first 64 bits of the SHA-256 of `bytes`.
pub fn fingerprint(bytes: impl AsRef<[u8]>) -> u64 {
    u64::from_be_bytes(*Sha256::digest(bytes).first_chunk().expect("a SHA-256 has more than 8 bytes"))
}

/// At most `max_chars` characters of `text`, ending in `…` if any were cut.
pub fn shorten(text: &str, max_chars: usize) -> String {
    let is_too_long = text.chars().nth(max_chars).is_some();
    if !is_too_long {
        return text.to_owned();
    }
    text.chars().take(max_chars.saturating_sub(1)).chain(['…']).collect()
}

/// Puts text on one line that is safe to print. Control characters and Unicode direction overrides are escaped.
pub fn sanitize_line(text: impl std::fmt::Display) -> String {
    let mut safe = String::new();
    for character in text.to_string().chars() {
        match character {
            '\n' | '\t' => safe.push(' '),
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => safe.extend(character.escape_default()),
            _ if character.is_control() => safe.extend(character.escape_default()),
            _ => safe.push(character),
        }
    }
    safe
}

/// The number of bytes that `text` takes inside a JSON string. It may be a little too high, but never too low.
pub fn json_encoded_len(text: &str) -> usize {
    text.chars().map(json_encoded_width).sum()
}

fn json_encoded_width(character: char) -> usize {
    match character {
        '"' | '\\' | '\n' | '\t' => 2,
        // Any other control character is counted as a `\u0000` escape.
        '\0'..' ' => 6,
        _ => character.len_utf8(),
    }
}

/// Shortens `text` to the characters that take at most `max_bytes` inside a JSON string.
pub fn truncate_to_json_bytes(text: &str, max_bytes: usize) -> String {
    let mut bytes = 0;
    let mut chars_that_fit = 0;
    for character in text.chars() {
        bytes += json_encoded_width(character);
        if bytes > max_bytes {
            break;
        }
        chars_that_fit += 1;
    }
    shorten(text, chars_that_fit)
}

/// The end of `text`, in at most `max_bytes`. It begins with a whole line, unless the last line alone is too long.
pub fn text_tail(text: &str, max_bytes: usize) -> &str {
    let text = text.trim();
    let start = text.ceil_char_boundary(text.len().saturating_sub(max_bytes));
    let tail = &text[start..];
    tail.split_once('\n').filter(|_| start > 0).map_or(tail, |(_, rest)| rest).trim()
}

/// A number and its noun: `1 task`, `2 tasks`.
pub fn pluralize(number: usize, noun: &str) -> String {
    let suffix = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{suffix}")
}

/// A duration in its largest sensible unit: `800ms`, `28s`, `5m`, `3h`, `2d`.
pub fn format_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    match seconds {
        0 => format!("{}ms", duration.as_millis()),
        1..120 => format!("{seconds}s"),
        120..7_200 => format!("{}m", seconds / 60),
        7_200..172_800 => format!("{}h", seconds / 3_600),
        _ => format!("{}d", seconds / 86_400),
    }
}

/// The index of `text` among `choices`, ignoring case. The error lists the choices.
pub(crate) fn find_choice(text: &str, choices: &[&str]) -> Result<usize, String> {
    let index = choices.iter().position(|choice| choice.eq_ignore_ascii_case(text));
    index.ok_or_else(|| format!("{:?} is not one of {}", shorten(text, 60), choices.join(", ")))
}
