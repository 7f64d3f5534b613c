//! Turns the parts of an A2A message into text, which is all that a task on the bus can hold.

use a2a::{Part, PartContent};

/// The text of a part, or `None` if it is a binary file. A file's URL is quoted, and never fetched.
pub fn part_text(part: &Part) -> Option<String> {
    let the_file = match &part.filename {
        Some(name) => format!("The file {name}"),
        None => "The file".to_owned(),
    };
    match &part.content {
        PartContent::Text(text) => Some(text.clone()),
        PartContent::Data(data) => Some(data.to_string()),
        PartContent::Url(url) => Some(format!("{the_file} is at {url}")),
        PartContent::Raw(bytes) => match str::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => Some(format!("{the_file}:\n{text}")),
            _ => None,
        },
    }
}
