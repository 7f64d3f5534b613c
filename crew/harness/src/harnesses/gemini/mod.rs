//! The definition of Gemini CLI, Google's coding agent.

mod usage;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use crewbus_exec::{Access, HomeFile, Sharing};
use crewbus_local::{environment::variable, input::read_text};
use crewbus_protocol::{Timestamp, limits::MIB};
use serde_json::{Value, json};

use crate::{
    definition::{HarnessDefinition, HarnessInfo, ProjectFiles, ProjectOptions},
    hook_format::{HookFormat, ToolInput, Trigger},
    json::{items, text, to_toml},
    launch::{Invocation, LaunchOptions},
    permissions::{Permission, Permissions, parse_refusal},
    settings_folder::{SettingsFolder, share_common_skills},
    transcript::{OutputParser, ToolStatus, Transcript, describe_call, describe_result},
    usage_record::{SessionParser, UsageRecord, count},
};

const INFO: HarnessInfo = HarnessInfo {
    id: "gemini",
    aliases: &["gemini-cli"],
    program: "gemini",
    display_name: "Gemini CLI",
    npm_package: "@google/gemini-cli",
    session_variable: "GEMINI_SESSION_ID",
    has_one_session_at_a_time: true,
    home_folder: FOLDER,
    sessions_folder: "tmp",
    project_settings_paths: &[FOLDER],
    allows_json_comments: true,
    step_after_init: None,
};

const HOOKS: HookFormat = HookFormat {
    events: &[
        ("SessionStart", Trigger::SessionStart),
        ("BeforeTool", Trigger::BeforeTool),
        ("BeforeAgent", Trigger::Prompt),
        ("AfterTool", Trigger::AfterTool),
        ("PreCompress", Trigger::Compaction),
        ("Notification", Trigger::AwaitingUser),
        ("AfterAgent", Trigger::TurnEnd),
        ("SessionEnd", Trigger::SessionEnd),
    ],
    optional_events: &[],
    edit_tools: &["write_file", "replace"],
    shell_tool: "run_shell_command",
    edited_files: ToolInput::named_files,
    timeout_units_per_second: 1_000,
    takes_context_before_tool: false,
    empty_output: Some("{}"),
    block_output: |_event_name, reason| deny_output(reason),
    permission_output,
};

/// The folder of its settings, both in the home and in a project.
const FOLDER: &str = ".gemini";
const SETTINGS_FILE: &str = "settings.json";
/// The variables that it gets in the sandbox.
const SANDBOX_VARIABLES: &[&str] = &[
    "GEMINI_API_KEY",
    "GEMINI_API_KEY_AUTH_MECHANISM",
    "GEMINI_MODEL",
    "GEMINI_CLI_CUSTOM_HEADERS",
    "GEMINI_CLI_TRUST_WORKSPACE",
    "GEMINI_DEFAULT_AUTH_TYPE",
    "GEMINI_TELEMETRY_ENABLED",
    "GOOGLE_API_KEY",
    "GOOGLE_GENAI_*",
    "GOOGLE_GEMINI_BASE_URL",
    "GOOGLE_VERTEX_BASE_URL",
    "GOOGLE_CLOUD_PROJECT*",
    "GOOGLE_CLOUD_LOCATION",
    "CODE_ASSIST_ENDPOINT",
];
/// The files in `~/.gemini` that are copied into the sandbox. It keeps an API key in `.env`, or in the encrypted
/// `gemini-credentials.json`.
const COPIED_FILES: &[&str] =
    &[SETTINGS_FILE, ".env", "gemini-credentials.json", "google_accounts.json", "installation_id"];
/// The folders in `~/.gemini` that it can read in the sandbox.
const SHARED_FOLDERS: &[&str] = &["agents", "commands", "extensions", "hooks", "policies", "skills"];
/// These tools wait for a person. Plan mode would also replace the limits of our policy with its own.
const DISABLED_TOOLS: [&str; 3] = ["ask_user", "enter_plan_mode", "exit_plan_mode"];
/// This is added after the prompt, because no setting or approval mode lifts this limit on its edit tools.
const BUILD_FILES_NOTE: &str = "Nobody is here to confirm edits, so write_file and replace refuse build files such as \
    package.json, pyproject.toml and Makefile. You may change those files: use the shell or the package manager.";
/// When its context is full it stops and reports success. A model may also end in silence with its work done, so a
/// silent end counts as a failure only if the run has used about enough tokens to fill a context.
const FULL_CONTEXT_TOKENS: u64 = 900_000;
/// The model's last message is cut at about this length.
const MAX_RESULT_BYTES: usize = MIB;

pub struct Gemini;

impl HarnessDefinition for Gemini {
    fn info(&self) -> &'static HarnessInfo {
        &INFO
    }

    fn hook_format(&self) -> &'static HookFormat {
        &HOOKS
    }

    fn project_files(&self, options: &ProjectOptions) -> ProjectFiles {
        let server = if options.grants_permissions {
            trusted_mcp_server(options.crewbus_program)
        } else {
            mcp_server(options.crewbus_program)
        };
        let mut settings = json!({ "hooks": options.hooks, "mcpServers": { "crewbus": server } });
        if options.grants_permissions {
            // `allowed_commands` is not used. An entry for one command denies all others, even if a person would allow
            // them.
            settings["tools"] = json!({ "allowed": HOOKS.edit_tools });
        }
        ProjectFiles::from([(".gemini/settings.json", settings)])
    }

    fn sandbox_access(&self) -> Access {
        let env = SANDBOX_VARIABLES.iter().map(ToString::to_string).collect();
        let mut home_files = Vec::new();
        home_files.extend(share_common_skills());
        if let Some(folder) = find_owner_folder() {
            home_files.push(folder.share("oauth_creds.json", Sharing::Login));
            home_files.extend(folder.share_instructions());
            home_files.extend(COPIED_FILES.iter().map(|name| folder.share(name, Sharing::Copy)));
            home_files.extend(SHARED_FOLDERS.iter().map(|name| folder.share(name, Sharing::ReadOnly)));
        }
        Access { env, home_files, ..Access::default() }
    }

    fn prepare_launch(&self, options: &LaunchOptions) -> Result<Invocation> {
        // It has no flag for settings, and takes system settings only from root. So the run's folder becomes its home.
        let owner_folder = find_owner_folder().context("this user has no home")?;
        let owner_settings = read_settings(&owner_folder.source.join(SETTINGS_FILE))?;
        let settings = run_settings(owner_settings.clone(), options)?;
        options.write_file(&format!("{FOLDER}/{SETTINGS_FILE}"), &settings.to_string())?;
        link_owner_files(options, &owner_folder)?;

        let mut invocation = Invocation::default();
        invocation.set_env("GEMINI_CLI_HOME", options.run_directory);
        invocation.set_env("GEMINI_CLI_TRUST_WORKSPACE", "true");
        if options.is_sandboxed {
            invocation.set_env("GEMINI_SANDBOX", "false");
        }
        add_policies(&mut invocation, options, &owner_settings)?;

        // If the file does not parse, Gemini CLI says so itself, and the attempt fails like any other.
        let project_settings = read_settings(&options.tree.join(FOLDER).join(SETTINGS_FILE)).unwrap_or_default();
        if let Some(tools) = allowed_tools_override(&owner_settings, &project_settings) {
            invocation.option("--allowed-tools", tools.join(","));
        }
        set_approval_mode(&mut invocation, options, &project_settings)?;

        if let Some(model) = options.model {
            invocation.option("--model", model);
        }
        if let Some(session) = options.resume {
            invocation.option("--resume", session.to_string());
        }
        invocation.session_folder = options.run_directory.join(FOLDER).join(INFO.sessions_folder);
        invocation.option("--prompt", BUILD_FILES_NOTE);
        invocation.option("--output-format", "stream-json");
        Ok(invocation)
    }

    fn output_parser(&self) -> Box<dyn OutputParser> {
        Box::<Parser>::default()
    }

    fn owner_folder(&self) -> Option<SettingsFolder> {
        find_owner_folder()
    }

    fn session_parser(&self, _started_at: Timestamp) -> Box<dyn SessionParser> {
        Box::<usage::SessionFileParser>::default()
    }

    fn uses_subscription(&self, owner_folder: &SettingsFolder) -> bool {
        usage::uses_subscription(owner_folder)
    }
}

fn deny_output(reason: &str) -> Value {
    json!({ "decision": "deny", "reason": reason })
}

fn permission_output(refusal: Option<&str>) -> Value {
    match refusal {
        Some(reason) => deny_output(reason),
        None => json!({}),
    }
}

/// The settings for our MCP server. Gemini CLI gives a server every variable except those that look like secrets, so
/// the token has to be named.
fn mcp_server(crewbus_program: &str) -> Value {
    json!({ "command": crewbus_program, "args": ["mcp"], "env": { "CREWBUS_TOKEN": "$CREWBUS_TOKEN" } })
}

/// The same, with tools that need no approval.
fn trusted_mcp_server(crewbus_program: &str) -> Value {
    let mut server = mcp_server(crewbus_program);
    server["trust"] = json!(true);
    server
}

/// The owner's `.gemini` folder. If `GEMINI_CLI_HOME` is set, it names the folder above that one.
fn find_owner_folder() -> Option<SettingsFolder> {
    let Some(home) = variable("GEMINI_CLI_HOME") else { return SettingsFolder::in_home(FOLDER) };
    let source = std::path::absolute(home).ok()?.join(FOLDER);
    Some(SettingsFolder { source, default_path: FOLDER })
}

/// Reads a settings file, which may have comments. A missing or empty file counts as an empty object.
fn read_settings(file: &Path) -> Result<Value> {
    if !file.exists() {
        return Ok(json!({}));
    }
    let settings: Option<Value> = jsonc_parser::parse_to_serde_value(&read_text(file, MIB)?, &Default::default())
        .with_context(|| format!("{} is not JSON", file.display()))?;
    let settings = settings.unwrap_or(json!({}));
    ensure!(settings.is_object(), "{} is not a JSON object", file.display());
    Ok(settings)
}

/// Merges objects field by field, and appends arrays. Any other value in `addition` replaces the one in `target`.
fn merge(target: &mut Value, addition: Value) {
    match (target, addition) {
        (Value::Object(fields), Value::Object(added_fields)) => {
            for (key, value) in added_fields {
                merge(fields.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(items), Value::Array(added_items)) => items.extend(added_items),
        (target, addition) => *target = addition,
    }
}

/// Adds what a run without a person needs to the owner's `settings`.
fn run_settings(mut settings: Value, options: &LaunchOptions) -> Result<Value> {
    if let Some(servers) = settings["mcpServers"].as_object_mut() {
        servers.remove("crewbus");
    }
    let our_settings = json!({
        "hooks": options.hooks(INFO.id, &HOOKS)?,
        "hooksConfig": { "enabled": true },
        "mcpServers": { "crewbus": trusted_mcp_server(options.crewbus_program_text()?) },
        "general": { "plan": { "enabled": false } },
    });
    merge(&mut settings, our_settings);

    if options.is_sandboxed {
        merge(&mut settings, json!({ "security": { "toolSandboxing": false } }));
    }
    if options.permissions != Permissions::All {
        // Exit code 2 refuses the call. Any other failure of the hook might let it through.
        let command = format!("{} || exit 2", options.permission_command(INFO.id)?);
        let mut group = HOOKS.permission_group(&command);
        group["matcher"] = format!("^({})$", HOOKS.guarded_tools_pattern()).into();
        merge(&mut settings, json!({ "hooks": { "BeforeTool": [group] } }));
    }
    Ok(settings)
}

/// Fills the run's folder with links to everything that Gemini CLI would have found in its usual home, except for the
/// settings file.
fn link_owner_files(options: &LaunchOptions, owner_folder: &SettingsFolder) -> Result<()> {
    let files = if options.is_sandboxed { Gemini.sandbox_access().home_files } else { all_owner_files(owner_folder) };
    for HomeFile { source, relative_path, .. } in files {
        if !source.exists() || relative_path.ends_with(SETTINGS_FILE) {
            continue;
        }
        let target = if options.is_sandboxed { options.home.join(&relative_path) } else { source };
        let link = options.run_directory.join(relative_path);

        let context = || format!("cannot make the link {}", link.display());
        fs::create_dir_all(link.parent().expect("a link is in a directory")).with_context(context)?;
        symlink(target, &link).with_context(context)?;
    }
    Ok(())
}

fn all_owner_files(owner_folder: &SettingsFolder) -> Vec<HomeFile> {
    let names = owner_folder.entry_names();
    let mut files: Vec<_> = names.iter().map(|name| owner_folder.share(name, Sharing::ReadOnly)).collect();
    files.extend(share_common_skills());
    files
}

fn add_policies(invocation: &mut Invocation, options: &LaunchOptions, owner_settings: &Value) -> Result<()> {
    let policy_file = options.write_file("policy.toml", &policy_toml(&options.permissions))?;
    invocation.option("--policy", policy_file);

    // `--policy` replaces the owner's policies, unless they are named too.
    invocation.option("--policy", options.run_directory.join(FOLDER).join("policies"));
    for path in items(&owner_settings["policyPaths"]).filter_map(Value::as_str) {
        invocation.option("--policy", path);
    }
    Ok(())
}

/// Our rules for Gemini CLI's policy engine. Those that allow have the lowest priority, so that the owner's own rules
/// come first.
fn policy_toml(permissions: &Permissions) -> String {
    let mut rules = vec![json!({ "toolName": DISABLED_TOOLS, "decision": "deny", "priority": 999 })];
    if let Permissions::Listed(listed) = permissions {
        for mut rule in allowed_calls(listed) {
            merge(&mut rule, json!({ "decision": "allow", "priority": 0 }));
            rules.push(rule);
        }
    }
    format!("rule = {}\n", to_toml(&rules.into()))
}

/// The conditions of the rules that allow. They allow every edit and command, because our hook runs before the policy
/// and refuses those that are not permitted.
fn allowed_calls(listed: &[Permission]) -> Vec<Value> {
    let mut conditions = vec![
        json!({ "toolName": HOOKS.edit_tools }),
        json!({ "toolName": "activate_skill" }),
        json!({ "toolName": "*", "mcpName": "crewbus" }),
        // Without a pattern, the rule would not apply to commands that Gemini CLI finds dangerous, such as `rm -r`.
        json!({
            "toolName": HOOKS.shell_tool, "argsPattern": "command",
            "allowRedirection": true, "allowCommandSubstitution": true,
        }),
    ];
    for permission in listed {
        if let Permission::Tool(name) = permission {
            conditions.push(json!({ "toolName": name }));
        }
    }
    conditions
}

/// The list to use in place of the setting `tools.allowed`, if that has an entry for a single command. An entry such as
/// `run_shell_command(npm test)` also denies every other command, in any approval mode.
fn allowed_tools_override<'a>(owner_settings: &'a Value, project_settings: &'a Value) -> Option<Vec<&'a str>> {
    let entries = items(&owner_settings["tools"]["allowed"]).chain(items(&project_settings["tools"]["allowed"]));
    let (single_commands, mut tools): (Vec<_>, Vec<_>) = entries.map(text).partition(|entry| entry.contains('('));
    if single_commands.is_empty() {
        return None;
    }
    // The list must not be empty, and reading needs no permission anyway.
    tools.push("read_file");
    Some(tools)
}

fn set_approval_mode(invocation: &mut Invocation, options: &LaunchOptions, project_settings: &Value) -> Result<()> {
    let Permissions::Listed(listed) = &options.permissions else {
        invocation.option("--approval-mode", "yolo");
        return Ok(());
    };

    // Without our hook, our policy would allow any command.
    ensure!(
        project_settings["hooksConfig"]["enabled"] != false,
        "{FOLDER}/{SETTINGS_FILE} turns hooks off, so Gemini CLI cannot be held to a list of permissions; \
         remove `hooksConfig.enabled` there, or turn the sandbox on"
    );
    invocation.option("--approval-mode", "default");
    for folder in folders_outside_tree(listed, options.tree) {
        invocation.option("--include-directories", folder);
    }
    Ok(())
}

/// The folders that its edit tools must be given, so that they can reach the listed files outside the tree.
fn folders_outside_tree(listed: &[Permission], tree: &Path) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for permission in listed {
        if let Permission::Edit(path) = permission
            && path.is_absolute()
            && !path.starts_with(tree)
            && let Some(folder) = path.ancestors().find(|ancestor| ancestor.is_dir())
        {
            folders.push(folder.to_owned());
        }
    }
    folders
}

/// Reads the output of `--output-format stream-json`.
#[derive(Default)]
struct Parser {
    /// The permissions that each call needs, by the call's id, until its result comes.
    pending_calls: BTreeMap<String, Vec<Permission>>,
    /// How much of the model's current message has been logged. It comes in pieces, and is logged in whole lines.
    logged_bytes: usize,
}

impl OutputParser for Parser {
    fn read_event(&mut self, event: &Value, transcript: &mut Transcript) -> Option<String> {
        match text(&event["type"]) {
            "message" if event["role"] == "assistant" => self.read_message_piece(event, transcript),
            "tool_use" => Some(self.read_tool_call(event, transcript)),
            "tool_result" => Some(self.read_tool_result(event, transcript)),
            "error" if text(&event["message"]).starts_with("Agent execution blocked") => {
                Some(self.read_blocked_ending(event, transcript))
            }
            "error" => {
                let message = text(&event["message"]).to_owned();
                // It reports a loop only as a warning, and the result after that says "success".
                if event["severity"] == "error" || message.starts_with("Loop detected") {
                    transcript.error = Some(message.clone());
                }
                Some(message)
            }
            "result" => Some(self.read_result(event, transcript)),
            _ => None,
        }
    }

    fn read_text(&mut self, line: &str, transcript: &mut Transcript) -> Option<String> {
        if line.starts_with("YOLO mode is enabled") {
            transcript.has_all_permissions = true;
        }
        // Its result has the vendor's message without the HTTP status. That is only in its dump of the error.
        if let Some(status) = line.strip_prefix("  status: ").or_else(|| line.strip_prefix("  code: ")) {
            transcript.http_status = status.trim_end_matches(',').parse().ok();
        }

        let is_stack_frame = line.starts_with("    at ");
        if is_stack_frame { None } else { Some(line.to_owned()) }
    }
}

impl Parser {
    fn read_message_piece(&mut self, event: &Value, transcript: &mut Transcript) -> Option<String> {
        if transcript.result.len() >= MAX_RESULT_BYTES {
            return None;
        }
        transcript.http_status = None;
        transcript.result += text(&event["content"]);

        let last_newline = transcript.result.rfind('\n')?;
        Some(self.take_unlogged(&transcript.result[..=last_newline]))
    }

    /// Returns the part of the model's `message` that has not been logged yet, and counts it as logged.
    fn take_unlogged(&mut self, message: &str) -> String {
        let unlogged = message.get(self.logged_bytes..).unwrap_or_default();
        self.logged_bytes = message.len();
        unlogged.trim_end().to_owned()
    }

    /// A hook has kept the model from ending its turn, so what it says next begins a new line.
    fn read_blocked_ending(&mut self, event: &Value, transcript: &mut Transcript) -> String {
        if !transcript.result.is_empty() {
            transcript.result.push('\n');
        }
        let rest_of_message = self.take_unlogged(&transcript.result);
        format!("{rest_of_message}\n{}", text(&event["message"])).trim_start().to_owned()
    }

    fn read_tool_call(&mut self, event: &Value, transcript: &mut Transcript) -> String {
        let tool = text(&event["tool_name"]);
        let needed = HOOKS.permissions_for(tool, &ToolInput::from_json(&event["parameters"]));
        self.pending_calls.insert(text(&event["tool_id"]).to_owned(), needed);

        // The call ends the model's current message, so that was not its last.
        let rest_of_message = self.take_unlogged(&transcript.result);
        transcript.result.clear();
        transcript.http_status = None;
        self.logged_bytes = 0;

        let call = describe_call(tool, &event["parameters"]);
        format!("{rest_of_message}\n{call}").trim_start().to_owned()
    }

    fn read_tool_result(&mut self, event: &Value, transcript: &mut Transcript) -> String {
        let needed = self.pending_calls.remove(text(&event["tool_id"])).unwrap_or_default();
        let error = text(&event["error"]["message"]);
        let is_edit = matches!(needed[..], [Permission::Edit(_)]);
        // Our policy allows edits and commands. If one was denied, the rule is the owner's or a built-in one, and
        // listing a permission would not help.
        let can_be_listed = matches!(&needed[..], [Permission::Tool(name)] if !DISABLED_TOOLS.contains(&name.as_str()));

        if let Some(permissions) = parse_refusal(error) {
            transcript.record_denial(permissions);
        } else if is_edit && let Some(file) = file_outside_workspace(error) {
            transcript.record_denial(vec![Permission::Edit(file)]);
        } else if can_be_listed && error.contains("denied by policy") {
            transcript.record_denial(needed);
        }

        let status = if event["error"]["type"] == "policy_violation" || error.starts_with("Path not in workspace") {
            ToolStatus::Denied
        } else if event["status"] == "error" {
            ToolStatus::Failed
        } else {
            ToolStatus::Succeeded
        };
        let output = if error.is_empty() { text(&event["output"]) } else { error };
        describe_result(status, output)
    }

    fn read_result(&mut self, event: &Value, transcript: &mut Transcript) -> String {
        transcript.is_finished = true;
        transcript.usage_records.push(UsageRecord::RunTotals(usage::totals(&event["stats"])));
        if let Some(error) = event["error"]["message"].as_str() {
            transcript.error = Some(error.to_owned());
            return error.to_owned();
        }

        if transcript.error.is_none() {
            transcript.error = unstated_error(event, transcript).map(str::to_owned);
        }
        self.take_unlogged(&transcript.result)
    }
}

/// Describes the failure of a run whose result has no error message, if it did fail.
fn unstated_error(result: &Value, transcript: &Transcript) -> Option<&'static str> {
    if result["status"] != "success" {
        Some("it ended with an error")
    } else if transcript.result.is_empty() && count(&result["stats"]["input_tokens"]) >= FULL_CONTEXT_TOKENS {
        Some("it stopped without an answer, as it does when its context window is full")
    } else {
        None
    }
}

/// The file that an edit tool refused because it is outside the working tree. The tool gives the same error for `.git`,
/// `.env` and `node_modules` inside the tree. No permission opens those, so they give `None`.
fn file_outside_workspace(error: &str) -> Option<PathBuf> {
    let (_, rest) = error.split_once("Attempted path \"")?;
    let (file, rest) = rest.split_once("\" resolves outside the allowed workspace directories: ")?;
    let (folders, _) = rest.split_once(" or the project temp directory")?;
    let is_inside = folders.split(", ").any(|folder| Path::new(file).starts_with(folder));
    if is_inside { None } else { Some(file.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_owner_s_settings_and_hooks_are_kept_beside_ours() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join(SETTINGS_FILE);
        let owner_settings = "// Mine\n{ \"model\": { \"name\": \"m\" }, \"hooks\": { \"BeforeTool\": [\"own\"] } }";
        fs::write(&file, owner_settings).unwrap();
        let options = LaunchOptions {
            run_directory: folder.path(),
            tree: Path::new("/tree"),
            home: Path::new("/home"),
            crewbus_program: Path::new("/bin/crewbus"),
            is_sandboxed: true,
            permissions: Permissions::All,
            model: None,
            resume: None,
        };

        let settings = run_settings(read_settings(&file).unwrap(), &options).unwrap();
        assert_eq!(settings["model"]["name"], "m");
        assert_eq!(settings["hooks"]["BeforeTool"][0], "own");
        assert_eq!(settings["hooks"]["BeforeTool"][1]["hooks"][0]["command"], "/bin/crewbus hook gemini --launched");
    }
}
