//! Splits a Markdown file into its front matter, which is YAML between two lines of `---`, and its body.

const DELIMITER: &str = "---";

pub struct Markdown {
    /// The front matter. Empty lines stand in for the lines before it, so that line numbers match the file's.
    pub front_matter: String,
    /// `None` if the front matter has no closing `---`.
    pub body: Option<String>,
}

/// Returns `None` if the text does not begin with front matter.
pub fn split(text: &str) -> Option<Markdown> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let lines: Vec<_> = text.lines().collect();

    let opening = lines.iter().position(|line| !line.trim().is_empty())?;
    if lines[opening].trim() != DELIMITER {
        return None;
    }
    let rest = &lines[opening + 1..];
    let closing = rest.iter().position(|line| line.trim_end() == DELIMITER);

    let padding = "\n".repeat(opening + 1);
    let yaml = rest[..closing.unwrap_or(rest.len())].join("\n");
    let body = closing.map(|closing| rest[closing + 1..].join("\n"));
    Some(Markdown { front_matter: format!("{padding}{yaml}\n"), body })
}
