//! How a project's settings and hooks name the crewbus program.

use anyhow::Result;

const NAME: &str = "crewbus";

pub fn is_on_path() -> bool {
    which::which(NAME).is_ok()
}

/// The full path of the running program.
pub(crate) fn path() -> Result<String> {
    Ok(std::env::current_exe()?.to_string_lossy().into_owned())
}

/// The bare name if that is on `PATH`, so that committed settings work in every clone. Otherwise the full path.
pub(crate) fn name_or_path() -> Result<String> {
    if is_on_path() { Ok(NAME.to_owned()) } else { path() }
}
