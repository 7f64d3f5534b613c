//! Output that the commands for prompts, tools and agents have in common.

use anyhow::Result;
use serde_json::Value;

use crate::{
    import::files::{Found, SkippedFile},
    output::{BAD, DIM, GOOD, note, paint, sanitize_line, warn},
    session::Session,
};

/// Prints the files that a reader skipped, and its warnings, on standard error. With `--json` it prints nothing.
pub fn print_import_notes<T>(found: &Found<T>, session: &Session) {
    if session.json {
        return;
    }
    for SkippedFile { path, reason } in &found.skipped {
        note(paint(DIM, sanitize_line(format!("skipped {path}: {reason}"))));
    }
    for warning in &found.warnings {
        warn(warning);
    }
}

/// It takes a JSON value, and not any type, so that the YAML serializer is compiled only once.
pub fn to_yaml(value: &Value) -> Result<String> {
    Ok(serde_saphyr::to_string(value)?)
}

/// Colours a unified diff. Every line of the result ends with a newline.
pub fn paint_diff(diff: &str) -> String {
    let mut painted = String::new();
    for line in diff.lines() {
        let style = match line.chars().next() {
            Some('+') => GOOD,
            Some('-') => BAD,
            _ => DIM,
        };
        painted += &paint(style, sanitize_line(line));
        painted.push('\n');
    }
    painted
}

/// The share of some decisions' marks that are `accepted`, such as `80% of 15`.
pub fn accepted_share(share: Option<f64>, marks: usize) -> String {
    match share {
        Some(share) => format!("{:.0}% of {marks}", share * 100.0),
        None => "no marks yet".to_owned(),
    }
}
