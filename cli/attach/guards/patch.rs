//! The files that a patch of Codex's touches.

use std::path::PathBuf;

use crewbus_exec::shell::commands;

const PATCH_HEADINGS: [&str; 4] = ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];

/// The files that one of Codex's patches touches.
pub fn patched(patch: &str) -> Vec<PathBuf> {
    let path = |line: &str| Some(PATCH_HEADINGS.iter().find_map(|heading| line.strip_prefix(heading))?.trim().into());
    patch.lines().filter_map(path).collect()
}

/// Codex also takes a patch as a shell command, perhaps after a `cd`.
pub fn patched_files(script: &str) -> Vec<PathBuf> {
    let (files, mut directory) = (patched(script), PathBuf::new());
    for words in if files.is_empty() { Vec::new() } else { commands(script) } {
        match words[0].as_str() {
            "cd" => directory.extend(words.get(1)),
            "apply_patch" | "applypatch" => return files.iter().map(|file| directory.join(file)).collect(),
            _ => {}
        }
    }
    Vec::new()
}
