//! Normalises and compares paths inside a repository, without looking at the disk.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

/// Whether `path` is `directory` or is below it.
pub fn contains(directory: &str, path: &str) -> bool {
    path.strip_prefix(directory).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether a segment has an extension, with no `*` in it.
pub fn looks_like_a_file(segment: &str) -> bool {
    segment.rfind('.').is_some_and(|dot| dot > 0 && !segment[dot..].contains('*'))
}

/// The form in which texts are equal if they differ only in case or in Unicode normalisation.
pub fn fold_case(text: &str) -> Cow<'_, str> {
    if !text.is_ascii() {
        let decomposed: String = text.nfd().collect();
        return caseless::default_case_fold_str(&decomposed).nfc().collect();
    }
    if text.bytes().any(|byte| byte.is_ascii_uppercase()) { text.to_ascii_lowercase().into() } else { text.into() }
}

/// The same path with forward slashes, and with no `.`, `..` or empty segment.
pub fn normalize(path: &str) -> Result<Cow<'_, str>, String> {
    let is_normal = |segment: &[u8]| !matches!(segment, b"" | b"." | b".." | b"**") && !segment.contains(&b'\\');
    if path.as_bytes().split(|byte| *byte == b'/').all(is_normal) {
        return Ok(path.into());
    }

    let mut segments: Vec<&str> = Vec::new();
    for segment in path.split(['/', '\\']) {
        match segment {
            "" | "." => {}
            "**" if segments.last() == Some(&"**") => {}
            ".." => {
                let parent = segments.pop();
                if matches!(parent, None | Some("**")) {
                    return Err("it leads out of the repository".to_owned());
                }
            }
            _ => segments.push(segment),
        }
    }

    // A directory covers what is in it, so `src/**` becomes `src`. Only the root, and a directory whose name looks like
    // a file's, need the `**`.
    let ends_in_any_depth = segments.last() == Some(&"**");
    if ends_in_any_depth {
        segments.pop();
    }
    let is_directory = ends_in_any_depth || path.ends_with(['/', '\\']);
    if segments.last().is_none_or(|last| is_directory && looks_like_a_file(last)) {
        segments.push("**");
    }
    Ok(segments.join("/").into())
}
