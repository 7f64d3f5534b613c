//! Decides whether two globs could match the same path. Matchers only answer for a path that is given.
//!
//! A pattern covers what is below the paths that it matches, since any of them may be a directory. The exception
//! is a last segment with an extension: without it `**/*.rs` and `**/*.md` would meet in `a.rs/b.md`, and every
//! deep glob would exclude every other. Such a segment still covers a pattern that names it outright as a directory.

pub const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

const MAX_ALTERNATIVES: usize = 32;

/// The alternatives that braces and brackets expand to.
pub struct Glob(Vec<Pattern>);

struct Pattern {
    segments: Vec<Segment>,
    is_file: bool,
}

#[derive(PartialEq)]
enum Segment {
    AnyDepth,
    Name(Vec<Token>),
}

#[derive(PartialEq)]
enum Token {
    Char(char),
    Star,
    /// One character, in the ranges or (if `negated`) outside them. `?` is the negation of nothing.
    Class {
        negated: bool,
        ranges: Vec<(char, char)>,
    },
}

pub fn looks_like_a_file(segment: &str) -> bool {
    segment.rfind('.').is_some_and(|dot| dot > 0 && !segment[dot..].contains('*'))
}

impl Glob {
    /// `None` if the path has no wildcards.
    pub fn parse(path: &str) -> Result<Option<Self>, String> {
        if !path.contains(WILDCARDS) {
            return Ok(None);
        }
        let mut patterns = Vec::new();
        for alternative in expand_braces(path)? {
            patterns.push(Pattern::new(&alternative, |segment| tokens(segment, true)));
            // `app/[id]/page.tsx` is a real file's name, so brackets also stand for themselves.
            if alternative.contains('[') {
                patterns.push(Pattern::new(&alternative, |segment| tokens(segment, false)));
            }
        }
        Ok(Some(Self(patterns)))
    }

    pub fn literal(path: &str) -> Self {
        Self(vec![Pattern::new(path, |segment| segment.chars().map(Token::Char).collect())])
    }

    /// The number of characters in all its alternatives.
    pub fn size(&self) -> usize {
        let segments = self.0.iter().flat_map(|pattern| &pattern.segments);
        segments.map(|segment| if let Segment::Name(tokens) = segment { tokens.len() } else { 1 }).sum()
    }

    /// The last characters that all its alternatives have, backwards, if they name only files and include the dot.
    pub fn tail(&self) -> String {
        let shared =
            |a: String, b: String| a.chars().zip(b.chars()).map_while(|(a, b)| (a == b).then_some(a)).collect();
        self.0.iter().map(Pattern::tail).reduce(shared).filter(|tail| tail.contains('.')).unwrap_or_default()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|a| other.0.iter().any(|b| a.meets(b, true)))
    }

    /// Whether this matches `path` or a directory above it. A glob is covered if its fixed directories are.
    pub fn covers(&self, path: &str, is_glob: bool) -> bool {
        let fixed: Vec<_> =
            path.split('/').take_while(|segment| !is_glob || !segment.contains(['*', '?', '{'])).collect();
        let whole = fixed.len() == path.split('/').count();
        let path = &Self::literal(&fixed.join("/")).0[0];
        self.0.iter().any(|pattern| (whole || !pattern.is_file) && pattern.meets(path, false))
    }
}

impl Pattern {
    fn new(path: &str, read: impl Fn(&str) -> Vec<Token>) -> Self {
        let names = path.split('/').filter(|name| !name.is_empty());
        let segments = names.map(|name| if name == "**" { Segment::AnyDepth } else { Segment::Name(read(name)) });
        Self { segments: segments.collect(), is_file: path.rsplit('/').next().is_some_and(looks_like_a_file) }
    }

    fn tail(&self) -> String {
        let has_dot = |segment: &Segment| matches!(segment, Segment::Name(name) if name.contains(&Token::Char('.')));
        match self.segments.split_last() {
            Some((Segment::Name(name), above)) if self.is_file && !above.iter().any(has_dot) => {
                name.iter().rev().map_while(|token| if let Token::Char(c) = token { Some(*c) } else { None }).collect()
            }
            _ => String::new(),
        }
    }

    /// Walks both patterns along one imagined path. With `either_way`, `other` may be the one that ends first.
    fn meets(&self, other: &Self, either_way: bool) -> bool {
        let (a, b) = (&self.segments, &other.segments);
        let covers_rest = |short: &Self, at: usize, long: &Self, along: usize| {
            let named = along > 0
                && long.segments[along - 1].is_literal()
                && names_meet(short.segments.last(), long.segments.get(along - 1));
            at == short.segments.len() && (!short.is_file || named)
        };
        walk(
            (a.len(), b.len()),
            |i| a[i] == Segment::AnyDepth,
            |j| b[j] == Segment::AnyDepth,
            |i, j| names_meet(a.get(i), b.get(j)),
            |i, j| covers_rest(self, i, other, j) || (either_way && covers_rest(other, j, self, i)),
        )
    }
}

impl Segment {
    fn is_literal(&self) -> bool {
        matches!(self, Self::Name(tokens) if tokens.iter().all(|token| matches!(token, Token::Char(_))))
    }
}

fn names_meet(a: Option<&Segment>, b: Option<&Segment>) -> bool {
    let (Some(Segment::Name(a)), Some(Segment::Name(b))) = (a, b) else { return false };
    let (a_star, b_star) = (|i: usize| a[i] == Token::Star, |j: usize| b[j] == Token::Star);
    walk((a.len(), b.len()), a_star, b_star, |i, j| a[i].meets(&b[j]), |_, _| false)
}

/// Whether two sequences, in which a star stands for any run of items, can both reach their end or `enough`.
fn walk(
    (a_len, b_len): (usize, usize),
    a_star: impl Fn(usize) -> bool,
    b_star: impl Fn(usize) -> bool,
    meet: impl Fn(usize, usize) -> bool,
    enough: impl Fn(usize, usize) -> bool,
) -> bool {
    let mut row = vec![false; b_len + 1];
    row[0] = true;
    for i in 0..=a_len {
        let mut next = vec![false; b_len + 1];
        for j in 0..=b_len {
            if !row[j] {
                continue;
            }
            if (i, j) == (a_len, b_len) || enough(i, j) {
                return true;
            }
            // A star may end here, or swallow the other side's next item.
            let star = (i < a_len && a_star(i)) || (j < b_len && b_star(j));
            if star && i < a_len {
                next[j] = true;
            }
            if star && j < b_len {
                row[j + 1] = true;
            }
            if !star && i < a_len && j < b_len && meet(i, j) {
                next[j + 1] = true;
            }
        }
        if !next.contains(&true) {
            break;
        }
        row = next;
    }
    false
}

impl Token {
    fn accepts(&self, c: char) -> bool {
        match self {
            Self::Char(own) => *own == c,
            Self::Star => true,
            Self::Class { negated, ranges } => ranges.iter().any(|(low, high)| (*low..=*high).contains(&c)) != *negated,
        }
    }

    fn meets(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Char(c), token) | (token, Self::Char(c)) => token.accepts(*c),
            (Self::Class { ranges: a, .. }, Self::Class { ranges: b, .. }) => {
                // If the classes share a character, they share one at the start of a range or just past an end.
                let edges = a.iter().chain(b).flat_map(|(low, high)| [Some(*low), char::from_u32(*high as u32 + 1)]);
                edges.flatten().chain([char::MAX]).any(|c| self.accepts(c) && other.accepts(c))
            }
            _ => true,
        }
    }
}

fn tokens(segment: &str, classes: bool) -> Vec<Token> {
    let chars: Vec<char> = segment.chars().collect();
    let (mut tokens, mut at) = (Vec::new(), 0);
    while at < chars.len() {
        let (token, length) = match chars[at] {
            '*' => (Token::Star, 1),
            '?' => (Token::Class { negated: true, ranges: Vec::new() }, 1),
            '[' if classes => class(&chars[at..]).unwrap_or((Token::Char('['), 1)),
            c => (Token::Char(c), 1),
        };
        tokens.push(token);
        at += length;
    }
    tokens
}

/// Reads the class that `chars` begins with, and gives its length.
fn class(chars: &[char]) -> Option<(Token, usize)> {
    let negated = matches!(chars.get(1), Some('!' | '^'));
    let start = 1 + usize::from(negated);
    let end = start + 1 + chars.get(start + 1..)?.iter().position(|c| *c == ']')?;
    let (mut rest, mut ranges) = (&chars[start..end], Vec::new());
    loop {
        rest = match rest {
            [low, '-', high, rest @ ..] => {
                ranges.push((*low, *high));
                rest
            }
            [only, rest @ ..] => {
                ranges.push((*only, *only));
                rest
            }
            [] => return Some((Token::Class { negated, ranges }, end + 1)),
        };
    }
}

/// `a.{rs,md}` gives `a.rs` and `a.md`. Braces with no comma stand for themselves.
fn expand_braces(path: &str) -> Result<Vec<String>, String> {
    let (mut open, mut done) = (vec![path.to_owned()], Vec::new());
    while let Some(path) = open.pop() {
        let innermost = path.match_indices('}').find_map(|(end, _)| {
            let start = path[..end].rfind('{')?;
            let choices = &path[start + 1..end];
            (choices.contains(',') && !choices.contains('}')).then_some((start, end))
        });
        match innermost {
            Some((start, end)) => {
                open.extend(
                    path[start + 1..end].split(',').map(|choice| [&path[..start], choice, &path[end + 1..]].concat()),
                );
            }
            None => done.push(path),
        }
        if open.len() + done.len() > MAX_ALTERNATIVES {
            return Err(format!("its braces make over {MAX_ALTERNATIVES} alternatives"));
        }
    }
    Ok(done)
}
