//! The definition of Codex, OpenAI's coding agent.

mod usage;

use std::path::{Path, PathBuf};

use anyhow::Result;
use crewbus_exec::{Access, Sharing};
use crewbus_local::{
    environment::variable,
    input::{parse_toml, read_text},
};
use crewbus_protocol::{Timestamp, limits::MIB, sha256};
use serde_json::{Map, Value, json};

use crate::{
    definition::{HarnessDefinition, HarnessInfo, ProjectFiles, ProjectOptions},
    hook_format::{HookFormat, Trigger, claude_style_block_output, claude_style_permission_output},
    json::{items, text, to_toml, values},
    launch::{Invocation, LaunchOptions, path_text},
    permissions::{Permission, Permissions, parse_refusal},
    settings_folder::{SettingsFolder, share_common_skills},
    transcript::{OutputParser, ToolStatus, Transcript, describe_call, describe_result},
    usage_record::{ModelTotals, SessionParser, UsageRecord},
};

const INFO: HarnessInfo = HarnessInfo {
    id: "codex",
    aliases: &[],
    program: "codex",
    display_name: "Codex",
    npm_package: "@openai/codex",
    session_variable: "CODEX_THREAD_ID",
    // An editor's Codex serves all its conversations from one process.
    has_one_session_at_a_time: false,
    home_folder: ".codex",
    sessions_folder: "sessions",
    project_settings_paths: &[".codex"],
    allows_json_comments: false,
    step_after_init: Some("Codex skips new hooks until you trust them: start it here and type /hooks."),
};

const HOOKS: HookFormat = HookFormat {
    events: &[
        ("SessionStart", Trigger::SessionStart),
        ("PreToolUse", Trigger::BeforeTool),
        ("UserPromptSubmit", Trigger::Prompt),
        ("PostToolUse", Trigger::AfterTool),
        ("Stop", Trigger::TurnEnd),
        ("SessionEnd", Trigger::SessionEnd),
    ],
    optional_events: &[("PostCompact", Trigger::Compaction), ("PermissionRequest", Trigger::AwaitingUser)],
    edit_tools: &["apply_patch"],
    shell_tool: "Bash",
    edited_files: |input| files_in_patch(&input.script().unwrap_or_default()),
    timeout_units_per_second: 1,
    takes_context_before_tool: true,
    empty_output: None,
    block_output: claude_style_block_output,
    permission_output: claude_style_permission_output,
};

/// The variables that it gets in the sandbox.
const SANDBOX_VARIABLES: &[&str] = &[
    "CODEX_API_KEY",
    "CODEX_ACCESS_TOKEN",
    "CODEX_CA_CERTIFICATE",
    "CODEX_OSS_*",
    "OPENAI_API_KEY",
    "OPENAI_BASE_URL",
    "OPENAI_ORGANIZATION",
    "OPENAI_PROJECT",
];
/// The variables that its built-in provider for Bedrock reads.
const BEDROCK_VARIABLES: [&str; 2] = ["AWS_BEARER_TOKEN_BEDROCK", "AWS_REGION"];
/// The variables that our MCP server needs. Codex gives a server only those that its settings name.
const MCP_VARIABLES: &[&str] = &[
    "CREWBUS_HOME",
    "CREWBUS_URL",
    "CREWBUS_CA",
    "CREWBUS_TOKEN",
    "CREWBUS_WORKSPACE",
    "CREWBUS_AGENT",
    "CREWBUS_RUN",
    "CREWBUS_FENCE",
    "CREWBUS_TASK_ID",
    "CREWBUS_SLOT",
];
/// The entries of `~/.codex` that it can read in the sandbox.
const SHARED_ENTRIES: &[&str] = &["agents", "hooks", "hooks.json", "prompts", "rules"];
/// Package managers' caches, relative to the home.
const CACHE_FOLDERS: &[&str] = &[
    ".cache",
    ".npm",
    ".yarn/berry",
    ".local/share/pnpm/store",
    ".bun/install/cache",
    ".cargo/registry",
    ".cargo/git",
    "go/pkg",
    ".m2/repository",
    ".gradle/caches",
    "Library/Caches",
    "Library/pnpm/store",
];
/// The variables that move a cache.
const CACHE_VARIABLES: &[&str] = &[
    "XDG_CACHE_HOME",
    "npm_config_cache",
    "PIP_CACHE_DIR",
    "UV_CACHE_DIR",
    "GOCACHE",
    "GOMODCACHE",
    "CARGO_TARGET_DIR",
];
const PATCH_HEADINGS: [&str; 4] = ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];
/// What comes before a tool's error in Codex's own log, on standard error.
const TOOL_ERROR_MARKER: &str = "codex_core::tools::router: error=";
/// A tool's error has one of these in it if the call was not allowed to run.
const DENIAL_WORDS: [&str; 3] = ["blocked by", "Rejected(", "patch rejected"];
/// The lines of a warning that requests for approval will be refused. They are not logged, because our hook answers
/// those requests first.
const APPROVAL_WARNING_LINES: &[&str] = &[
    "WARNING: This thread is configured to ask a human",
    "- To review requests yourself",
    "- To change the thread's saved reviewer",
    "- To disable approval prompts",
];

pub struct Codex;

impl HarnessDefinition for Codex {
    fn info(&self) -> &'static HarnessInfo {
        &INFO
    }

    fn hook_format(&self) -> &'static HookFormat {
        &HOOKS
    }

    /// Only our tools need a permission. In a trusted project, Codex edits files and runs commands in its own sandbox
    /// by default.
    fn project_files(&self, options: &ProjectOptions) -> ProjectFiles {
        let server = if options.grants_permissions {
            trusted_mcp_server(options.crewbus_program)
        } else {
            mcp_server(options.crewbus_program)
        };
        ProjectFiles::from([
            (".codex/config.toml", json!({ "mcp_servers": { "crewbus": server } })),
            (".codex/hooks.json", json!({ "hooks": options.hooks })),
        ])
    }

    fn sandbox_access(&self) -> Access {
        let env = SANDBOX_VARIABLES.iter().map(ToString::to_string).collect();
        let mut access = Access { env, ..Access::default() };
        access.home_files.extend(share_common_skills());

        let Some(folder) = self.owner_folder() else { return access };
        access.home_files.push(folder.share("auth.json", Sharing::Login));
        access.home_files.extend(folder.share_instructions());
        access.home_files.extend(SHARED_ENTRIES.iter().map(|name| folder.share(name, Sharing::ReadOnly)));

        // Skills are shared one by one, because Codex unpacks its built-in ones into `skills/.system` when it starts.
        for skill in folder.entry_names_in("skills").into_iter().filter(|name| !name.starts_with('.')) {
            access.home_files.push(folder.share(Path::new("skills").join(skill), Sharing::ReadOnly));
        }

        // These are `config.toml` itself and its profiles, which are named `NAME.config.toml`.
        for name in folder.entry_names().into_iter().filter(|name| name.ends_with("config.toml")) {
            let file = folder.share(name, Sharing::Copy);
            match provider_variables(&file.source) {
                Ok(variables) => access.env.extend(variables),
                Err(error) => tracing::warn!("cannot tell which keys Codex needs: {error:#}"),
            }
            access.home_files.push(file);
        }
        access
    }

    fn prepare_launch(&self, options: &LaunchOptions) -> Result<Invocation> {
        let mut invocation = Invocation::default();
        invocation.arg("exec");
        invocation.arg("--json");
        if options.is_sandboxed || options.permissions == Permissions::All {
            invocation.option("--sandbox", "danger-full-access");
        } else {
            use_codex_sandbox(&mut invocation, options);
        }

        // With the policy `never` it refuses `rm -rf` outright, even without its sandbox. With this one it asks our
        // hook.
        set_config(&mut invocation, "approval_policy", "on-request");
        set_config(&mut invocation, "approvals_reviewer", "user");
        if options.is_sandboxed {
            // `/etc/profile` resets PATH, and the slot's home has no profile that would restore it.
            set_config(&mut invocation, "allow_login_shell", false);
            set_config(&mut invocation, "cli_auth_credentials_store", "file");
        }

        let tree = path_text(options.tree)?;
        set_config(&mut invocation, "projects", json!({ tree: { "trust_level": "trusted" } }));
        set_config(&mut invocation, "features.hooks", true);
        set_config(&mut invocation, "features.worktrees", false);
        // Without this, it never gives up on a vendor that cannot be reached.
        set_config(&mut invocation, "features.unbounded_connection_retries", false);

        let mut server = trusted_mcp_server(options.crewbus_program_text()?);
        server["required"] = json!(true);
        set_config(&mut invocation, "mcp_servers.crewbus", server);
        add_hooks(&mut invocation, options)?;

        if let Some(model) = options.model {
            invocation.option("--model", model);
        }
        if let Some(session) = options.resume {
            invocation.last_args = vec!["resume".into(), session.to_string().into(), "-".into()];
        }
        invocation.session_folder = options.home.join(INFO.home_folder).join(INFO.sessions_folder);
        Ok(invocation)
    }

    fn output_parser(&self) -> Box<dyn OutputParser> {
        Box::<Parser>::default()
    }

    fn owner_folder(&self) -> Option<SettingsFolder> {
        SettingsFolder::find(INFO.home_folder, "CODEX_HOME")
    }

    fn session_parser(&self, _started_at: Timestamp) -> Box<dyn SessionParser> {
        Box::<usage::SessionFileParser>::default()
    }

    fn uses_subscription(&self, owner_folder: &SettingsFolder) -> bool {
        usage::uses_subscription(owner_folder)
    }
}

/// The files that one of Codex's patches touches.
pub fn files_in_patch(patch: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for line in patch.lines() {
        if let Some(path) = PATCH_HEADINGS.iter().find_map(|heading| line.strip_prefix(heading)) {
            files.push(path.trim().into());
        }
    }
    files
}

/// The settings for our MCP server. Without `omit_tools_from`, the model would have to search for its tools.
fn mcp_server(crewbus_program: &str) -> Value {
    json!({ "command": crewbus_program, "args": ["mcp"], "env_vars": MCP_VARIABLES, "omit_tools_from": ["deferred"] })
}

/// The same, with tools that need no approval.
fn trusted_mcp_server(crewbus_program: &str) -> Value {
    let mut server = mcp_server(crewbus_program);
    server["default_tools_approval_mode"] = json!("approve");
    server
}

fn read_config(file: &Path) -> Result<Value> {
    Ok(parse_toml(&read_text(file, MIB)?, &file.display().to_string())?)
}

/// The variables from which the model providers in a settings file take their keys and headers.
fn provider_variables(file: &Path) -> Result<Vec<String>> {
    let config = read_config(file)?;
    let mut variables = Vec::new();
    for provider in values(&config["model_providers"]) {
        variables.extend(provider["env_key"].as_str());
        variables.extend(values(&provider["env_http_headers"]).filter_map(Value::as_str));
    }
    if config["model_provider"] == "amazon-bedrock" {
        variables.extend(BEDROCK_VARIABLES);
    }
    Ok(variables.into_iter().map(str::to_owned).collect())
}

/// Overrides one setting of `config.toml`.
fn set_config(invocation: &mut Invocation, key: &str, value: impl Into<Value>) {
    invocation.option("-c", format!("{key}={}", to_toml(&value.into())));
}

/// Turns on Codex's own sandbox, and opens it for git, package managers and servers on loopback.
fn use_codex_sandbox(invocation: &mut Invocation, options: &LaunchOptions) {
    invocation.option("--sandbox", "workspace-write");
    // It has no setting for loopback alone.
    set_config(invocation, "sandbox_workspace_write.network_access", true);

    let mut writable: Vec<_> = CACHE_FOLDERS.iter().map(|cache| options.home.join(cache)).collect();
    writable.extend(CACHE_VARIABLES.iter().filter_map(|name| variable(name)).map(PathBuf::from));
    writable.push(options.tree.join(".git"));
    for folder in writable {
        if folder.is_absolute() && folder.is_dir() {
            invocation.option("--add-dir", folder);
        }
    }
}

fn add_hooks(invocation: &mut Invocation, options: &LaunchOptions) -> Result<()> {
    let mut hooks = options.hooks(INFO.id, &HOOKS)?;
    hooks.insert("PermissionRequest".to_owned(), options.permission_hooks(INFO.id, &HOOKS)?);

    set_config(invocation, "hooks.state", trusted_hook_hashes(&hooks));
    for (event, groups) in hooks {
        set_config(invocation, &format!("hooks.{event}"), groups);
    }
    Ok(())
}

/// Codex runs only the hooks whose hashes it trusts. This returns the setting that trusts ours, and no others.
fn trusted_hook_hashes(hooks: &Map<String, Value>) -> Value {
    let mut state = Map::new();
    for (event, groups) in hooks {
        // The hash is of the group in the normal form that Codex gives it.
        let event_name = snake_case(event);
        let mut group = groups[0].clone();
        group["event_name"] = json!(event_name);
        group["hooks"][0]["async"] = json!(false);
        group.sort_all_objects();

        let trust = json!({ "trusted_hash": format!("sha256:{}", sha256(group.to_string())) });
        state.insert(format!("/<session-flags>/config.toml:{event_name}:0:0"), trust);
    }
    state.into()
}

/// Turns `PreToolUse` into `pre_tool_use`.
fn snake_case(event: &str) -> String {
    let mut name = String::new();
    for character in event.chars() {
        if character.is_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(character.to_ascii_lowercase());
    }
    name
}

/// Reads the output of `exec --json`. The reason for a refused command or patch appears only on standard error.
#[derive(Default)]
struct Parser {
    /// The lines so far of a refusal from our hook, which may go on in the next line.
    partial_refusal: Option<String>,
}

impl OutputParser for Parser {
    fn read_event(&mut self, event: &Value, transcript: &mut Transcript) -> Option<String> {
        let item = &event["item"];
        if item.is_object() && item["type"] != "error" {
            // If there was an error, a retry has got through.
            transcript.error = None;
        }

        match text(&event["type"]) {
            "item.started" if item["type"] == "command_execution" => {
                Some(describe_call("shell", &json!({ "command": item["command"] })))
            }
            "item.started" if item["type"] == "mcp_tool_call" => {
                Some(describe_call(&mcp_tool_name(item), &item["arguments"]))
            }
            "item.completed" => Some(read_completed_item(item, transcript)),
            "error" => {
                transcript.error = Some(text(&event["message"]).to_owned());
                transcript.error.clone()
            }
            "turn.completed" => {
                transcript.is_finished = true;
                transcript.error = None;
                let totals = ModelTotals::without_cost(None, usage::tokens(&event["usage"]));
                transcript.usage_records.push(UsageRecord::SessionTotals(vec![totals]));
                None
            }
            "turn.failed" => {
                let error = text(&event["error"]["message"]);
                let is_logged_already = transcript.error.as_deref() == Some(error);
                transcript.is_finished = true;
                transcript.error = Some(error.to_owned());
                if is_logged_already { None } else { Some(error.to_owned()) }
            }
            _ => None,
        }
    }

    fn read_text(&mut self, line: &str, transcript: &mut Transcript) -> Option<String> {
        if APPROVAL_WARNING_LINES.iter().any(|start| line.starts_with(start)) {
            return None;
        }

        let partial_refusal = self.partial_refusal.take();
        let tool_error = line.split_once(TOOL_ERROR_MARKER).map(|(_, error)| error);
        let message = match tool_error {
            Some(error) => read_tool_error(error, transcript),
            None if line.parse::<Permission>().is_ok() => partial_refusal.map(|start| format!("{start}\n{line}")),
            None => None,
        };
        if let Some(permissions) = message.as_deref().and_then(parse_refusal) {
            transcript.record_denial(permissions);
            self.partial_refusal = message;
        }

        let Some(error) = tool_error else { return Some(line.to_owned()) };
        let is_denied = DENIAL_WORDS.iter().any(|words| error.contains(words));
        Some(describe_result(if is_denied { ToolStatus::Denied } else { ToolStatus::Failed }, error))
    }
}

fn read_completed_item(item: &Value, transcript: &mut Transcript) -> String {
    let status = if item["status"] == "completed" { ToolStatus::Succeeded } else { ToolStatus::Failed };
    match text(&item["type"]) {
        "agent_message" => {
            transcript.result = text(&item["text"]).to_owned();
            transcript.result.clone()
        }
        "reasoning" => "(thinking)".to_owned(),
        "command_execution" => describe_result(status, text(&item["aggregated_output"])),
        "file_change" => {
            let paths: Vec<_> = items(&item["changes"]).map(|change| text(&change["path"])).collect();
            let call = describe_call(&format!("apply_patch {}", paths.join(" ")), &Value::Null);
            format!("{call}\n{}", describe_result(status, ""))
        }
        "mcp_tool_call" => {
            let error = text(&item["error"]["message"]);
            if error.contains("approval") || parse_refusal(error).is_some() {
                transcript.record_denial(vec![Permission::Tool(mcp_tool_name(item))]);
                return describe_result(ToolStatus::Denied, error);
            }
            describe_result(status, item["result"]["content"][0]["text"].as_str().unwrap_or(error))
        }
        "error" => text(&item["message"]).to_owned(),
        other_type => describe_call(other_type, item),
    }
}

fn mcp_tool_name(item: &Value) -> String {
    format!("mcp__{}__{}", text(&item["server"]), text(&item["tool"]))
}

/// Reads a tool's error from standard error. Returns its message, if that may be a refusal from our hook.
fn read_tool_error(error: &str, transcript: &mut Transcript) -> Option<String> {
    if error.starts_with("exec_command failed") {
        // A command's refusal is quoted twice: `CreateProcess { message: "Rejected(\"...\")" }`.
        let rejection = first_quoted_string(error)?;
        return first_quoted_string(&rejection);
    }
    if error.starts_with("patch rejected: ") {
        transcript.record_denial(vec![Permission::Tool("apply_patch".to_owned())]);
        return None;
    }
    Some(error.to_owned())
}

/// The first string in a text that Rust's `Debug` wrote. It is parsed as JSON, whose escapes are mostly the same.
fn first_quoted_string(text: &str) -> Option<String> {
    let from_quote = &text[text.find('"')?..];
    let mut strings = serde_json::Deserializer::from_str(from_quote).into_iter();
    strings.next()?.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_names_every_file_that_it_touches_and_none_that_it_quotes() {
        let patch =
            "*** Begin Patch\r\n*** Update File: a b.rs\r\n*** Move to: c.rs\n+*** Add File: no\n*** Delete File: /d\n";
        assert_eq!(files_in_patch(patch), ["a b.rs", "c.rs", "/d"].map(PathBuf::from));
    }

    #[test]
    fn a_custom_provider_s_variables_are_found_and_an_mcp_server_s_are_not() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let config = "model_providers.own = { env_key = 'OWN_KEY', env_http_headers.X-Team = 'OWN_TEAM' }\n\
                      mcp_servers.github.bearer_token_env_var = 'GITHUB_TOKEN'";
        std::fs::write(&file, config).unwrap();
        assert_eq!(provider_variables(file.path()).unwrap(), ["OWN_KEY", "OWN_TEAM"]);
    }
}
