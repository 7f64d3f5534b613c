//! The files that a patch of Codex's touches.

use std::path::PathBuf;

use crewbus_exec::shell::commands;
use crewbus_harness::patched;

/// Codex also takes a patch as a shell command, perhaps after a `cd`.
pub fn patched_files(script: &str) -> Vec<PathBuf> {
    let files = patched(script);
    let mut directory = PathBuf::new();
    for words in if files.is_empty() { Vec::new() } else { commands(script) } {
        match words[0].as_str() {
            "cd" => directory.extend(words.get(1)),
            "apply_patch" | "applypatch" => return files.iter().map(|file| directory.join(file)).collect(),
            _ => {}
        }
    }
    Vec::new()
}
