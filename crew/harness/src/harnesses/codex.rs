//! Codex.

use std::path::{Path, PathBuf};

use anyhow::Result;
use crewbus_exec::{Access, Sharing};
use crewbus_local::{
    home::variable,
    input::{read_text, read_toml},
};
use crewbus_protocol::{limits::MIB, sha256};
use serde_json::{Map, Value, json};

use crate::{
    Harness, Invocation, LaunchOptions, Permission, Permissions, Profile, Transcript, Usage,
    harness::{Definition, Facts},
    hook::{self, HookFormat, Trigger},
    json::{items, text, to_toml, values},
    launch::{SettingsFolder, common_skills, utf8},
    permissions::refused_in,
    profile::ProjectFiles,
    transcript::{Parser, describe_call, describe_result},
};

const FACTS: Facts = Facts {
    id: "codex",
    aliases: &[],
    program: "codex",
    title: "Codex",
    package: "@openai/codex",
    session_variable: "CODEX_THREAD_ID",
    // An editor's Codex serves all its conversations from one process.
    has_one_session_at_a_time: false,
    settings_paths: &[".codex"],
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
    edited_files: |input| patched(&input.script().unwrap_or_default()),
    timeout_units_per_second: 1,
    objection: hook::deny_or_block,
    permission: hook::permission_decision,
};

const VARIABLES: &[&str] = &[
    "CODEX_API_KEY",
    "CODEX_ACCESS_TOKEN",
    "CODEX_CA_CERTIFICATE",
    "CODEX_OSS_*",
    "OPENAI_API_KEY",
    "OPENAI_BASE_URL",
    "OPENAI_ORGANIZATION",
    "OPENAI_PROJECT",
];
/// What its built-in provider for Bedrock reads.
const BEDROCK_VARIABLES: [&str; 2] = ["AWS_BEARER_TOKEN_BEDROCK", "AWS_REGION"];
/// It gives an MCP server only the variables that its settings name.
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
const SHARED_READ_ONLY: &[&str] = &["agents", "hooks", "hooks.json", "prompts", "rules"];
/// Package managers' caches, from the home.
const CACHES: &[&str] = &[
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
/// The lines of a warning that requests for approval will be refused. Our hook answers them first.
const APPROVAL_WARNING: &[&str] = &[
    "WARNING: This thread is configured to ask a human",
    "- To review requests yourself",
    "- To change the thread's saved reviewer",
    "- To disable approval prompts",
];

/// The files that one of Codex's patches touches.
pub fn patched(patch: &str) -> Vec<PathBuf> {
    let path = |line: &str| Some(PATCH_HEADINGS.iter().find_map(|heading| line.strip_prefix(heading))?.trim().into());
    patch.lines().filter_map(path).collect()
}

pub struct Codex;

/// Without `omit_tools_from` the model has to search for the tools.
fn mcp_server(program: &str, is_trusted: bool) -> Value {
    let mut server =
        json!({ "command": program, "args": ["mcp"], "env_vars": MCP_VARIABLES, "omit_tools_from": ["deferred"] });
    if is_trusted {
        server["default_tools_approval_mode"] = json!("approve");
    }
    server
}

/// The variables from which the model providers in a settings file take their keys and headers.
fn provider_variables(file: &Path) -> Result<Vec<String>> {
    let config: Value = read_toml(&read_text(file, MIB)?, &file.display().to_string())?;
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

/// `PreToolUse` as `pre_tool_use`.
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

/// It runs only the hooks whose hashes it trusts. This trusts ours alone.
fn hook_trust(hooks: &Map<String, Value>) -> Value {
    let mut state = Map::new();
    for (event, groups) in hooks {
        let name = snake_case(event);
        let mut group = groups[0].clone();
        group["event_name"] = json!(name);
        group["hooks"][0]["async"] = json!(false);
        group.sort_all_objects();
        let trust = json!({ "trusted_hash": format!("sha256:{}", sha256(group.to_string())) });
        state.insert(format!("/<session-flags>/config.toml:{name}:0:0"), trust);
    }
    state.into()
}

/// Overrides one setting of `config.toml`.
fn configure(invocation: &mut Invocation, key: &str, value: impl Into<Value>) {
    invocation.option("-c", format!("{key}={}", to_toml(&value.into())));
}

/// Codex's own sandbox, opened for git, package managers and servers on loopback.
fn use_own_sandbox(invocation: &mut Invocation, options: &LaunchOptions) {
    invocation.option("--sandbox", "workspace-write");
    // It has no setting for loopback alone.
    configure(invocation, "sandbox_workspace_write.network_access", true);
    let usual = CACHES.iter().map(|cache| options.home.join(cache));
    let moved = CACHE_VARIABLES.iter().filter_map(|name| variable(name)).map(PathBuf::from);
    for folder in usual.chain(moved).chain([options.tree.join(".git")]) {
        if folder.is_absolute() && folder.is_dir() {
            invocation.option("--add-dir", folder);
        }
    }
}

impl Definition for Codex {
    fn facts(&self) -> &'static Facts {
        &FACTS
    }

    fn hook_format(&self) -> &'static HookFormat {
        &HOOKS
    }

    /// In a trusted project it edits and runs commands in its sandbox by default.
    fn project_files(&self, profile: &Profile, with_permissions: bool) -> ProjectFiles {
        let config = json!({ "mcp_servers": { "crewbus": mcp_server(&profile.program, with_permissions) } });
        [(".codex/config.toml", config), (".codex/hooks.json", json!({ "hooks": profile.hooks() }))].into()
    }

    fn access(&self) -> Access {
        let mut access = Access { env: VARIABLES.iter().map(ToString::to_string).collect(), ..Access::default() };
        access.home.extend(common_skills());
        let Some(folder) = SettingsFolder::find(".codex", "CODEX_HOME") else { return access };
        access.home.push(folder.share("auth.json", Sharing::Login));
        access.home.extend(folder.instructions());
        access.home.extend(SHARED_READ_ONLY.iter().map(|name| folder.share(name, Sharing::ReadOnly)));
        // One by one, since it unpacks its built-in skills into `skills/.system` when it starts.
        for skill in folder.names("skills").into_iter().filter(|name| !name.starts_with('.')) {
            access.home.push(folder.share(Path::new("skills").join(skill), Sharing::ReadOnly));
        }
        // A profile is `NAME.config.toml`.
        for name in folder.names("").into_iter().filter(|name| name.ends_with("config.toml")) {
            let file = folder.share(name, Sharing::Copy);
            match provider_variables(&file.source) {
                Ok(variables) => access.env.extend(variables),
                Err(error) => tracing::warn!("cannot tell which keys Codex needs: {error:#}"),
            }
            access.home.push(file);
        }
        access
    }

    fn launch(&self, options: &LaunchOptions) -> Result<Invocation> {
        let mut invocation = Invocation::default();
        invocation.flag("exec");
        invocation.flag("--json");
        if options.is_sandboxed || options.permissions == Permissions::All {
            invocation.option("--sandbox", "danger-full-access");
        } else {
            use_own_sandbox(&mut invocation, options);
        }
        // With `never` it refuses `rm -rf` outright, even without its sandbox. This way it asks our hook.
        configure(&mut invocation, "approval_policy", "on-request");
        configure(&mut invocation, "approvals_reviewer", "user");
        if options.is_sandboxed {
            // `/etc/profile` resets PATH, and the slot's home has no profile that would restore it.
            configure(&mut invocation, "allow_login_shell", false);
            configure(&mut invocation, "cli_auth_credentials_store", "file");
        }
        configure(&mut invocation, "projects", json!({ utf8(options.tree)?: { "trust_level": "trusted" } }));
        configure(&mut invocation, "features.hooks", true);
        configure(&mut invocation, "features.worktrees", false);
        // Otherwise it never gives up on a vendor that cannot be reached.
        configure(&mut invocation, "features.unbounded_connection_retries", false);

        let mut server = mcp_server(options.program()?, true);
        server["required"] = json!(true);
        configure(&mut invocation, "mcp_servers.crewbus", server);
        let mut hooks = options.hooks(Harness::Codex)?;
        hooks.insert("PermissionRequest".to_owned(), options.permission_hooks(Harness::Codex)?);
        configure(&mut invocation, "hooks.state", hook_trust(&hooks));
        for (event, groups) in hooks {
            configure(&mut invocation, &format!("hooks.{event}"), groups);
        }
        if let Some(model) = options.model {
            invocation.option("--model", model);
        }
        Ok(invocation)
    }

    fn parser(&self) -> Box<dyn Parser> {
        Box::<Output>::default()
    }
}

/// Reads `exec --json`. A refused command or patch is explained only on standard error.
#[derive(Default)]
struct Output {
    /// A refusal whose further lines are still to come.
    open_refusal: Option<String>,
}

/// The first string in Rust's debug form within `text`, whose escapes are for the most part JSON's.
fn debug_string(text: &str) -> Option<String> {
    let quoted = &text[text.find('"')?..];
    serde_json::Deserializer::from_str(quoted).into_iter().next()?.ok()
}

fn mcp_tool(item: &Value) -> String {
    format!("mcp__{}__{}", text(&item["server"]), text(&item["tool"]))
}

fn read_item(item: &Value, transcript: &mut Transcript) -> Option<String> {
    let has_failed = item["status"] != "completed";
    match text(&item["type"]) {
        "agent_message" => {
            text(&item["text"]).clone_into(&mut transcript.result);
            Some(transcript.result.clone())
        }
        "reasoning" => Some("(thinking)".to_owned()),
        "command_execution" => Some(describe_result(has_failed, text(&item["aggregated_output"]))),
        "file_change" => {
            let paths: Vec<_> = items(&item["changes"]).map(|change| text(&change["path"])).collect();
            let call = describe_call(&format!("apply_patch {}", paths.join(" ")), &Value::Null);
            Some(format!("{call}\n{}", describe_result(has_failed, "")))
        }
        "mcp_tool_call" => {
            let error = text(&item["error"]["message"]);
            if error.contains("approval") || refused_in(error).is_some() {
                transcript.deny(vec![Permission::Tool(mcp_tool(item))]);
            }
            Some(describe_result(has_failed, error))
        }
        "error" => Some(text(&item["message"]).to_owned()),
        kind => Some(describe_call(kind, item)),
    }
}

impl Parser for Output {
    fn event(&mut self, event: &Value, transcript: &mut Transcript) -> Option<String> {
        let item = &event["item"];
        if item.is_object() && item["type"] != "error" {
            // A retry has got through.
            transcript.error = None;
        }
        match text(&event["type"]) {
            "item.started" if item["type"] == "command_execution" => Some(describe_call("shell", item)),
            "item.started" if item["type"] == "mcp_tool_call" => {
                Some(describe_call(&mcp_tool(item), &item["arguments"]))
            }
            "item.completed" => read_item(item, transcript),
            "error" => {
                transcript.error = Some(text(&event["message"]).to_owned());
                transcript.error.clone()
            }
            "turn.completed" => {
                transcript.is_finished = true;
                transcript.error = None;
                transcript.usage = Usage::of(&event["usage"], &["input_tokens"], "output_tokens");
                None
            }
            "turn.failed" => {
                transcript.is_finished = true;
                let error = text(&event["error"]["message"]).to_owned();
                let previous = transcript.error.replace(error.clone());
                (previous.as_ref() != Some(&error)).then_some(error)
            }
            _ => None,
        }
    }

    fn remark(&mut self, line: &str, transcript: &mut Transcript) -> Option<String> {
        if APPROVAL_WARNING.iter().any(|start| line.starts_with(start)) {
            return None;
        }
        let open_refusal = self.open_refusal.take();
        let message = match line.split_once("codex_core::tools::router: error=") {
            // A command's refusal is in quotes twice: `CreateProcess { message: "Rejected(\"...\")" }`.
            Some((_, error)) if error.starts_with("exec_command failed") => {
                debug_string(error).and_then(|rejection| debug_string(&rejection))
            }
            Some((_, error)) if error.starts_with("patch rejected: ") => {
                transcript.deny(vec![Permission::Tool("apply_patch".to_owned())]);
                None
            }
            Some((_, error)) => Some(error.to_owned()),
            None if line.parse::<Permission>().is_ok() => open_refusal.map(|start| format!("{start}\n{line}")),
            None => None,
        };
        if let Some(permissions) = message.as_deref().and_then(refused_in) {
            transcript.deny(permissions);
            self.open_refusal = message;
        }
        Some(line.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_names_every_file_that_it_touches_and_none_that_it_quotes() {
        let patch =
            "*** Begin Patch\r\n*** Update File: a b.rs\r\n*** Move to: c.rs\n+*** Add File: no\n*** Delete File: /d\n";
        assert_eq!(patched(patch), ["a b.rs", "c.rs", "/d"].map(PathBuf::from));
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
