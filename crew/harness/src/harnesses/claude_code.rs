//! Claude Code.

use std::collections::BTreeSet;

use anyhow::Result;
use crewbus_exec::{Access, Sharing};
use crewbus_protocol::Timestamp;
use serde_json::{Value, json};

use crate::{
    Harness, Invocation, LaunchOptions, Permissions, Profile, Transcript, Usage,
    harness::{Definition, Facts},
    hook::{self, HookFormat, ToolInput, Trigger},
    json::{items, text, values},
    launch::SettingsFolder,
    permissions::refused_in,
    profile::ProjectFiles,
    transcript::{Parser, describe_call, describe_result},
};

const FACTS: Facts = Facts {
    id: "claude-code",
    aliases: &["claude"],
    program: "claude",
    title: "Claude Code",
    package: "@anthropic-ai/claude-code",
    session_variable: "CLAUDE_CODE_SESSION_ID",
    has_one_session_at_a_time: true,
    settings_paths: &[".claude", ".mcp.json"],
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
    edited_files: ToolInput::named_file,
    timeout_units_per_second: 1,
    objection: hook::deny_or_block,
    permission: hook::permission_decision,
};

/// Not all of `CLAUDE_CODE_*`, which would tie it to the session that the worker was started from.
const VARIABLES: &[&str] = &[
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
/// `~/.claude.json` is not shared: it runs without that file, which describes every project of the owner's.
const SHARED_FOLDERS: &[&str] = &["agents", "commands", "hooks", "output-styles", "plugins", "rules", "skills"];
/// They wait for a person or for a later time, or move the work out of the tree.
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
const OUR_TOOLS: &str = "mcp__crewbus";

pub struct ClaudeCode;

/// Without `alwaysLoad` the model has to search for the tools.
fn mcp_config(program: &str) -> Value {
    json!({ "mcpServers": { "crewbus": { "command": program, "args": ["mcp"], "alwaysLoad": true } } })
}

impl Definition for ClaudeCode {
    fn facts(&self) -> &'static Facts {
        &FACTS
    }

    fn hook_format(&self) -> &'static HookFormat {
        &HOOKS
    }

    fn project_files(&self, profile: &Profile, with_permissions: bool) -> ProjectFiles {
        let mut settings = json!({ "hooks": profile.hooks(), "enabledMcpjsonServers": ["crewbus"] });
        if with_permissions {
            let mut allowed = vec!["Edit(./**)".to_owned(), OUR_TOOLS.to_owned()];
            for command in &profile.commands {
                allowed.extend([format!("Bash({command})"), format!("Bash({command} *)")]);
            }
            settings["permissions"] = json!({ "allow": allowed });
        }
        [(".mcp.json", mcp_config(&profile.program)), (".claude/settings.json", settings)].into()
    }

    fn access(&self) -> Access {
        let mut access = Access { env: VARIABLES.iter().map(ToString::to_string).collect(), ..Access::default() };
        if let Some(folder) = SettingsFolder::find(".claude", "CLAUDE_CONFIG_DIR") {
            access.home.push(folder.share(".credentials.json", Sharing::Login));
            access.home.push(folder.share("settings.json", Sharing::Copy));
            access.home.extend(folder.instructions());
            access.home.extend(SHARED_FOLDERS.iter().map(|name| folder.share(name, Sharing::ReadOnly)));
        }
        access
    }

    fn launch(&self, options: &LaunchOptions) -> Result<Invocation> {
        let has_all_permissions = options.permissions == Permissions::All;
        let mut settings = json!({
            "hooks": options.hooks(Harness::ClaudeCode)?,
            "disableAllHooks": false,
            "permissions": { "allow": [OUR_TOOLS], "deny": DISABLED_TOOLS },
        });
        // With all permissions it still asks about commands such as `rm -rf $DIR/*`. Outside the sandbox that stays so.
        if options.is_sandboxed || !has_all_permissions {
            settings["hooks"]["PermissionRequest"] = options.permission_hooks(Harness::ClaudeCode)?;
        }
        let mut invocation = Invocation::default();
        if options.is_sandboxed {
            settings["sandbox"] = json!({ "enabled": false });
            // Otherwise it refuses to skip permissions as root.
            invocation.set("IS_SANDBOX", "1");
        }
        // This takes several values, so it must not come last, where the user's arguments follow.
        invocation.option("--mcp-config", options.write("mcp.json", &mcp_config(options.program()?).to_string())?);
        invocation.option("--settings", options.write("settings.json", &settings.to_string())?);
        invocation.flag("-p");
        invocation.option("--output-format", "stream-json");
        invocation.flag("--verbose");
        if has_all_permissions {
            invocation.flag("--dangerously-skip-permissions");
        } else {
            // `dontAsk` would refuse without running the hook.
            invocation.option("--permission-mode", "default");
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

/// Reads `--output-format stream-json`.
#[derive(Default)]
struct Output {
    /// The ids of calls that a hook or a rule of the owner's refused. The result lists them among its denials.
    explained_denials: BTreeSet<String>,
    /// The ids of the model's answers so far. Each part of an answer is an event that repeats its usage.
    counted_answers: BTreeSet<String>,
}

impl Parser for Output {
    fn event(&mut self, event: &Value, transcript: &mut Transcript) -> Option<String> {
        match (text(&event["type"]), text(&event["subtype"])) {
            // When a background task ends, another turn follows the result.
            ("system", "init") => {
                transcript.is_finished = false;
                transcript.has_all_permissions = event["permissionMode"] == "bypassPermissions";
                None
            }
            ("system", "api_retry") => {
                let error = format!("{}{}", text(&event["error"]), status_suffix(&event["error_status"]));
                let shown = format!("retrying after an error: {error}");
                transcript.error = Some(error);
                Some(shown)
            }
            ("assistant", _) => {
                self.count_answer(&event["message"], transcript);
                Some(read_answer(event, transcript))
            }
            ("user", _) => Some(self.read_tool_results(event, transcript)),
            ("rate_limit_event", _) => {
                let limit = &event["rate_limit_info"];
                let resets_at = limit["resetsAt"].as_i64().filter(|_| limit["status"] == "rejected");
                transcript.resets_at = resets_at.and_then(|seconds| Timestamp::from_timestamp(seconds, 0));
                None
            }
            ("result", _) => {
                self.read_result(event, transcript);
                transcript.error.clone().filter(|_| event["result"].is_null())
            }
            _ => None,
        }
    }
}

fn status_suffix(status: &Value) -> String {
    status.as_u64().map(|status| format!(" (HTTP {status})")).unwrap_or_default()
}

fn read_answer(event: &Value, transcript: &mut Transcript) -> String {
    // It reports a failed request as an answer too.
    if event["error"].is_null() {
        transcript.error = None;
        transcript.resets_at = None;
    }
    let describe = |part: &Value| match text(&part["type"]) {
        "tool_use" => Some(describe_call(text(&part["name"]), &part["input"])),
        "thinking" => Some("(thinking)".to_owned()),
        _ => part["text"].as_str().map(str::to_owned),
    };
    items(&event["message"]["content"]).filter_map(describe).collect::<Vec<_>>().join("\n")
}

impl Output {
    /// For a run that is ended before its result, which has the full figures.
    fn count_answer(&mut self, message: &Value, transcript: &mut Transcript) {
        if self.counted_answers.insert(text(&message["id"]).to_owned()) {
            let inputs = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
            transcript.usage.add(Usage::of(&message["usage"], &inputs, "output_tokens"));
        }
    }

    fn read_tool_results(&mut self, event: &Value, transcript: &mut Transcript) -> String {
        let mut shown = Vec::new();
        for part in items(&event["message"]["content"]).filter(|part| part["type"] == "tool_result") {
            let id = text(&part["tool_use_id"]);
            let output = part["content"].as_str().unwrap_or_else(|| text(&part["content"][0]["text"]));
            let has_failed = part["is_error"] == true;
            let meta = items(&event["tool_result_meta"]).find(|meta| meta["id"] == id).unwrap_or(&Value::Null);
            let is_explained = matches!(text(&meta["refused_by"]), "hook" | "rule") || output.contains("crewbus: ");
            // A command that ran and failed is reported with its exit code first.
            let has_run = output.starts_with("Exit code");
            if has_failed && !has_run && is_explained {
                self.explained_denials.insert(id.to_owned());
                transcript.deny(refused_in(output).unwrap_or_default());
            }
            shown.push(describe_result(has_failed, output));
        }
        shown.join("\n")
    }

    fn read_result(&self, event: &Value, transcript: &mut Transcript) {
        transcript.is_finished = true;
        // The figures are running totals, and those by model include subagents.
        transcript.usage = Usage { cost_usd: event["total_cost_usd"].as_f64(), ..Usage::default() };
        for model in values(&event["modelUsage"]) {
            let inputs = ["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"];
            transcript.usage.add(Usage::of(model, &inputs, "outputTokens"));
        }
        let parts = std::iter::once(&event["result"]).chain(items(&event["errors"])).filter_map(Value::as_str);
        transcript.result = parts.collect::<Vec<_>>().join("\n");
        let subtype = text(&event["subtype"]);
        transcript.error = (event["is_error"] == true || subtype.starts_with("error")).then(|| {
            let error = if transcript.result.is_empty() { subtype } else { &transcript.result };
            format!("{error}{}", status_suffix(&event["api_error_status"]))
        });
        for denial in items(&event["permission_denials"]) {
            if !self.explained_denials.contains(text(&denial["tool_use_id"])) {
                transcript
                    .deny(HOOKS.permissions_for(text(&denial["tool_name"]), &ToolInput::of(&denial["tool_input"])));
            }
        }
    }
}
