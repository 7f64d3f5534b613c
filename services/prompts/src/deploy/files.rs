//! Checks the prompt files of a deploy, and puts them in order among the prompts that are already deployed.

use std::collections::BTreeMap;

use crewbus_protocol::{Code, Label, Refusal, limits::MAX_DEFINITION_BYTES, prompts::Prompt, secret};

use crate::state::{Library, VersionEntry};

const MAX_PROMPT_ID_BYTES: usize = 80;
/// A prompt and all its bases.
const MAX_LAYERS: usize = 4;

/// A file for each prompt, by id.
pub type Files = BTreeMap<Label, Prompt>;

/// A file for every prompt in the workspace: the one in `requested`, or else one made from its latest version.
pub fn all_files(library: &Library, requested: &[Prompt]) -> Result<Files, Refusal> {
    let mut files = Files::new();
    for (prompt_id, entries) in &library.prompts {
        if let Some(latest) = entries.last() {
            files.insert(prompt_id.clone(), file_of(latest));
        }
    }

    for (position, file) in requested.iter().enumerate() {
        check_file(file)?;
        if requested[..position].iter().any(|earlier| earlier.prompt_id == file.prompt_id) {
            return Err(Refusal::invalid("prompt_id", format!("{} is given twice; keep one", file.prompt_id)));
        }
        files.insert(file.prompt_id.clone(), file.clone());
    }
    Ok(files)
}

/// Orders the files by how many bases they have, and then by id, so that each comes after its base.
pub fn bases_first(files: &Files) -> Result<Vec<&Prompt>, Refusal> {
    let mut by_base_count = Vec::new();
    for file in files.values() {
        by_base_count.push((count_bases(file, files)?, file));
    }
    by_base_count.sort_by_key(|(base_count, _)| *base_count);
    Ok(by_base_count.into_iter().map(|(_, file)| file).collect())
}

/// Whether a file differs from a deployed version in anything but its `version` and `changelog`.
pub fn differs_from(file: &Prompt, entry: &VersionEntry) -> bool {
    let contents = Prompt { version: None, changelog: None, ..file.clone() };
    contents != file_of(entry)
}

/// The file that a version was deployed from, without its `version` and `changelog`.
fn file_of(entry: &VersionEntry) -> Prompt {
    let version = &entry.version;
    Prompt {
        prompt_id: version.prompt_id.clone(),
        version: None,
        base: version.base.as_ref().map(|base| base.prompt_id.clone()),
        rollback_threshold: version.rollback_threshold,
        eval_suite: version.eval_suite.clone(),
        changelog: None,
        text: entry.text.clone(),
    }
}

fn check_file(file: &Prompt) -> Result<(), Refusal> {
    let id = &file.prompt_id;
    if id.as_str().contains('@') || id.as_str().len() > MAX_PROMPT_ID_BYTES {
        return Err(Refusal::invalid("prompt_id", format!("use up to {MAX_PROMPT_ID_BYTES} bytes, and no @")));
    }
    if file.text.len() > MAX_DEFINITION_BYTES {
        return Err(Code::TooLarge.because(format!("{id} is over {MAX_DEFINITION_BYTES} bytes")));
    }

    let has_secret = |text: &str| secret::find_line(text).is_some();
    if file.changelog.as_deref().is_some_and(has_secret) || has_secret(&file.text) {
        return Err(Refusal::invalid("text", format!("{id} holds a secret; take that out, and revoke it")));
    }
    Ok(())
}

/// Refuses a prompt that has an unknown base, or too many bases. A cycle counts as too many.
fn count_bases(file: &Prompt, files: &Files) -> Result<usize, Refusal> {
    let id = &file.prompt_id;
    let mut layer = file;
    for base_count in 0..MAX_LAYERS {
        let Some(base_id) = &layer.base else { return Ok(base_count) };
        let Some(base) = files.get(base_id) else {
            let problem = format!("{id} is built on {base_id}, which is not deployed; name its file too");
            return Err(Refusal::invalid("base", problem));
        };
        layer = base;
    }
    Err(Refusal::invalid("base", format!("the bases of {id} form a cycle, or make more than {MAX_LAYERS} layers")))
}
