//! Finds the absolute paths that a line of a command's output mentions.

use std::path::Path;

const QUOTES: [char; 7] = ['\'', '"', '`', '‘', '’', '“', '”'];
const SEPARATORS: &str = ":,;()[]<>=";

/// The absolute paths in `line`. A path that has a space in it is found only if it is in quotes.
pub fn paths_in(line: &str) -> Vec<&Path> {
    let mut words = Vec::new();
    for part in line.split(QUOTES) {
        if is_single_path(part) {
            words.push(part);
        } else {
            words.extend(part.split(is_separator));
        }
    }

    let paths = words.into_iter().filter(|word| word.starts_with('/'));
    paths.map(|path| Path::new(path.trim_end_matches('.'))).collect()
}

fn is_single_path(text: &str) -> bool {
    text.starts_with('/') && !text.contains(':') && Path::new(text).parent().is_some_and(Path::exists)
}

fn is_separator(character: char) -> bool {
    character.is_whitespace() || SEPARATORS.contains(character)
}
