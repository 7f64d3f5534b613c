//! Parses YAML, which includes JSON, and finds the line of each field for error messages.
//!
//! The parser is compiled again for each type that is read through it. So a reader parses its file into a [`Value`]
//! here, and converts that. Only plans are read directly; `plan.rs` says why.

use std::fmt;

use crewbus_local::input::error_at_line;
use crewbus_protocol::{Code, Refusal, limits};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::{Error, Options, Spanned, UserMessageFormatter};

const MAX_DEPTH: usize = 24;
const MAX_ALIASES: usize = 200;
/// How many of the parser's events all of a file's aliases may repeat.
const MAX_REPEATED_EVENTS: usize = 5_000;

/// Parses a text within [`bounded_options`]. `file` is for the error message.
pub fn parse(text: &str, file: &str) -> Result<Value, Refusal> {
    serde_saphyr::from_str_with_options(text, bounded_options(text)).map_err(|error| to_refusal(&error, file))
}

/// Options that keep aliases and nesting from expanding a small file into a huge value.
pub fn bounded_options(text: &str) -> Options {
    let max_size = limits::MIB.max(2 * text.len());
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_aliases: MAX_ALIASES,
            max_total_scalar_bytes: max_size,
            max_nodes: max_size / 4,
            max_events: max_size,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_REPEATED_EVENTS },
        strict_booleans: true,
    }
}

fn to_refusal(error: &Error, file: &str) -> Refusal {
    let line = error_line(error);
    if exceeds_bounds(error) {
        let problem = format!(
            "its aliases or nesting make it too large (the limits are {MAX_DEPTH} levels and {MAX_ALIASES} aliases); \
             use fewer"
        );
        return Refusal { code: Code::TooLarge, ..error_at_line(file, line, problem) };
    }
    error_at_line(file, line, format!("this is not valid YAML: {}", error_message(error)))
}

fn exceeds_bounds(error: &Error) -> bool {
    let message = error.without_snippet().to_string().to_lowercase();
    message.contains("budget breached") || message.contains("limit exceeded")
}

pub fn error_line(error: &Error) -> usize {
    error.location().map_or(1, |location| location.line() as usize)
}

/// The parser's message for users. Its default message mentions Rust types and the parser's own options.
pub fn error_message(error: &Error) -> String {
    error.without_snippet().render_with_formatter(&UserMessageFormatter)
}

/// The line of each key or item inside a YAML value, at every depth. A scalar has no entries.
#[derive(Default)]
pub struct LineIndex {
    entries: Vec<Entry>,
}

struct Entry {
    /// A key of a mapping, or the index of an item in a list.
    key: String,
    line: usize,
    children: LineIndex,
}

impl LineIndex {
    /// Indexes a text. It serves only error messages, so a text that cannot be indexed gives an empty index.
    pub fn parse(text: &str, options: Options) -> Self {
        serde_saphyr::from_str_with_options(text, options).unwrap_or_default()
    }

    /// Adds a top-level key.
    pub fn insert(&mut self, key: String, line: usize) {
        self.entries.push(Entry { key, line, children: Self::default() });
    }

    /// The line of a field such as `cases[1].eval_id`. If it is missing, this is the line of its nearest parent.
    pub fn line_of(&self, field: &str) -> usize {
        let mut line = self.entries.first().map_or(1, |entry| entry.line);
        let mut index = self;
        for key in field.split(['.', '[', ']']).filter(|key| !key.is_empty()) {
            let Some(entry) = index.entry(key) else { break };
            line = entry.line;
            index = &entry.children;
        }
        line
    }

    /// The line of one item of the list under a top-level key.
    pub fn line_of_item(&self, key: &str, index: usize) -> usize {
        let item = self.entry(key).and_then(|list| list.children.entries.get(index));
        item.map_or(1, |item| item.line)
    }

    fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key == key)
    }
}

impl<'de> Deserialize<'de> for LineIndex {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LineIndexVisitor)
    }
}

struct LineIndexVisitor;

impl<'de> Visitor<'de> for LineIndexVisitor {
    type Value = LineIndex;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_bool<E>(self, _: bool) -> Result<LineIndex, E> {
        Ok(LineIndex::default())
    }

    fn visit_i64<E>(self, _: i64) -> Result<LineIndex, E> {
        Ok(LineIndex::default())
    }

    fn visit_u64<E>(self, _: u64) -> Result<LineIndex, E> {
        Ok(LineIndex::default())
    }

    fn visit_f64<E>(self, _: f64) -> Result<LineIndex, E> {
        Ok(LineIndex::default())
    }

    fn visit_str<E>(self, _: &str) -> Result<LineIndex, E> {
        Ok(LineIndex::default())
    }

    fn visit_unit<E>(self) -> Result<LineIndex, E> {
        Ok(LineIndex::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<LineIndex, A::Error> {
        let mut entries = Vec::new();
        while let Some(item) = items.next_element::<Spanned<LineIndex>>()? {
            let key = entries.len().to_string();
            entries.push(Entry { key, line: item.referenced.line() as usize, children: item.value });
        }
        Ok(LineIndex { entries })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<LineIndex, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, children)) = fields.next_entry::<Spanned<String>, LineIndex>()? {
            entries.push(Entry { key: key.value, line: key.referenced.line() as usize, children });
        }
        Ok(LineIndex { entries })
    }
}
