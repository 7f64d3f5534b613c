//! How each program is asked. None gets a flag that skips approvals, but for Hermes, whose setting must allow it.

use std::path::Path;

use crewbus_harness::json::text;
use crewbus_protocol::limits::KIB;
use tokio::process::Command;

use crate::{
    Call, Failure,
    catalog::Format,
    failed,
    provider::{Provider, missing},
};

pub const ANSWER_FILE: &str = "answer.txt";
/// Vibe chooses this name. Hermes is given the same.
pub const REPORT_FILE: &str = "export.json";
const PROMPT_FILE: &str = "prompt.txt";
/// In a command from the settings, it stands for the model.
const MODEL: &str = "{model}";
/// Linux allows 128 KiB for one argument.
const ARGUMENT_BYTES: usize = 120 * KIB;
const READ_ONLY: [&str; 5] = ["exec", "--json", "--sandbox", "read-only", "--skip-git-repo-check"];
/// Codex's read-only sandbox can read every file of the owner's, and any agent may ask a provider.
/// So it gets no tool that reads files.
const CODEX_WITHOUT_FILES: [&str; 4] = ["-c", "features.shell_tool=false", "-c", "features.view_image=false"];

/// Gives what goes on standard input.
pub fn add<'a>(
    command: &mut Command,
    provider: &Provider,
    call: &Call,
    prompt: &'a str,
    files: &Path,
) -> Result<&'a str, Failure> {
    let (first, last, mut input) = (provider.command().split_off(1), &provider.entry.arguments, prompt);
    let is_model_placed = first.iter().chain(last).any(|word| word.contains(MODEL));
    let model = if is_model_placed { provider.needed_model()? } else { "" };
    command.args(first.iter().map(|word| word.replace(MODEL, model)));
    match provider.format {
        Format::ClaudeCode => {
            command.args(["-p", "--output-format", "stream-json", "--verbose", "--permission-mode", "dontAsk"])
        }
        Format::CodexCli => command.args(READ_ONLY).args(CODEX_WITHOUT_FILES),
        Format::EveryCode => command.args(READ_ONLY).arg("--output-last-message").arg(files.join(ANSWER_FILE)),
        // It will not start in a directory that it does not trust, and this one is empty.
        Format::Gemini => command.args(["--output-format", "stream-json"]).env("GEMINI_CLI_TRUST_WORKSPACE", "true"),
        // Its usual agent edits files without asking.
        Format::Opencode => command.args(["run", "--format", "json", "--agent", "plan"]),
        Format::MistralVibe => {
            let file = files.join(PROMPT_FILE);
            std::fs::write(&file, std::mem::take(&mut input))
                .map_err(|error| failed(format!("cannot write the prompt: {error}; check TMPDIR")))?;
            command.arg("--prompt-file").arg(file).args(["--output", "text", "--output-dir"]).arg(files)
        }
        Format::Hermes if prompt.len() > ARGUMENT_BYTES || prompt.contains('\0') => {
            return Err(failed(format!("its prompt is an argument: at most {ARGUMENT_BYTES} bytes, and none NUL")));
        }
        Format::Hermes => command.args(["-z", std::mem::take(&mut input), "--usage-file"]).arg(files.join(REPORT_FILE)),
        Format::Jules => {
            let repo =
                call.parameters.get("repo").map(text).filter(|repo| repo.contains('/') && !repo.starts_with('-'));
            let repo = repo.ok_or_else(|| missing("it needs the parameter repo, as OWNER/NAME".to_owned()))?;
            command.args(["new", "--repo", repo])
        }
        _ => command,
    };
    match (provider.model.filter(|_| !is_model_placed), provider.format) {
        (None, _) | (_, Format::Text) => {}
        (Some(_), Format::MistralVibe | Format::Jules) => {
            return Err(failed("it has no flag for a model; name none, and choose one in its own settings"));
        }
        (Some(model), _) => _ = command.args(["--model", model]),
    }
    command.args(last.iter().map(|word| word.replace(MODEL, model)));
    command.args(matches!(provider.format, Format::CodexCli | Format::EveryCode).then_some("-"));
    Ok(input)
}
