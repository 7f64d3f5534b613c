//! Gemini CLI.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use crewbus_exec::{Access, HomeFile, Sharing};
use crewbus_local::{home::variable, input::read_text};
use crewbus_protocol::limits::MIB;
use serde_json::{Value, json};

use crate::{
    Harness, Invocation, LaunchOptions, Permission, Permissions, Profile, Transcript, Usage,
    harness::{Definition, Facts},
    hook::{HookFormat, ToolInput, Trigger},
    json::{items, text, to_toml},
    launch::{SettingsFolder, common_skills},
    permissions::refused_in,
    profile::ProjectFiles,
    transcript::{Parser, describe_call, describe_result},
};

const FACTS: Facts = Facts {
    id: "gemini",
    aliases: &["gemini-cli"],
    program: "gemini",
    title: "Gemini CLI",
    package: "@google/gemini-cli",
    session_variable: "GEMINI_SESSION_ID",
    has_one_session_at_a_time: true,
    settings_paths: &[FOLDER],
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
    edited_files: ToolInput::named_file,
    timeout_units_per_second: 1_000,
    objection: |_, reason| denial(reason),
    permission: |refusal| refusal.map_or(json!({}), denial),
};

const FOLDER: &str = ".gemini";
const SETTINGS: &str = "settings.json";
const VARIABLES: &[&str] = &[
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
/// `.env` and the encrypted `gemini-credentials.json` are where it keeps an API key.
const COPIED_FILES: &[&str] = &[SETTINGS, ".env", "gemini-credentials.json", "google_accounts.json", "installation_id"];
const SHARED_FOLDERS: &[&str] = &["agents", "commands", "extensions", "hooks", "policies", "skills"];
/// They wait for a person. Plan mode also replaces the limits of a policy with its own.
const DISABLED_TOOLS: [&str; 3] = ["ask_user", "enter_plan_mode", "exit_plan_mode"];
/// Follows the prompt. No setting or approval mode lifts this limit of its edit tools.
const BUILD_FILES_NOTE: &str = "Nobody is here to confirm edits, so write_file and replace refuse build files such as \
    package.json, pyproject.toml and Makefile. You may change those files: use the shell or the package manager.";
/// When its context is full it stops and reports success. A model may also end in silence with its work done, so a
/// silent end counts as a failure only if the run has used about enough tokens to fill a context.
const FULL_CONTEXT_TOKENS: u64 = 900_000;
/// The model's last words are cut at about this length.
const RESULT_BYTES: usize = MIB;

pub struct Gemini;

fn denial(reason: &str) -> Value {
    json!({ "decision": "deny", "reason": reason })
}

/// It passes the server every variable but those that look like secrets.
fn mcp_server(program: &str, is_trusted: bool) -> Value {
    let mut server = json!({ "command": program, "args": ["mcp"], "env": { "CREWBUS_TOKEN": "$CREWBUS_TOKEN" } });
    if is_trusted {
        server["trust"] = json!(true);
    }
    server
}

/// `GEMINI_CLI_HOME` names the folder above it.
fn owner_folder() -> Option<SettingsFolder> {
    match variable("GEMINI_CLI_HOME") {
        Some(home) => Some(SettingsFolder { source: std::path::absolute(home).ok()?.join(FOLDER), place: FOLDER }),
        None => SettingsFolder::in_home(FOLDER),
    }
}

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

/// Joins objects and lists. Any other value of `ours` replaces the one in `settings`.
fn merge(settings: &mut Value, ours: Value) {
    match (settings, ours) {
        (Value::Object(fields), Value::Object(ours)) => {
            for (key, value) in ours {
                merge(fields.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(items), Value::Array(ours)) => items.extend(ours),
        (settings, ours) => *settings = ours,
    }
}

/// The owner's settings with ours added.
fn run_settings(mut settings: Value, options: &LaunchOptions) -> Result<Value> {
    if let Some(servers) = settings["mcpServers"].as_object_mut() {
        servers.remove("crewbus");
    }
    let ours = json!({
        "hooks": options.hooks(Harness::Gemini)?,
        "hooksConfig": { "enabled": true },
        "mcpServers": { "crewbus": mcp_server(options.program()?, true) },
        "general": { "plan": { "enabled": false } },
    });
    merge(&mut settings, ours);
    if options.is_sandboxed {
        merge(&mut settings, json!({ "security": { "toolSandboxing": false } }));
    }
    if options.permissions != Permissions::All {
        // Exit code 2 refuses the call, where any other failure might let it through.
        let mut group = HOOKS.permission_group(&format!("{} || exit 2", options.permission_command(Harness::Gemini)?));
        group["matcher"] = format!("^({})$", HOOKS.matcher()).into();
        merge(&mut settings, json!({ "hooks": { "BeforeTool": [group] } }));
    }
    Ok(settings)
}

/// It has no flag for settings, and takes system settings only from root. So it gets a home in the run's folder, with
/// links to all that it would otherwise have found but the settings.
fn link_home(options: &LaunchOptions, owner: &SettingsFolder) -> Result<()> {
    let mut files = Gemini.access().home;
    if !options.is_sandboxed {
        files = owner.names("").into_iter().map(|name| owner.share(name, Sharing::ReadOnly)).collect();
        files.extend(common_skills());
    }
    for HomeFile { source, place, .. } in files {
        if source.exists() && !place.ends_with(SETTINGS) {
            let target = if options.is_sandboxed { options.home.join(&place) } else { source };
            let link = options.files.join(place);
            std::fs::create_dir_all(link.parent().expect("a link is in a directory"))
                .and_then(|()| std::os::unix::fs::symlink(target, &link))
                .with_context(|| format!("cannot make the link {}", link.display()))?;
        }
    }
    Ok(())
}

/// Its rules, of which those that allow have the lowest priority, so that the owner's own come first.
fn policy(permissions: &Permissions) -> String {
    let mut rules = vec![json!({ "toolName": DISABLED_TOOLS, "decision": "deny", "priority": 999 })];
    if let Permissions::Listed(listed) = permissions {
        // Our hook has by then refused the edits and commands that are not permitted.
        let mut allowed = vec![
            json!({ "toolName": HOOKS.edit_tools }),
            json!({ "toolName": "activate_skill" }),
            json!({ "toolName": "*", "mcpName": "crewbus" }),
            // A rule without a pattern would not hold for commands that it finds dangerous, such as `rm -r`.
            json!({
                "toolName": HOOKS.shell_tool, "argsPattern": "command",
                "allowRedirection": true, "allowCommandSubstitution": true,
            }),
        ];
        for permission in listed {
            if let Permission::Tool(name) = permission {
                allowed.push(json!({ "toolName": name }));
            }
        }
        for mut rule in allowed {
            merge(&mut rule, json!({ "decision": "allow", "priority": 0 }));
            rules.push(rule);
        }
    }
    format!("rule = {}\n", to_toml(&rules.into()))
}

/// An entry of `tools.allowed` such as `run_shell_command(npm test)` also denies every other command, in any approval
/// mode. If the settings have one, this gives the list to use in their place.
fn allowed_tools_override(settings: [&Value; 2]) -> Option<Vec<&str>> {
    let entries = settings.into_iter().flat_map(|settings| items(&settings["tools"]["allowed"])).map(text);
    let (commands, mut tools): (Vec<_>, Vec<_>) = entries.partition(|entry| entry.contains('('));
    // The list must not be empty, and reading needs no permission anyway.
    tools.push("read_file");
    (!commands.is_empty()).then_some(tools)
}

/// The places that its edit tools must be given, to reach the listed files outside the tree.
fn outside_folders(options: &LaunchOptions, listed: &[Permission]) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for permission in listed {
        if let Permission::Edit(path) = permission
            && path.is_absolute()
            && !path.starts_with(options.tree)
        {
            folders.extend(path.ancestors().find(|folder| folder.is_dir()).map(Path::to_owned));
        }
    }
    folders
}

impl Definition for Gemini {
    fn facts(&self) -> &'static Facts {
        &FACTS
    }

    fn hook_format(&self) -> &'static HookFormat {
        &HOOKS
    }

    fn project_files(&self, profile: &Profile, with_permissions: bool) -> ProjectFiles {
        let server = mcp_server(&profile.program, with_permissions);
        let mut settings = json!({ "hooks": profile.hooks(), "mcpServers": { "crewbus": server } });
        if with_permissions {
            // The check is left out: an entry for one command denies all others, even to a person who would allow them.
            settings["tools"] = json!({ "allowed": HOOKS.edit_tools });
        }
        [(".gemini/settings.json", settings)].into()
    }

    fn access(&self) -> Access {
        let mut access = Access { env: VARIABLES.iter().map(ToString::to_string).collect(), ..Access::default() };
        access.home.extend(common_skills());
        if let Some(folder) = owner_folder() {
            access.home.push(folder.share("oauth_creds.json", Sharing::Login));
            access.home.extend(folder.instructions());
            access.home.extend(COPIED_FILES.iter().map(|name| folder.share(name, Sharing::Copy)));
            access.home.extend(SHARED_FOLDERS.iter().map(|name| folder.share(name, Sharing::ReadOnly)));
        }
        access
    }

    fn launch(&self, options: &LaunchOptions) -> Result<Invocation> {
        let owner = owner_folder().context("this user has no home")?;
        let owner_settings = read_settings(&owner.source.join(SETTINGS))?;
        let settings = run_settings(owner_settings.clone(), options)?;
        options.write(&format!("{FOLDER}/{SETTINGS}"), &settings.to_string())?;
        link_home(options, &owner)?;

        let mut invocation = Invocation::default();
        invocation.set("GEMINI_CLI_HOME", options.files);
        invocation.set("GEMINI_CLI_TRUST_WORKSPACE", "true");
        if options.is_sandboxed {
            invocation.set("GEMINI_SANDBOX", "false");
        }
        invocation.option("--policy", options.write("policy.toml", &policy(&options.permissions))?);
        // `--policy` replaces the owner's policies, unless they are named too.
        invocation.option("--policy", options.files.join(FOLDER).join("policies"));
        for path in items(&owner_settings["policyPaths"]).filter_map(Value::as_str) {
            invocation.option("--policy", path);
        }
        // If it does not parse, Gemini CLI says so itself, and the attempt fails like any other.
        let project_settings = read_settings(&options.tree.join(FOLDER).join(SETTINGS)).unwrap_or_default();
        if let Some(tools) = allowed_tools_override([&owner_settings, &project_settings]) {
            invocation.option("--allowed-tools", tools.join(","));
        }
        match &options.permissions {
            Permissions::All => invocation.option("--approval-mode", "yolo"),
            Permissions::Listed(listed) => {
                // Without its hooks, the policy would allow any command.
                ensure!(
                    project_settings["hooksConfig"]["enabled"] != false,
                    "{FOLDER}/{SETTINGS} turns hooks off, so Gemini CLI cannot be held to a list of permissions; \
                     remove `hooksConfig.enabled` there, or turn the sandbox on"
                );
                invocation.option("--approval-mode", "default");
                for folder in outside_folders(options, listed) {
                    invocation.option("--include-directories", folder);
                }
            }
        }
        if let Some(model) = options.model {
            invocation.option("--model", model);
        }
        invocation.option("--prompt", BUILD_FILES_NOTE);
        invocation.option("--output-format", "stream-json");
        Ok(invocation)
    }

    fn parser(&self) -> Box<dyn Parser> {
        Box::<Output>::default()
    }
}

/// Reads `--output-format stream-json`.
#[derive(Default)]
struct Output {
    /// What each call that has no result yet needs, by its id.
    open_calls: BTreeMap<String, Vec<Permission>>,
    /// How many bytes of the model's words have been shown. They come in pieces, and are shown by the line.
    shown_bytes: usize,
}

/// The file that an edit tool refused, if it did so for lying outside the working tree. It says the same of `.git`,
/// `.env` and `node_modules` inside, which no permission opens.
fn file_outside_workspace(error: &str) -> Option<PathBuf> {
    let (_, rest) = error.split_once("Attempted path \"")?;
    let (file, rest) = rest.split_once("\" resolves outside the allowed workspace directories: ")?;
    let (folders, _) = rest.split_once(" or the project temp directory")?;
    let is_inside = folders.split(", ").any(|folder| Path::new(file).starts_with(folder));
    (!is_inside).then(|| file.into())
}

impl Output {
    /// The model's words that are not yet shown, up to the byte `end`.
    fn unshown(&mut self, transcript: &Transcript, end: usize) -> String {
        let words = transcript.result.get(self.shown_bytes..end).unwrap_or_default();
        self.shown_bytes = end;
        words.trim_end().to_owned()
    }

    fn read_tool_result(&mut self, event: &Value, transcript: &mut Transcript) -> String {
        let needed = self.open_calls.remove(text(&event["tool_id"])).unwrap_or_default();
        let error = text(&event["error"]["message"]);
        let is_edit = matches!(needed[..], [Permission::Edit(_)]);
        // Our policy allows edits and commands, so only a rule of the owner's or of its own can have denied one.
        let can_be_listed = matches!(&needed[..], [Permission::Tool(name)] if !DISABLED_TOOLS.contains(&name.as_str()));
        if let Some(permissions) = refused_in(error) {
            transcript.deny(permissions);
        } else if let Some(file) = file_outside_workspace(error).filter(|_| is_edit) {
            transcript.deny(vec![Permission::Edit(file)]);
        } else if error.contains("denied by policy") && can_be_listed {
            transcript.deny(needed);
        }
        describe_result(event["status"] == "error", if error.is_empty() { text(&event["output"]) } else { error })
    }
}

impl Parser for Output {
    fn event(&mut self, event: &Value, transcript: &mut Transcript) -> Option<String> {
        match text(&event["type"]) {
            "message" if event["role"] == "assistant" && transcript.result.len() < RESULT_BYTES => {
                transcript.http_status = None;
                transcript.result += text(&event["content"]);
                let end = transcript.result.rfind('\n')? + 1;
                Some(self.unshown(transcript, end))
            }
            "tool_use" => {
                let tool = text(&event["tool_name"]);
                let needed = HOOKS.permissions_for(tool, &ToolInput::of(&event["parameters"]));
                self.open_calls.insert(text(&event["tool_id"]).to_owned(), needed);
                let words = self.unshown(transcript, transcript.result.len());
                transcript.result.clear();
                transcript.http_status = None;
                self.shown_bytes = 0;
                Some(format!("{words}\n{}", describe_call(tool, &event["parameters"])).trim_start().to_owned())
            }
            "tool_result" => Some(self.read_tool_result(event, transcript)),
            "error" => {
                let message = text(&event["message"]).to_owned();
                // A loop is only a warning, and the result after it says "success".
                if event["severity"] == "error" || message.starts_with("Loop detected") {
                    transcript.error = Some(message.clone());
                }
                Some(message)
            }
            "result" => {
                transcript.is_finished = true;
                transcript.usage = Usage::of(&event["stats"], &["input_tokens"], "output_tokens");
                if let Some(error) = event["error"]["message"].as_str() {
                    transcript.error = Some(error.to_owned());
                    return transcript.error.clone();
                }
                if event["status"] != "success" {
                    transcript.error.get_or_insert_with(|| "it ended with an error".to_owned());
                } else if transcript.result.is_empty() && transcript.usage.input_tokens >= FULL_CONTEXT_TOKENS {
                    let error = "it stopped without an answer, as it does when its context window is full";
                    transcript.error.get_or_insert_with(|| error.to_owned());
                }
                Some(self.unshown(transcript, transcript.result.len()))
            }
            _ => None,
        }
    }

    fn remark(&mut self, line: &str, transcript: &mut Transcript) -> Option<String> {
        if line.starts_with("YOLO mode is enabled") {
            transcript.has_all_permissions = true;
        }
        // Its result has the vendor's message without the status, which is in the dump of the error.
        if let Some(status) = line.strip_prefix("  status: ").or_else(|| line.strip_prefix("  code: ")) {
            transcript.http_status = status.trim_end_matches(',').parse().ok();
        }
        let is_stack_frame = line.starts_with("    at ");
        (!is_stack_frame).then(|| line.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_owner_s_settings_and_hooks_are_kept_beside_ours() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join(SETTINGS);
        std::fs::write(&file, "// Mine\n{ \"model\": { \"name\": \"m\" }, \"hooks\": { \"BeforeTool\": [\"own\"] } }")
            .unwrap();
        let options = LaunchOptions {
            files: folder.path(),
            tree: Path::new("/tree"),
            home: Path::new("/home"),
            crewbus: Path::new("/bin/crewbus"),
            is_sandboxed: true,
            permissions: Permissions::All,
            model: None,
        };
        let settings = run_settings(read_settings(&file).unwrap(), &options).unwrap();
        assert_eq!(settings["model"]["name"], "m");
        assert_eq!(settings["hooks"]["BeforeTool"][0], "own");
        assert_eq!(settings["hooks"]["BeforeTool"][1]["hooks"][0]["command"], "/bin/crewbus hook gemini --launched");
    }
}
