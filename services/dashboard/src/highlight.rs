//! `/dashboard/highlight`: finds the keywords, strings and comments in pieces of source code, with `syntect`.
//!
//! The reply has only lengths and names of styles, and no text. So highlighting can never change what a diff says.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use axum::{Json, body::Body};
use crewbus_http::incoming::{self, CallerClient, HttpRefusal};
use crewbus_protocol::{Code, limits::MIB};
use serde::{Deserialize, Serialize};
use syntect::{
    easy::ScopeRegionIterator,
    parsing::{ParseState, Scope, ScopeStack, SyntaxSet},
};
use tokio::sync::Semaphore;

const MAX_REQUEST_BYTES: usize = 2 * MIB;
/// A longer line stays plain, since a grammar can take very long over one.
const MAX_LINE_BYTES: usize = 1_000;
/// The lines that are left after this long stay plain.
const TIME_LIMIT: Duration = Duration::from_secs(3);

/// The page's style for each of the grammars' scopes. The first that matches wins.
const STYLES: [(&str, &str); 15] = [
    ("comment", "comment"),
    ("string", "string"),
    ("constant", "constant"),
    ("keyword.operator", ""),
    ("keyword", "keyword"),
    ("storage", "keyword"),
    ("variable.language", "keyword"),
    ("entity.name.function", "function"),
    ("support.function", "function"),
    ("variable.function", "function"),
    ("entity.name", "type"),
    ("entity.other", "type"),
    ("support", "type"),
    ("markup.heading", "keyword"),
    ("markup.raw", "string"),
];

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_newlines);
static SCOPES: LazyLock<Vec<(Scope, &str)>> = LazyLock::new(|| {
    STYLES.iter().map(|(scope, style)| (Scope::new(scope).expect("the scope is valid"), *style)).collect()
});
/// Requests take turns, so that highlighting never has more than one processor.
static TURN: Semaphore = Semaphore::const_new(1);

/// Lines that follow each other in one file.
#[derive(Deserialize)]
struct Fragment {
    path: String,
    lines: Vec<String>,
}

/// `Token` in `page/types.d.ts`.
#[derive(Debug, PartialEq, Serialize)]
pub struct Token {
    /// In UTF-16 units, as JavaScript counts.
    length: usize,
    /// It is empty for plain text.
    style: &'static str,
}

/// For each fragment, the tokens of each of its first lines.
pub async fn highlight(
    CallerClient(caller): CallerClient,
    body: Body,
) -> Result<Json<Vec<Vec<Vec<Token>>>>, HttpRefusal> {
    caller?;
    let fragments: Vec<Fragment> = incoming::parse_json(&incoming::read_body(body, MAX_REQUEST_BYTES).await?)?;
    let turn = TURN.acquire().await.expect("the semaphore is never closed");
    let work = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        let deadline = Instant::now() + TIME_LIMIT;
        fragments.iter().map(|fragment| tokenize(fragment, deadline)).collect()
    });
    Ok(Json(work.await.map_err(|error| Code::Unavailable.because(format!("highlighting has failed: {error}")))?))
}

fn tokenize(fragment: &Fragment, deadline: Instant) -> Vec<Vec<Token>> {
    let name = fragment.path.rsplit('/').next().unwrap_or_default();
    let extension = name.rsplit('.').next().unwrap_or_default();
    let syntax = SYNTAXES.find_syntax_by_extension(name).or_else(|| SYNTAXES.find_syntax_by_extension(extension));
    let Some(syntax) = syntax else { return Vec::new() };

    let mut parser = ParseState::new(syntax);
    let mut scopes = ScopeStack::new();
    let in_time = fragment.lines.iter().take_while(|_| Instant::now() < deadline);
    in_time.map_while(|line| tokenize_line(line, &mut parser, &mut scopes)).collect()
}

/// Returns `None` if the grammar fails.
fn tokenize_line(line: &str, parser: &mut ParseState, scopes: &mut ScopeStack) -> Option<Vec<Token>> {
    let mut tokens: Vec<Token> = Vec::new();
    if line.len() > MAX_LINE_BYTES {
        return Some(tokens);
    }
    let line = format!("{line}\n");
    let operations = parser.parse_line(&line, &SYNTAXES).ok()?;
    for (text, operation) in ScopeRegionIterator::new(&operations, &line) {
        scopes.apply(operation).ok()?;
        let length = text.trim_end_matches('\n').encode_utf16().count();
        let style = style_of(scopes);
        match tokens.last_mut() {
            Some(last) if last.style == style => last.length += length,
            _ if length > 0 => tokens.push(Token { length, style }),
            _ => {}
        }
    }
    Some(tokens)
}

/// The innermost scope that has a style decides.
fn style_of(scopes: &ScopeStack) -> &'static str {
    let style_for =
        |scope: &Scope| SCOPES.iter().find(|(prefix, _)| prefix.is_prefix_of(*scope)).map(|(_, style)| *style);
    scopes.as_slice().iter().rev().find_map(style_for).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens_of(path: &str, lines: &[&str]) -> Vec<Vec<Token>> {
        let fragment = Fragment { path: path.to_owned(), lines: lines.iter().map(ToString::to_string).collect() };
        tokenize(&fragment, Instant::now() + Duration::from_secs(600))
    }

    #[test]
    fn tokens_cover_each_line_as_javascript_measures_it_and_a_comment_goes_on_over_lines() {
        let lines = ["const a = '🦀'; /* one", "two */"];
        let tokens = tokens_of("web/a.ts", &lines);
        assert_eq!(tokens[0][0], Token { length: 5, style: "keyword" });
        assert!(tokens[0].contains(&Token { length: 4, style: "string" }));
        assert_eq!(tokens[0].iter().map(|token| token.length).sum::<usize>(), lines[0].encode_utf16().count());
        assert_eq!(tokens[1], [Token { length: 6, style: "comment" }]);
    }

    #[test]
    fn an_unknown_language_and_a_very_long_line_stay_plain() {
        assert!(tokens_of("notes.unheard-of", &["if"]).is_empty());
        assert_eq!(tokens_of("a.py", &[&"if ".repeat(1_000)]), [[]]);
    }
}
