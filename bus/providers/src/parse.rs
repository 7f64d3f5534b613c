//! Finds JSON and fenced code blocks in a model's reply.

use serde::Serialize;
use serde_json::Value;

/// How many opening brackets in prose are tried as the start of JSON. Each try may read to the end of the text, so
/// without a limit the search would take quadratic time.
const MAX_JSON_STARTS: usize = 64;
const MIN_FENCE_CHARS: usize = 3;
/// A fence that is indented this much more than the opening one is part of the code.
const NESTED_FENCE_INDENT: usize = 4;

/// A fenced block of Markdown.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CodeBlock {
    /// It is `text` if the fence names no language.
    pub language: String,
    pub code: String,
    /// The lines of the two fences, counted from 1. A block that was cut off ends on the last line.
    pub start_line: usize,
    pub end_line: usize,
}

/// A line that opens or closes a code block.
struct Fence<'a> {
    indent: usize,
    /// The run of backticks or tildes.
    marker: &'a str,
    /// What follows the marker, such as the language.
    info: &'a str,
}

impl<'a> Fence<'a> {
    /// Any indent is accepted, since models put blocks inside lists.
    fn parse(line: &'a str) -> Option<Self> {
        let indent = indent_of(line);
        let rest = &line[indent..];
        let marker_char = rest.chars().next().filter(|first| matches!(first, '`' | '~'))?;
        let info = rest.trim_start_matches(marker_char);
        let marker = &rest[..rest.len() - info.len()];

        let is_inline_code = marker_char == '`' && info.contains('`');
        if marker.len() < MIN_FENCE_CHARS || is_inline_code {
            return None;
        }
        Some(Self { indent, marker, info: info.trim() })
    }

    fn closes(&self, opening: &Self) -> bool {
        self.marker.starts_with(opening.marker)
            && self.info.is_empty()
            && self.indent < opening.indent + NESTED_FENCE_INDENT
    }
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t']).len()
}

/// Returns the fenced blocks in order, each without the indent of its opening fence.
pub fn code_blocks(text: &str) -> Vec<CodeBlock> {
    let mut blocks = Vec::new();
    let mut lines = text.lines().zip(1..);
    while let Some((line, start_line)) = lines.next() {
        let Some(opening) = Fence::parse(line) else { continue };

        let mut code_lines = Vec::new();
        let mut end_line = start_line;
        for (line, number) in lines.by_ref() {
            end_line = number;
            if Fence::parse(line).is_some_and(|fence| fence.closes(&opening)) {
                break;
            }
            code_lines.push(&line[indent_of(line).min(opening.indent)..]);
        }

        let language = opening.info.split_whitespace().next().unwrap_or("text").to_owned();
        blocks.push(CodeBlock { language, code: code_lines.join("\n"), start_line, end_line });
    }
    blocks
}

/// Finds the JSON in a reply. It tries the whole text, then `json` blocks, then blocks with no language, then the
/// prose.
pub fn extract_json(text: &str) -> Option<Value> {
    if let Ok(value) = serde_json::from_str(text) {
        return Some(value);
    }

    let blocks = code_blocks(text);
    for language in ["json", "text"] {
        for block in &blocks {
            if block.language.eq_ignore_ascii_case(language)
                && let Ok(value) = serde_json::from_str(&block.code)
            {
                return Some(value);
            }
        }
    }
    longest_json_in_prose(text)
}

/// It takes the longest object or array, so that a citation such as `[1]` loses to the answer.
fn longest_json_in_prose(text: &str) -> Option<Value> {
    let mut rest = text;
    let mut longest = None;
    let mut longest_bytes = 0;
    for _ in 0..MAX_JSON_STARTS {
        let Some(start) = rest.find(['{', '[']) else { break };
        rest = &rest[start..];

        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
        match values.next() {
            Some(Ok(value)) => {
                let bytes = values.byte_offset();
                if bytes > longest_bytes {
                    longest = Some(value);
                    longest_bytes = bytes;
                }
                rest = &rest[bytes..];
            }
            // The value was cut off, and a part of it must not be taken for the whole.
            Some(Err(error)) if error.is_eof() => break,
            _ => rest = &rest[1..],
        }
    }
    longest
}
