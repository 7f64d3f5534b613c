//! Makes git run its drivers, which are filters and merge drivers, inside the sandbox.
//!
//! The private git directory is used outside the sandbox, but a driver may run code from the working tree.

use anyhow::Result;
use crewbus_exec::Confinement;

use super::git_config::ConfigEntry;

/// The letters that git replaces after a `%` in the command of a `clean` or `smudge` filter.
const FILTER_PLACEHOLDERS: &str = "f";
/// The letters that git replaces after a `%` in the command of a merge driver.
const MERGE_PLACEHOLDERS: &str = "OABLP";

/// The sandbox for drivers. Few repositories have any, so its command line is worked out only when one is met.
pub struct DriverSandbox(pub Confinement);

impl DriverSandbox {
    /// If the setting is a driver's command, rewrites it to run in the sandbox.
    pub fn confine(&self, entry: &mut ConfigEntry) -> Result<()> {
        // Git LFS is trusted, and it has to reach the user's store.
        let is_lfs = entry.value.starts_with("git-lfs ") || entry.value.starts_with("git lfs ");
        if is_lfs || entry.value.is_empty() {
            return Ok(());
        }
        let placeholders = match entry.key.rsplit('.').next() {
            Some("clean" | "smudge") => FILTER_PLACEHOLDERS,
            Some("driver") => MERGE_PLACEHOLDERS,
            Some("process") => "",
            _ => return Ok(()),
        };
        let prefix_words = self.0.command_prefix()?;
        let is_sandbox_off = prefix_words.is_empty();
        if is_sandbox_off {
            return Ok(());
        }

        // The agent chooses the file names that git fills in. So they are passed to the script as arguments, and never
        // become part of its text.
        let mut script = entry.value.clone();
        let mut arguments = String::new();
        for (index, letter) in placeholders.chars().enumerate() {
            let parameter = format!("\"${}\"", index + 1);
            script = script.replace(&format!("'%{letter}'"), &parameter).replace(&format!("%{letter}"), &parameter);
            arguments += &format!(" %{letter}");
        }

        let prefix_words: Vec<_> = prefix_words.iter().map(|word| word.to_string_lossy()).collect();
        let mut prefix = shlex::try_join(prefix_words.iter().map(AsRef::as_ref))?;
        if !placeholders.is_empty() {
            // Git would take a `%` in the prefix for a placeholder too.
            prefix = prefix.replace('%', "%%");
        }
        entry.value = format!("{prefix} /bin/sh -c {} sh{arguments}", shlex::try_quote(&script)?);
        Ok(())
    }
}
