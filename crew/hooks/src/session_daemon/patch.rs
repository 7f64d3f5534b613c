//! Finds the edits in a shell command that applies a patch. Codex edits files in this way too, besides with its tool.

use std::path::PathBuf;

use crewbus_exec::shell::all_commands;
use crewbus_harness::files_in_patch;

/// The files that a script changes with `apply_patch`, perhaps after a `cd`. It is empty for any other script.
pub fn patched_files(script: &str) -> Vec<PathBuf> {
    let files = files_in_patch(script);
    if files.is_empty() {
        return files;
    }

    let mut directory = PathBuf::new();
    for words in all_commands(script) {
        match words[0].as_str() {
            "cd" if words.len() > 1 => directory.push(&words[1]),
            "apply_patch" | "applypatch" => return files.iter().map(|file| directory.join(file)).collect(),
            _ => {}
        }
    }
    Vec::new()
}
