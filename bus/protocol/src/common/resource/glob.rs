//! Decides whether two globs could match the same path. Glob libraries cannot: they only test a given path.
//!
//! A pattern also covers everything below the paths that it matches, since any of them may be a directory. The
//! exception is a pattern whose last segment has an extension. Without that exception `**/*.rs` and `**/*.md` would
//! both cover `a.rs/b.md`, and every deep glob would conflict with every other. Such a segment does still cover a
//! pattern that spells out a matching directory, so `*.d` covers `conf.d/a`.

use super::path::looks_like_a_file;

pub const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

const MAX_ALTERNATIVES: usize = 32;

/// A parsed glob. It matches a path if any of its alternatives does.
pub struct Glob {
    alternatives: Vec<Pattern>,
}

/// A glob with no braces.
struct Pattern {
    segments: Vec<Segment>,
    /// Whether the last segment has an extension.
    is_file: bool,
}

#[derive(PartialEq)]
enum Segment {
    /// `**`
    AnyDepth,
    Name(Vec<Token>),
}

#[derive(PartialEq)]
enum Token {
    Char(char),
    /// `*`
    Star,
    /// One character that is in the ranges or, if `negated`, outside them. `?` is a negated class with no ranges.
    Class {
        negated: bool,
        ranges: Vec<(char, char)>,
    },
}

/// How to read `[..]` in a segment.
#[derive(Clone, Copy, PartialEq)]
enum Brackets {
    AreClasses,
    AreLiteral,
}

impl Glob {
    /// Gives `None` if the path has no wildcards.
    pub fn parse(path: &str) -> Result<Option<Self>, String> {
        if !path.contains(WILDCARDS) {
            return Ok(None);
        }
        let mut alternatives = Vec::new();
        for expanded in expand_braces(path)? {
            alternatives.push(Pattern::new(&expanded, |segment| tokenize(segment, Brackets::AreClasses)));
            // `app/[id]/page.tsx` is a real file's name, so brackets also stand for themselves.
            if expanded.contains('[') {
                alternatives.push(Pattern::new(&expanded, |segment| tokenize(segment, Brackets::AreLiteral)));
            }
        }
        Ok(Some(Self { alternatives }))
    }

    /// A glob for a path that has no wildcards.
    pub fn literal(path: &str) -> Self {
        Self { alternatives: vec![Pattern::literal(path)] }
    }

    /// The number of characters in all its alternatives.
    pub fn size(&self) -> usize {
        self.alternatives.iter().flat_map(|pattern| &pattern.segments).map(Segment::size).sum()
    }

    /// The ending that all its alternatives share, reversed. It is empty unless they all name only files, and the
    /// shared ending includes the dot.
    pub fn reversed_suffix(&self) -> String {
        let shared = self.alternatives.iter().map(Pattern::reversed_suffix).reduce(common_prefix);
        shared.filter(|suffix| suffix.contains('.')).unwrap_or_default()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.alternatives.iter().any(|own| other.alternatives.iter().any(|theirs| own.overlaps(theirs)))
    }

    /// Whether this matches `path`, or a directory above it.
    pub fn covers_path(&self, path: &str) -> bool {
        let path = Pattern::literal(path);
        self.alternatives.iter().any(|pattern| pattern.covers(&path))
    }

    /// Whether this covers the directories that come before the first wildcard of `glob`, and so all of `glob`.
    pub fn covers_glob(&self, glob: &str) -> bool {
        let has_wildcard = |text: &str| text.contains(['*', '?', '{']);
        if !has_wildcard(glob) {
            // It has only brackets, which are taken literally here.
            return self.covers_path(glob);
        }
        let fixed_segments: Vec<_> = glob.split('/').take_while(|segment| !has_wildcard(segment)).collect();
        let directory = Pattern::literal(&fixed_segments.join("/"));
        self.alternatives.iter().any(|pattern| !pattern.is_file && pattern.covers(&directory))
    }
}

fn common_prefix(left: String, right: String) -> String {
    left.chars().zip(right.chars()).take_while(|(a, b)| a == b).map(|(shared, _)| shared).collect()
}

impl Pattern {
    fn new(path: &str, tokenize: impl Fn(&str) -> Vec<Token>) -> Self {
        let names = path.split('/').filter(|name| !name.is_empty());
        let segments = names.map(|name| if name == "**" { Segment::AnyDepth } else { Segment::Name(tokenize(name)) });
        Self { segments: segments.collect(), is_file: path.rsplit('/').next().is_some_and(looks_like_a_file) }
    }

    fn literal(path: &str) -> Self {
        Self::new(path, |segment| segment.chars().map(Token::Char).collect())
    }

    fn reversed_suffix(&self) -> String {
        match self.segments.split_last() {
            Some((Segment::Name(name), directories)) if self.is_file && !directories.iter().any(Segment::has_dot) => {
                name.iter().rev().map_while(Token::as_char).collect()
            }
            _ => String::new(),
        }
    }

    /// Whether some path belongs to both. Either pattern may end first, at a directory above that path.
    fn overlaps(&self, other: &Self) -> bool {
        can_match_same(&self.segments, &other.segments, |own_position, other_position| {
            self.covers_rest(own_position, other, other_position)
                || other.covers_rest(other_position, self, own_position)
        })
    }

    /// Whether this matches the literal `path`, or a directory above it.
    fn covers(&self, path: &Self) -> bool {
        can_match_same(&self.segments, &path.segments, |own_position, path_position| {
            self.covers_rest(own_position, path, path_position)
        })
    }

    /// Whether this pattern has ended at `position`, on a directory that holds the rest of `longer`.
    fn covers_rest(&self, position: usize, longer: &Self, longer_position: usize) -> bool {
        if position != self.segments.len() {
            return false;
        }
        if !self.is_file {
            return true;
        }
        // A name with an extension counts as a directory only where the longer pattern spells it out.
        let Some(directory) = longer.segments[..longer_position].last() else { return false };
        directory.is_literal() && self.segments.last().is_some_and(|last| last.can_equal(directory))
    }
}

impl Segment {
    fn size(&self) -> usize {
        match self {
            Self::AnyDepth => 1,
            Self::Name(tokens) => tokens.len(),
        }
    }

    fn is_literal(&self) -> bool {
        matches!(self, Self::Name(tokens) if tokens.iter().all(|token| token.as_char().is_some()))
    }

    fn has_dot(&self) -> bool {
        matches!(self, Self::Name(tokens) if tokens.contains(&Token::Char('.')))
    }
}

impl Token {
    fn as_char(&self) -> Option<char> {
        match self {
            Self::Char(character) => Some(*character),
            _ => None,
        }
    }

    fn accepts(&self, character: char) -> bool {
        match self {
            Self::Char(own) => *own == character,
            Self::Star => true,
            Self::Class { negated, ranges } => {
                ranges.iter().any(|(low, high)| (*low..=*high).contains(&character)) != *negated
            }
        }
    }
}

/// One item of a pattern. The same algorithm compares the segments of paths and the characters of names.
trait PatternItem {
    /// Whether it stands for any number of items.
    fn is_star(&self) -> bool;

    /// Whether the two could match the same thing.
    fn can_equal(&self, other: &Self) -> bool;
}

impl PatternItem for Segment {
    fn is_star(&self) -> bool {
        matches!(self, Self::AnyDepth)
    }

    fn can_equal(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Name(own), Self::Name(theirs)) => can_match_same(own, theirs, |_, _| false),
            _ => false,
        }
    }
}

impl PatternItem for Token {
    fn is_star(&self) -> bool {
        matches!(self, Self::Star)
    }

    fn can_equal(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Char(character), token) | (token, Self::Char(character)) => token.accepts(*character),
            (Self::Class { ranges: own, .. }, Self::Class { ranges: theirs, .. }) => {
                // If the classes share a character, they share one at the start of a range or just past an end.
                let ranges = own.iter().chain(theirs);
                let edges = ranges.flat_map(|(low, high)| [Some(*low), char::from_u32(*high as u32 + 1)]).flatten();
                edges.chain([char::MAX]).any(|character| self.accepts(character) && other.accepts(character))
            }
            _ => true,
        }
    }
}

/// Whether two patterns can match the same sequence.
///
/// It visits each pair of positions that the patterns can reach on one input, a row of the table at a time. It succeeds
/// when both patterns are used up, or at a pair for which `can_stop_at` is true.
fn can_match_same<Item: PatternItem>(
    left: &[Item],
    right: &[Item],
    can_stop_at: impl Fn(usize, usize) -> bool,
) -> bool {
    // The positions in `right` that are reachable together with the current position in `left`.
    let mut reachable = vec![false; right.len() + 1];
    reachable[0] = true;

    for left_position in 0..=left.len() {
        let mut next_row = vec![false; right.len() + 1];
        for right_position in 0..=right.len() {
            if !reachable[right_position] {
                continue;
            }
            let left_item = left.get(left_position);
            let right_item = right.get(right_position);
            if (left_item.is_none() && right_item.is_none()) || can_stop_at(left_position, right_position) {
                return true;
            }

            if left_item.is_some_and(Item::is_star) || right_item.is_some_and(Item::is_star) {
                // A star may end here, or match the other side's next item. So either side may advance alone.
                if left_item.is_some() {
                    next_row[right_position] = true;
                }
                if right_item.is_some() {
                    reachable[right_position + 1] = true;
                }
            } else if left_item.zip(right_item).is_some_and(|(left, right)| left.can_equal(right)) {
                next_row[right_position + 1] = true;
            }
        }
        if !next_row.contains(&true) {
            break;
        }
        reachable = next_row;
    }
    false
}

fn tokenize(segment: &str, brackets: Brackets) -> Vec<Token> {
    let chars: Vec<char> = segment.chars().collect();
    let mut tokens = Vec::new();
    let mut position = 0;
    while position < chars.len() {
        if chars[position] == '['
            && brackets == Brackets::AreClasses
            && let Some((class, length)) = parse_class(&chars[position..])
        {
            tokens.push(class);
            position += length;
            continue;
        }
        tokens.push(match chars[position] {
            '*' => Token::Star,
            '?' => Token::Class { negated: true, ranges: Vec::new() },
            character => Token::Char(character),
        });
        position += 1;
    }
    tokens
}

/// Parses the `[..]` that `chars` begins with, and gives it with its length. Gives `None` if it is never closed.
fn parse_class(chars: &[char]) -> Option<(Token, usize)> {
    let negated = matches!(chars.get(1), Some('!' | '^'));
    let start = if negated { 2 } else { 1 };
    // A `]` in the first place is a member of the class, so the search for the end starts after it.
    let end = start + 1 + chars.get(start + 1..)?.iter().position(|c| *c == ']')?;

    let mut ranges = Vec::new();
    let mut members = &chars[start..end];
    loop {
        match members {
            [low, '-', high, rest @ ..] => {
                ranges.push((*low, *high));
                members = rest;
            }
            [single, rest @ ..] => {
                ranges.push((*single, *single));
                members = rest;
            }
            [] => return Some((Token::Class { negated, ranges }, end + 1)),
        }
    }
}

/// Expands `a.{rs,md}` to `a.rs` and `a.md`. Braces with no comma stand for themselves.
fn expand_braces(path: &str) -> Result<Vec<String>, String> {
    let mut pending = vec![path.to_owned()];
    let mut expanded = Vec::new();
    while let Some(path) = pending.pop() {
        match find_innermost_braces(&path) {
            Some((open, close)) => {
                for choice in path[open + 1..close].split(',') {
                    pending.push([&path[..open], choice, &path[close + 1..]].concat());
                }
            }
            None => expanded.push(path),
        }
        if pending.len() + expanded.len() > MAX_ALTERNATIVES {
            return Err(format!("its braces make over {MAX_ALTERNATIVES} alternatives"));
        }
    }
    Ok(expanded)
}

/// The offsets of the first pair of braces that holds a comma and no other braces.
fn find_innermost_braces(path: &str) -> Option<(usize, usize)> {
    path.match_indices('}').find_map(|(close, _)| {
        let open = path[..close].rfind('{')?;
        let choices = &path[open + 1..close];
        (choices.contains(',') && !choices.contains('}')).then_some((open, close))
    })
}
