//! `work --with`: a harness run without a person, under our hooks and a minimal set of permissions.
//!
//! All its settings come by flags and temporary files. So it needs no `init`, and leaves nothing in the worktree.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use crewbus_protocol::{limits::MIB, sha256};
pub use crewbus_providers::transcript;
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    attach::{
        harness::Harness,
        init::{
            self,
            document::{Document, missing, toml_value},
        },
        profile::{Profile, commands_of},
    },
    home::variable,
    input::read_text,
    project::Project,
};

/// Claude Code allows these by itself, and Codex has its sandbox.
const READING_GIT: [&str; 4] = ["git status", "git diff", "git log", "git show"];

#[derive(Clone, clap::Args)]
pub struct Options {
    /// Run claude-code, codex or gemini on each task, with any COMMAND as further arguments; or have a provider, as
    /// NAME or NAME:MODEL, answer the tasks that name no files
    #[arg(long, value_name = "HARNESS|PROVIDER")]
    pub with: Option<String>,
    /// With --with, a command that it may run beside the task's check
    #[arg(long = "allow", value_name = "COMMAND", requires = "with")]
    allowed: Vec<String>,
    /// With --with, let it do anything at all without asking
    #[arg(long, requires = "with")]
    auto_approve: bool,
}

/// The files last as long as the worker.
pub struct Headless {
    pub harness: Harness,
    options: Options,
    files: TempDir,
}

/// `PreToolUse` as `pre_tool_use`.
fn snake_case(event: &str) -> String {
    let marked: String =
        event.chars().flat_map(|c| [c.is_uppercase().then_some('_'), Some(c.to_ascii_lowercase())]).flatten().collect();
    marked[1..].to_owned()
}

/// Codex runs only the hooks whose hashes it trusts. This trusts ours alone, and silences the project's copies of them.
fn codex_trust(hooks: &Map<String, Value>, project: &Project) -> Value {
    let file = project.own_tree().join(".codex/hooks.json");
    let own: Value = read_text(&file, MIB).ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    let mut state = Map::new();
    for (event, groups) in hooks {
        let (name, mut group) = (snake_case(event), groups[0].clone());
        let copies = own["hooks"][event].as_array().into_iter().flatten().enumerate();
        for (at, _) in copies.filter(|(_, copy)| copy["hooks"][0]["command"] == group["hooks"][0]["command"]) {
            state.insert(format!("{}:{name}:{at}:0", file.display()), json!({ "enabled": false }));
        }
        (group["event_name"], group["hooks"][0]["async"]) = (json!(name), json!(false));
        group.sort_all_objects();
        let trust = json!({ "trusted_hash": format!("sha256:{}", sha256(group.to_string())) });
        state.insert(format!("/<session-flags>/config.toml:{name}:0:0"), trust);
    }
    state.into()
}

impl Headless {
    pub fn new(harness: Harness, options: Options) -> Result<Self> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        Ok(Self {
            harness,
            options,
            files: tempfile::Builder::new().prefix("crewbus-").permissions(private).tempdir()?,
        })
    }

    fn write(&self, name: &str, text: impl ToString) -> Result<std::path::PathBuf> {
        let path = self.files.path().join(name);
        fs::create_dir_all(path.parent().expect("a file is in a directory"))?;
        Ok(fs::write(&path, text.to_string()).map(|()| path)?)
    }

    fn claude(&self, profile: &Profile, command: &mut Command) -> Result<()> {
        let settings = json!({ "hooks": profile.hooks(), "permissions": profile.claude_permissions() });
        let servers = json!({ "mcpServers": { "crewbus": profile.server(true) } });
        command
            .arg("--mcp-config")
            .arg(self.write("mcp.json", servers)?)
            .arg("--settings")
            .arg(self.write("settings.json", settings)?);
        command.args(["-p", "--output-format", "stream-json", "--verbose"]);
        command.args(if self.options.auto_approve {
            &["--dangerously-skip-permissions"][..]
        } else {
            &["--permission-mode", "dontAsk"]
        });
        Ok(())
    }

    fn codex(&self, profile: &Profile, project: &Project, command: &mut Command) {
        command.args(["exec", "--json"]);
        command.args(match self.options.auto_approve {
            true => &["--dangerously-bypass-approvals-and-sandbox"][..],
            false => &["--sandbox", "workspace-write", "-c", r#"approval_policy="never""#],
        });
        let (hooks, mut server) = (profile.hooks(), profile.server(true));
        server["required"] = json!(true);
        let own =
            [("mcp_servers.crewbus".to_owned(), server), ("hooks.state".to_owned(), codex_trust(&hooks, project))];
        for (key, value) in hooks.into_iter().map(|(event, groups)| (format!("hooks.{event}"), groups)).chain(own) {
            command.arg("-c").arg(format!("{key}={}", toml_value(&value)));
        }
    }

    /// Gemini CLI has no flag for settings. So it gets a home of links to the user's, with our settings added to theirs.
    fn gemini(&self, profile: &Profile, command: &mut Command) -> Result<()> {
        let home =
            variable("GEMINI_CLI_HOME").map(Into::into).or_else(dirs::home_dir).context("this user has no home")?;
        let (theirs, ours) = (home.join(".gemini"), self.files.path().join(".gemini"));
        let file = theirs.join("settings.json");
        let (name, text) =
            (file.display().to_string(), if file.exists() { read_text(&file, MIB)? } else { String::new() });
        let (mut settings, present) = Document::parse(&text, &name)?;
        let wanted = [
            ("hooks".to_owned(), profile.hooks().into()),
            ("mcpServers".to_owned(), json!({ "crewbus": profile.server(true) })),
        ];
        settings.add(&missing(&present, &Map::from_iter(wanted), &name)?);
        self.write(".gemini/settings.json", settings.text())?;
        for entry in fs::read_dir(&theirs).into_iter().flatten().flatten() {
            _ = std::os::unix::fs::symlink(entry.path(), ours.join(entry.file_name()));
        }
        let commands = Vec::from_iter(profile.commands.iter().map(String::as_str).chain(READING_GIT));
        let rules = json!([
            { "decision": "allow", "priority": 100, "toolName": ["write_file", "replace"] },
            { "decision": "allow", "priority": 100, "toolName": "run_shell_command", "commandPrefix": commands },
            { "decision": "allow", "priority": 100, "toolName": "*", "mcpName": "crewbus" },
        ]);
        command.env("GEMINI_CLI_HOME", self.files.path()).env("GEMINI_CLI_TRUST_WORKSPACE", "true");
        command.arg("--policy").arg(self.write("policy.toml", format!("rule = {}", toml_value(&rules)))?);
        command.args(["--output-format", "stream-json"]);
        command.args(self.options.auto_approve.then_some(["--approval-mode", "yolo"]).into_iter().flatten());
        Ok(())
    }

    /// Each of them reads its prompt from standard input.
    pub fn command(&self, program: &Path, check: Option<&String>, project: &Project) -> Result<Command> {
        let commands = check.into_iter().chain(&self.options.allowed).flat_map(|script| commands_of(script)).collect();
        let (profile, mut command) =
            (Profile { harness: self.harness, program: init::program()?, commands }, Command::new(program));
        match self.harness {
            Harness::ClaudeCode => self.claude(&profile, &mut command)?,
            Harness::Codex => self.codex(&profile, project, &mut command),
            Harness::Gemini => self.gemini(&profile, &mut command)?,
        }
        Ok(command)
    }
}
