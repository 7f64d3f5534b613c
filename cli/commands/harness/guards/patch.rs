//! The files that a patch of Codex's touches.

use std::path::PathBuf;

use crewbus_exec::shell::all_commands;
use crewbus_harness::files_in_patch;

/// Codex also takes a patch as a shell command, perhaps after a `cd`.
pub fn patched_files(script: &str) -> Vec<PathBuf> {
    let files = files_in_patch(script);
    let mut directory = PathBuf::new();
    for words in if files.is_empty() { Vec::new() } else { all_commands(script) } {
        match words[0].as_str() {
            "cd" => directory.extend(words.get(1)),
            "apply_patch" | "applypatch" => return files.iter().map(|file| directory.join(file)).collect(),
            _ => {}
        }
    }
    Vec::new()
}
