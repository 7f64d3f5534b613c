//! The settings that attach a harness: its hooks, our MCP server, and what it may do without asking.

use crewbus_exec::shell::{SUBSHELL, simple_commands};
use serde_json::{Map, Value, json};

use super::harness::Harness;

const TIMEOUT_SECONDS: u64 = 20;
/// Codex allows no longer at the end of a session.
const FAREWELL_SECONDS: u64 = 3;
/// Codex and Gemini CLI give an MCP server only the variables that its settings name.
const VARIABLES: [&str; 9] = [
    "CREWBUS_HOME",
    "CREWBUS_URL",
    "CREWBUS_CA",
    "CREWBUS_TOKEN",
    "CREWBUS_WORKSPACE",
    "CREWBUS_AGENT",
    "CREWBUS_RUN",
    "CREWBUS_FENCE",
    "CREWBUS_TASK_ID",
];

pub struct Profile {
    pub harness: Harness,
    /// How to run crewbus.
    pub program: String,
    /// The beginnings of the shell commands that it may run.
    pub commands: Vec<String>,
}

/// A harness matches its rules against each simple command of a line.
pub fn commands_of(script: &str) -> Vec<String> {
    let commands = simple_commands(script).into_iter().filter(|words| !SUBSHELL.contains(&words[0].as_str()));
    commands.filter_map(|words| shlex::try_join(words.iter().map(String::as_str)).ok()).collect()
}

impl Profile {
    /// Each event, with the tools that it is limited to.
    fn events(&self) -> Vec<(&'static str, Option<&'static str>)> {
        let (before, tools, others): (_, _, &[_]) = match self.harness {
            Harness::ClaudeCode => (
                "PreToolUse",
                "Edit|MultiEdit|Write|NotebookEdit|Bash",
                &["UserPromptSubmit", "PostToolUse", "PostToolUseFailure", "Notification", "Stop", "StopFailure"],
            ),
            Harness::Codex => ("PreToolUse", "apply_patch|Bash", &["UserPromptSubmit", "PostToolUse", "Stop"]),
            Harness::Gemini => (
                "BeforeTool",
                "write_file|replace|run_shell_command",
                &["BeforeAgent", "AfterTool", "PreCompress", "Notification", "AfterAgent"],
            ),
        };
        let others = others.iter().chain(&["SessionEnd"]).map(|event| (*event, None));
        [("SessionStart", None), (before, Some(tools))].into_iter().chain(others).collect()
    }

    /// By event, a list of one group.
    pub fn hooks(&self) -> Map<String, Value> {
        let command = format!("{} hook {}", shlex::try_quote(&self.program).unwrap_or_default(), self.harness.id());
        let group = |(event, tools): (&str, Option<&str>)| {
            let seconds = if event == "SessionEnd" { FAREWELL_SECONDS } else { TIMEOUT_SECONDS };
            let timeout = if self.harness == Harness::Gemini { seconds * 1_000 } else { seconds };
            let mut group = tools.map_or(json!({}), |tools| json!({ "matcher": tools }));
            group["hooks"] = json!([{ "type": "command", "command": command, "timeout": timeout }]);
            (event.to_owned(), json!([group]))
        };
        self.events().into_iter().map(group).collect()
    }

    /// It names variables and holds no value of one, so it is safe to commit.
    pub fn server(&self, is_trusted: bool) -> Value {
        let mut server = json!({ "command": self.program, "args": ["mcp"] });
        match self.harness {
            // Without this, and Codex's like it, the model has to search for the tools.
            Harness::ClaudeCode => server["alwaysLoad"] = json!(true),
            Harness::Codex => (server["env_vars"], server["omit_tools_from"]) = (json!(VARIABLES), json!(["deferred"])),
            Harness::Gemini => server["env"] = json!({ "CREWBUS_TOKEN": "$CREWBUS_TOKEN" }),
        }
        match self.harness {
            Harness::Codex if is_trusted => server["default_tools_approval_mode"] = json!("approve"),
            Harness::Gemini if is_trusted => server["trust"] = json!(true),
            _ => {}
        }
        server
    }

    pub fn claude_permissions(&self) -> Value {
        let commands =
            self.commands.iter().flat_map(|command| [format!("Bash({command})"), format!("Bash({command} *)")]);
        json!({ "allow": Vec::from_iter(["Edit(./**)".to_owned(), "mcp__crewbus".to_owned()].into_iter().chain(commands)) })
    }

    /// What each of the project's files should have.
    pub fn project_files(&self, with_permissions: bool) -> Vec<(&'static str, Value)> {
        let (mut settings, servers) =
            (json!({ "hooks": self.hooks() }), json!({ "crewbus": self.server(with_permissions) }));
        match self.harness {
            Harness::ClaudeCode => {
                settings["enabledMcpjsonServers"] = json!(["crewbus"]);
                if with_permissions {
                    settings["permissions"] = self.claude_permissions();
                }
                vec![(".mcp.json", json!({ "mcpServers": servers })), (".claude/settings.json", settings)]
            }
            // In a trusted project Codex edits and runs commands in its sandbox by default.
            Harness::Codex => {
                vec![(".codex/config.toml", json!({ "mcp_servers": servers })), (".codex/hooks.json", settings)]
            }
            Harness::Gemini => {
                settings["mcpServers"] = servers;
                if with_permissions {
                    let commands = self.commands.iter().map(|command| format!("run_shell_command({command})"));
                    let allowed =
                        Vec::from_iter(["write_file", "replace"].map(str::to_owned).into_iter().chain(commands));
                    settings["tools"] = json!({ "allowed": allowed });
                }
                vec![(".gemini/settings.json", settings)]
            }
        }
    }
}
