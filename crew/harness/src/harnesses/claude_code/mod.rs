//! The definition of Claude Code, Anthropic's coding agent.

mod subagent;
mod usage;

use std::collections::BTreeSet;

use anyhow::Result;
use crewbus_exec::{Access, Sharing};
use crewbus_protocol::Timestamp;
use serde_json::{Map, Value, json};

use crate::{
    definition::{HarnessDefinition, HarnessInfo, ProjectFiles, ProjectOptions},
    hook_format::{HookFormat, ToolInput, Trigger, claude_style_block_output, claude_style_permission_output},
    json::{items, text},
    launch::{Invocation, LaunchOptions},
    permissions::{Permissions, parse_refusal},
    settings_folder::SettingsFolder,
    transcript::{OutputParser, ToolStatus, Transcript, describe_call, describe_result},
    usage_record::{SessionParser, UsageRecord},
};

const INFO: HarnessInfo = HarnessInfo {
    id: "claude-code",
    aliases: &["claude"],
    program: "claude",
    display_name: "Claude Code",
    npm_package: "@anthropic-ai/claude-code",
    session_variable: "CLAUDE_CODE_SESSION_ID",
    has_one_session_at_a_time: true,
    home_folder: ".claude",
    sessions_folder: "projects",
    project_settings_paths: &[".claude", ".mcp.json"],
    allows_json_comments: false,
    step_after_init: None,
};

const HOOKS: HookFormat = HookFormat {
    events: &[
        ("SessionStart", Trigger::SessionStart),
        ("PreToolUse", Trigger::BeforeTool),
        ("UserPromptSubmit", Trigger::Prompt),
        ("PostToolUse", Trigger::AfterTool),
        ("PostToolUseFailure", Trigger::AfterTool),
        ("Notification", Trigger::AwaitingUser),
        ("Stop", Trigger::TurnEnd),
        ("StopFailure", Trigger::TurnFailure),
        ("SessionEnd", Trigger::SessionEnd),
    ],
    optional_events: &[("PostCompact", Trigger::Compaction), ("PermissionRequest", Trigger::AwaitingUser)],
    edit_tools: &["Edit", "MultiEdit", "Write", "NotebookEdit"],
    shell_tool: "Bash",
    edited_files: ToolInput::named_files,
    timeout_units_per_second: 1,
    takes_context_before_tool: true,
    empty_output: None,
    block_output: claude_style_block_output,
    permission_output: claude_style_permission_output,
};

/// The variables that it gets in the sandbox. It does not get all of `CLAUDE_CODE_*`, because some of those would tie
/// it to the session that the worker was started from.
const SANDBOX_VARIABLES: &[&str] = &[
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_BETAS",
    "ANTHROPIC_CUSTOM_HEADERS",
    "ANTHROPIC_*MODEL*",
    "ANTHROPIC_AWS_*",
    "ANTHROPIC_BEDROCK_*",
    "ANTHROPIC_FOUNDRY_*",
    "ANTHROPIC_VERTEX_*",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_REGION",
    "CLOUD_ML_REGION",
    "VERTEX_REGION_*",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CODE_USE_*",
    "CLAUDE_CODE_SKIP_*",
    "CLAUDE_CODE_ENABLE_*",
    "CLAUDE_CODE_DISABLE_*",
    "CLAUDE_CODE_MAX_*",
    "CLAUDE_CODE_EFFORT_LEVEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
    "API_TIMEOUT_MS",
    "BASH_*_TIMEOUT_MS",
    "BASH_MAX_OUTPUT_LENGTH",
    "MAX_MCP_OUTPUT_TOKENS",
    "MAX_THINKING_TOKENS",
    "MCP_*TIMEOUT",
    "DISABLE_AUTOUPDATER",
    "DISABLE_ERROR_REPORTING",
    "DISABLE_PROMPT_CACHING*",
    "DISABLE_TELEMETRY",
    "DO_NOT_TRACK",
    "ENABLE_CLAUDEAI_MCP_SERVERS",
    "ENABLE_TOOL_SEARCH",
];
/// The folders in `~/.claude` that it can read in the sandbox. The file `~/.claude.json` is not shared, because it
/// describes every project of the owner's and Claude Code runs without it.
const SHARED_FOLDERS: &[&str] = &["agents", "commands", "hooks", "output-styles", "plugins", "rules", "skills"];
/// These tools wait for a person or for a later time, or move the work out of the tree.
const DISABLED_TOOLS: &[&str] = &[
    "AskUserQuestion",
    "EnterPlanMode",
    "ExitPlanMode",
    "EnterWorktree",
    "ExitWorktree",
    "Agent(isolation:*)",
    "CronCreate",
    "ScheduleWakeup",
    "RemoteTrigger",
];
/// The permission rule that matches every tool of our MCP server.
const CREWBUS_TOOLS: &str = "mcp__crewbus";

pub struct ClaudeCode;

impl HarnessDefinition for ClaudeCode {
    fn info(&self) -> &'static HarnessInfo {
        &INFO
    }

    fn hook_format(&self) -> &'static HookFormat {
        &HOOKS
    }

    fn project_files(&self, options: &ProjectOptions) -> ProjectFiles {
        let mut settings = json!({ "hooks": options.hooks, "enabledMcpjsonServers": ["crewbus"] });
        if options.grants_permissions {
            let mut allowed = vec!["Edit(./**)".to_owned(), CREWBUS_TOOLS.to_owned()];
            for command in options.allowed_commands {
                allowed.push(format!("Bash({command})"));
                allowed.push(format!("Bash({command} *)"));
            }
            settings["permissions"] = json!({ "allow": allowed });
        }
        ProjectFiles::from([(".mcp.json", mcp_config(options.crewbus_program)), (".claude/settings.json", settings)])
    }

    fn sandbox_access(&self) -> Access {
        let env = SANDBOX_VARIABLES.iter().map(ToString::to_string).collect();
        let mut home_files = Vec::new();
        if let Some(folder) = self.owner_folder() {
            home_files.push(folder.share(".credentials.json", Sharing::Login));
            home_files.push(folder.share("settings.json", Sharing::Copy));
            home_files.extend(folder.share_instructions());
            home_files.extend(SHARED_FOLDERS.iter().map(|name| folder.share(name, Sharing::ReadOnly)));
        }
        Access { env, home_files, ..Access::default() }
    }

    fn prepare_launch(&self, options: &LaunchOptions) -> Result<Invocation> {
        let settings = run_settings(options)?;
        let mcp_file = options.write_file("mcp.json", &mcp_config(options.crewbus_program_text()?).to_string())?;
        let settings_file = options.write_file("settings.json", &settings.to_string())?;

        let mut invocation = Invocation::default();
        if options.is_sandboxed {
            // Without this, it refuses to skip permissions when it runs as root.
            invocation.set_env("IS_SANDBOX", "1");
        }
        // This option takes several values, so it must not come last, where the user's arguments follow.
        invocation.option("--mcp-config", mcp_file);
        invocation.option("--settings", settings_file);
        invocation.arg("-p");
        invocation.option("--output-format", "stream-json");
        invocation.arg("--verbose");
        // Only these have a call's output tokens.
        invocation.arg("--include-partial-messages");

        if options.permissions == Permissions::All {
            invocation.arg("--dangerously-skip-permissions");
        } else {
            // The mode `dontAsk` would refuse a call without running our permission hook.
            invocation.option("--permission-mode", "default");
        }
        if let Some(model) = options.model {
            invocation.option("--model", model);
        }
        if let Some(session) = options.resume {
            invocation.option("--resume", session.to_string());
        }
        invocation.session_folder = options.home.join(INFO.home_folder).join(INFO.sessions_folder);
        Ok(invocation)
    }

    fn output_parser(&self) -> Box<dyn OutputParser> {
        Box::<Parser>::default()
    }

    fn owner_folder(&self) -> Option<SettingsFolder> {
        SettingsFolder::find(INFO.home_folder, "CLAUDE_CONFIG_DIR")
    }

    fn session_parser(&self, started_at: Timestamp) -> Box<dyn SessionParser> {
        Box::new(usage::SessionFileParser::new(started_at))
    }

    fn subagent_flags(&self, front_matter: &Map<String, Value>) -> Vec<String> {
        subagent::limit_flags(front_matter)
    }

    fn uses_subscription(&self, owner_folder: &SettingsFolder) -> bool {
        usage::uses_subscription(owner_folder)
    }
}

/// The settings for our MCP server. Without `alwaysLoad`, the model would have to search for its tools.
fn mcp_config(crewbus_program: &str) -> Value {
    json!({ "mcpServers": { "crewbus": { "command": crewbus_program, "args": ["mcp"], "alwaysLoad": true } } })
}

/// The settings that a run without a person adds to the owner's and the project's.
fn run_settings(options: &LaunchOptions) -> Result<Value> {
    let mut settings = json!({
        "hooks": options.hooks(INFO.id, &HOOKS)?,
        "disableAllHooks": false,
        "permissions": { "allow": [CREWBUS_TOOLS], "deny": DISABLED_TOOLS },
    });

    // Even with all permissions, it asks about commands such as `rm -rf $DIR/*`. Our hook would allow those, so a run
    // with all permissions gets the hook only in the sandbox.
    if options.is_sandboxed || options.permissions != Permissions::All {
        settings["hooks"]["PermissionRequest"] = options.permission_hooks(INFO.id, &HOOKS)?;
    }
    if options.is_sandboxed {
        settings["sandbox"] = json!({ "enabled": false });
    }
    Ok(settings)
}

/// Reads the output of `--output-format stream-json`.
#[derive(Default)]
struct Parser {
    /// The ids of the calls that a hook, or one of the owner's rules, has refused. The final result lists them among
    /// its denials, but they have been dealt with.
    explained_denials: BTreeSet<String>,
}

impl OutputParser for Parser {
    fn read_event(&mut self, event: &Value, transcript: &mut Transcript) -> Option<String> {
        match (text(&event["type"]), text(&event["subtype"])) {
            // This can also follow a result, because another turn begins when a background task ends.
            ("system", "init") => {
                transcript.is_finished = false;
                transcript.has_all_permissions = event["permissionMode"] == "bypassPermissions";
                None
            }
            ("system", "api_retry") => {
                let error = with_http_status(text(&event["error"]), &event["error_status"]);
                let log_text = format!("retrying after an error: {error}");
                transcript.error = Some(error);
                Some(log_text)
            }
            ("assistant", _) => Some(self.read_model_message(event, transcript)),
            ("stream_event", _) => {
                transcript.usage_records.extend(usage::call_in_stream_event(event).map(UsageRecord::Call));
                None
            }
            ("user", _) => Some(self.read_tool_results(event, transcript)),
            ("rate_limit_event", _) => {
                transcript.rate_limit_resets_at = rate_limit_end(&event["rate_limit_info"]);
                None
            }
            ("result", _) => {
                self.read_result(event, transcript);
                // The text of a result has already been logged, as the model's last message.
                if event["result"].is_null() { transcript.error.clone() } else { None }
            }
            _ => None,
        }
    }
}

impl Parser {
    fn read_model_message(&self, event: &Value, transcript: &mut Transcript) -> String {
        let message = &event["message"];
        transcript.usage_records.push(UsageRecord::Call(usage::call(message, None)));

        // A failed request is reported as a message too, so only one without an error shows a recovery.
        if event["error"].is_null() {
            transcript.error = None;
            transcript.rate_limit_resets_at = None;
        }

        let log_lines: Vec<_> = items(&message["content"]).filter_map(describe_message_part).collect();
        log_lines.join("\n")
    }

    fn read_tool_results(&mut self, event: &Value, transcript: &mut Transcript) -> String {
        let mut log_lines = Vec::new();
        for part in items(&event["message"]["content"]).filter(|part| part["type"] == "tool_result") {
            let call_id = text(&part["tool_use_id"]);
            let output = part["content"].as_str().unwrap_or_else(|| text(&part["content"][0]["text"]));
            let status = if part["is_error"] == true { ToolStatus::Failed } else { ToolStatus::Succeeded };

            // A command that ran and failed is reported with its exit code first.
            let was_refused = status == ToolStatus::Failed && !output.starts_with("Exit code");
            let is_explained = was_refused_by_hook_or_rule(event, call_id) || output.contains("crewbus: ");
            if was_refused && is_explained {
                self.explained_denials.insert(call_id.to_owned());
                transcript.record_denial(parse_refusal(output).unwrap_or_default());
            }
            let is_denied = was_refused && (is_explained || was_rejected(event, call_id));
            log_lines.push(describe_result(if is_denied { ToolStatus::Denied } else { status }, output));
        }
        log_lines.join("\n")
    }

    fn read_result(&self, event: &Value, transcript: &mut Transcript) {
        transcript.is_finished = true;
        transcript.usage_records.push(UsageRecord::SessionTotals(usage::totals(event)));

        let result_and_errors = std::iter::once(&event["result"]).chain(items(&event["errors"]));
        let texts: Vec<_> = result_and_errors.filter_map(Value::as_str).collect();
        transcript.result = texts.join("\n");

        let subtype = text(&event["subtype"]);
        transcript.error = if event["is_error"] == true || subtype.starts_with("error") {
            let error = if transcript.result.is_empty() { subtype } else { &transcript.result };
            Some(with_http_status(error, &event["api_error_status"]))
        } else {
            None
        };

        for denial in items(&event["permission_denials"]) {
            if !self.explained_denials.contains(text(&denial["tool_use_id"])) {
                let input = ToolInput::from_json(&denial["tool_input"]);
                transcript.record_denial(HOOKS.permissions_for(text(&denial["tool_name"]), &input));
            }
        }
    }
}

fn with_http_status(error: &str, status: &Value) -> String {
    match status.as_u64() {
        Some(status) => format!("{error} (HTTP {status})"),
        None => error.to_owned(),
    }
}

/// When a rate limit ends, if it is rejecting requests now.
fn rate_limit_end(limit: &Value) -> Option<Timestamp> {
    if limit["status"] != "rejected" {
        return None;
    }
    Timestamp::from_timestamp(limit["resetsAt"].as_i64()?, 0)
}

fn describe_message_part(part: &Value) -> Option<String> {
    match text(&part["type"]) {
        "tool_use" => Some(describe_call(text(&part["name"]), &part["input"])),
        "thinking" => Some("(thinking)".to_owned()),
        _ => part["text"].as_str().map(str::to_owned),
    }
}

fn was_refused_by_hook_or_rule(event: &Value, call_id: &str) -> bool {
    matches!(text(&result_metadata(event, call_id)["refused_by"]), "hook" | "rule")
}

fn was_rejected(event: &Value, call_id: &str) -> bool {
    result_metadata(event, call_id)["permission_decision"]["decision"] == "reject"
}

fn result_metadata<'a>(event: &'a Value, call_id: &str) -> &'a Value {
    items(&event["tool_result_meta"]).find(|metadata| metadata["id"] == call_id).unwrap_or(&Value::Null)
}
