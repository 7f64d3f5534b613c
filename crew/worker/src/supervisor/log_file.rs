//! The log files of a crew's processes, and the supervisor's own log.

use std::{fmt::Display, fs, path::Path};

use crewbus_protocol::{limits::MIB, sanitize_line};

const MAX_LOG_BYTES: u64 = 4 * MIB as u64;

/// Writes a line to the supervisor's log.
pub fn log(text: impl Display) {
    tracing::info!("{}", sanitize_line(text));
}

/// If the log is full, moves its text to a file that ends in `.old`. The log itself stays, because its writer has it
/// open.
pub fn rotate_if_full(path: &Path) {
    let is_full = path.metadata().is_ok_and(|metadata| metadata.len() > MAX_LOG_BYTES);
    if !is_full {
        return;
    }
    // On a full disk there is no room for the copy, and all the more need to empty the log.
    let copied = fs::copy(path, path.with_added_extension("old"));
    match (fs::write(path, ""), copied) {
        // This is tried again several times a second, so a warning would flood the log.
        (Err(error), _) => tracing::debug!("{} could not be emptied: {error}", path.display()),
        (Ok(()), Err(error)) => tracing::warn!("{} was emptied without a copy: {error}", path.display()),
        (Ok(()), Ok(_)) => {}
    }
}

/// The last line of a log, which is the error of a process that has failed. A log that cannot be read has none.
pub fn last_line(path: &Path) -> String {
    let bytes = fs::read(path).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    text.lines().next_back().unwrap_or_default().trim_start_matches("crewbus: ").to_owned()
}
