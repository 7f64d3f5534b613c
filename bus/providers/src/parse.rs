//! Finds JSON and fenced code in a model's reply.

use serde::Serialize;
use serde_json::Value;

/// How many opening brackets in prose are tried. Each try may read to the end, so more would take quadratic time.
const STARTS: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CodeBlock {
    /// `text` if the fence names none.
    pub language: String,
    pub code: String,
    /// The lines of the two fences, counted from 1. A block that was cut off ends on the last line.
    pub start_line: usize,
    pub end_line: usize,
}

struct Fence<'a> {
    indent: usize,
    marks: &'a str,
    info: &'a str,
}

/// Any indent will do, since models put blocks inside lists.
fn fence(line: &str) -> Option<Fence<'_>> {
    let rest = line.trim_start_matches([' ', '\t']);
    let mark = rest.chars().next().filter(|mark| matches!(mark, '`' | '~'))?;
    let (marks, info) = rest.split_at(rest.len() - rest.trim_start_matches(mark).len());
    let is_inline = mark == '`' && info.contains('`');
    (marks.len() >= 3 && !is_inline).then(|| Fence { indent: line.len() - rest.len(), marks, info: info.trim() })
}

pub fn code_blocks(text: &str) -> Vec<CodeBlock> {
    let (mut blocks, mut lines) = (Vec::new(), text.lines().zip(1..));
    while let Some((open, start_line)) = lines.find_map(|(line, number)| Some((fence(line)?, number))) {
        let (mut code, mut end_line) = (Vec::new(), start_line);
        for (line, number) in lines.by_ref() {
            end_line = number;
            let closes = |close: Fence| {
                close.marks.starts_with(open.marks) && close.info.is_empty() && close.indent < open.indent + 4
            };
            if fence(line).is_some_and(closes) {
                break;
            }
            let indent = line.len() - line.trim_start_matches([' ', '\t']).len();
            code.push(&line[indent.min(open.indent)..]);
        }
        let language = open.info.split_whitespace().next().unwrap_or("text").to_owned();
        blocks.push(CodeBlock { language, code: code.join("\n"), start_line, end_line });
    }
    blocks
}

/// The longest object or array in prose, so that a citation such as `[1]` loses to the answer.
fn embedded(text: &str) -> Option<Value> {
    let (mut rest, mut longest) = (text, (0, None));
    for _ in 0..STARTS {
        let Some(start) = rest.find(['{', '[']) else { break };
        rest = &rest[start..];
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
        match values.next() {
            Some(Ok(value)) => {
                let length = values.byte_offset();
                longest = if length > longest.0 { (length, Some(value)) } else { longest };
                rest = &rest[length..];
            }
            // It was cut off, and a part of it must not pass for the whole.
            Some(Err(error)) if error.is_eof() => break,
            _ => rest = &rest[1..],
        }
    }
    longest.1
}

/// Tries the whole text, then `json` fences, then bare fences, then what stands in the prose.
pub fn extract_json(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok().or_else(|| {
        let blocks = code_blocks(text);
        let fenced = |language: &str| {
            let mut named = blocks.iter().filter(|block| block.language.eq_ignore_ascii_case(language));
            named.find_map(|block| serde_json::from_str(&block.code).ok())
        };
        fenced("json").or_else(|| fenced("text")).or_else(|| embedded(text))
    })
}
