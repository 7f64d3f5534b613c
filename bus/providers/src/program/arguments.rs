//! Each program's command line.
//!
//! No program is given a flag that skips approvals. Hermes skips them by itself, so its settings have to allow that.

use std::path::Path;

use crewbus_harness::json::text;
use crewbus_protocol::limits::KIB;
use tokio::process::Command;

use crate::{call::Call, catalog::Format, failure::Failure, provider::Provider};

/// Where Every Code is told to write its answer.
pub const ANSWER_FILE: &str = "answer.txt";
/// Where Vibe writes its usage and errors. Vibe chooses the name, and Hermes is told to use the same.
pub const REPORT_FILE: &str = "export.json";
const PROMPT_FILE: &str = "prompt.txt";
/// In a configured command, this stands for the model's name.
const MODEL_PLACEHOLDER: &str = "{model}";
/// Linux allows 128 KiB for one argument.
const MAX_ARGUMENT_BYTES: usize = 120 * KIB;
/// For Codex, and for Every Code, which takes the same flags.
const READ_ONLY_EXEC: [&str; 5] = ["exec", "--json", "--sandbox", "read-only", "--skip-git-repo-check"];
/// Codex's read-only sandbox can read all of the owner's files, and any agent may ask a provider. So Codex gets no tool
/// that reads files.
const CODEX_WITHOUT_FILE_TOOLS: [&str; 4] = ["-c", "features.shell_tool=false", "-c", "features.view_image=false"];

/// Adds all the arguments to `command`, and returns the text for its standard input.
///
/// They come in this order: the rest of the configured command, our flags, the model, and the configured `arguments`.
pub fn add<'a>(
    command: &mut Command,
    provider: &Provider,
    call: &Call,
    prompt: &'a str,
    exchange_directory: &Path,
) -> Result<&'a str, Failure> {
    let format = provider.format;
    let leading = provider.command().split_off(1);
    let trailing = &provider.entry.arguments;
    let has_placeholder = leading.iter().chain(trailing).any(|word| word.contains(MODEL_PLACEHOLDER));
    let placeholder_value = if has_placeholder { provider.require_model()? } else { "" };
    let fill_placeholder = |word: &String| word.replace(MODEL_PLACEHOLDER, placeholder_value);

    command.args(leading.iter().map(fill_placeholder));
    add_flags(command, format, call, prompt, exchange_directory)?;
    if !has_placeholder && let Some(model) = provider.model {
        add_model(command, format, model)?;
    }
    command.args(trailing.iter().map(fill_placeholder));

    match format {
        Format::CodexCli | Format::EveryCode => {
            // This tells them to read the prompt from standard input.
            command.arg("-");
            Ok(prompt)
        }
        // Their flags already give them the prompt.
        Format::MistralVibe | Format::Hermes => Ok(""),
        _ => Ok(prompt),
    }
}

/// Adds the flags that make a program answer one prompt without a person.
fn add_flags(
    command: &mut Command,
    format: Format,
    call: &Call,
    prompt: &str,
    exchange_directory: &Path,
) -> Result<(), Failure> {
    match format {
        Format::ClaudeCode => {
            command.args(["-p", "--output-format", "stream-json", "--verbose", "--permission-mode", "dontAsk"]);
            // Without this, a run that is killed has not printed the output tokens of its calls.
            command.arg("--include-partial-messages");
        }
        Format::CodexCli => {
            command.args(READ_ONLY_EXEC).args(CODEX_WITHOUT_FILE_TOOLS);
        }
        Format::EveryCode => {
            command.args(READ_ONLY_EXEC).arg("--output-last-message").arg(exchange_directory.join(ANSWER_FILE));
        }
        Format::Gemini => {
            // Gemini will not start in a directory that it does not trust. Trusting this one is safe, since it is
            // empty.
            command.args(["--output-format", "stream-json"]).env("GEMINI_CLI_TRUST_WORKSPACE", "true");
        }
        Format::Opencode => {
            // Its default agent edits files without asking.
            command.args(["run", "--format", "json", "--agent", "plan"]);
        }
        Format::MistralVibe => {
            let prompt_file = exchange_directory.join(PROMPT_FILE);
            std::fs::write(&prompt_file, prompt)
                .map_err(|error| Failure::missing(format!("cannot write the prompt: {error}; check TMPDIR")))?;
            command.arg("--prompt-file").arg(prompt_file);
            command.args(["--output", "text", "--output-dir"]).arg(exchange_directory);
        }
        Format::Hermes => {
            if prompt.len() > MAX_ARGUMENT_BYTES || prompt.contains('\0') {
                return Err(Failure::other(format!(
                    "it takes the prompt as an argument, which allows at most {MAX_ARGUMENT_BYTES} bytes and no NUL"
                )));
            }
            command.args(["-z", prompt, "--usage-file"]).arg(exchange_directory.join(REPORT_FILE));
        }
        Format::Jules => {
            let repo = call.parameters.get("repo").map(text).unwrap_or_default();
            if !repo.contains('/') || repo.starts_with('-') {
                return Err(Failure::missing("it needs the parameter repo, as OWNER/NAME"));
            }
            command.args(["new", "--repo", repo]);
        }
        _ => {}
    }
    Ok(())
}

fn add_model(command: &mut Command, format: Format, model: &str) -> Result<(), Failure> {
    match format {
        // Its flags are unknown to us, so only the placeholder can pass it a model.
        Format::Text => {}
        Format::MistralVibe | Format::Jules => {
            return Err(Failure::other("it has no flag for a model; name none, and choose one in its own settings"));
        }
        _ => {
            command.args(["--model", model]);
        }
    }
    Ok(())
}
