//! Names paths in a message.

use crewbus_protocol::sanitize_line;

const MAX_PATHS_IN_MESSAGE: usize = 5;

/// Names the first few paths, and counts the rest.
pub fn list_paths(paths: &[impl AsRef<str>]) -> String {
    let mut names: Vec<_> = paths.iter().take(MAX_PATHS_IN_MESSAGE).map(|path| sanitize_line(path.as_ref())).collect();
    if paths.len() > MAX_PATHS_IN_MESSAGE {
        names.push(format!("and {} more", paths.len() - MAX_PATHS_IN_MESSAGE));
    }
    names.join(", ")
}
