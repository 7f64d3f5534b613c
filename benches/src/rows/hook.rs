//! The time of `crewbus hook` from its start to its exit, for the events that surround every tool call.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};
use crewbus_bench::{
    measure::{Caller, Contender, Options},
    report::Section,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::node::measure_beside_node;
use crate::{repository, systems::bus::Bus};

#[derive(Clone, Copy)]
enum HookEvent {
    BeforeFirstEdit,
    BeforeRepeatedEdit,
    BeforeShellCommand,
    AfterTool,
}

impl HookEvent {
    const ALL: [Self; 4] = [Self::BeforeFirstEdit, Self::BeforeRepeatedEdit, Self::BeforeShellCommand, Self::AfterTool];

    fn label(self) -> &'static str {
        match self {
            Self::BeforeFirstEdit => "hook, before a file's first edit",
            Self::BeforeRepeatedEdit => "hook, before a further edit",
            Self::BeforeShellCommand => "hook, before a shell command",
            Self::AfterTool => "hook, after a tool",
        }
    }

    /// The hook's input, as Claude Code sends it. `call_number` gives each first edit a file of its own.
    fn input(self, call_number: u64) -> Value {
        match self {
            Self::BeforeFirstEdit => before_tool("Edit", json!({ "file_path": format!("src/{call_number}.rs") })),
            Self::BeforeRepeatedEdit => before_tool("Edit", json!({ "file_path": "src/main.rs" })),
            Self::BeforeShellCommand => before_tool("Bash", json!({ "command": "cargo test 2>&1 | tail -20" })),
            Self::AfterTool => json!({ "hook_event_name": "PostToolUse", "tool_name": "Read" }),
        }
    }
}

fn before_tool(tool: &str, tool_input: Value) -> Value {
    json!({ "hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": tool_input })
}

/// One operation runs the hook once.
struct HookCaller {
    command: Command,
    event: HookEvent,
    calls: u64,
}

impl HookCaller {
    /// Runs the hook with this input, and returns what it printed.
    fn run_hook(&mut self, mut input: Value) -> Result<String> {
        input["session_id"] = json!("bench");
        let mut child = self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        child.stdin.take().expect("it is piped").write_all(input.to_string().as_bytes())?;
        Ok(String::from_utf8(child.wait_with_output()?.stdout)?)
    }
}

impl Caller for HookCaller {
    async fn run_once(&mut self) -> Result<()> {
        self.calls += 1;
        let output = self.run_hook(self.event.input(self.calls))?;
        ensure!(output.is_empty(), "the hook should print nothing, but printed {output}");
        Ok(())
    }
}

/// The bus and the repository of one contender, which must last until it has been measured.
struct Fixture {
    _bus: Bus,
    _repository: TempDir,
}

pub async fn measure(options: &Options) -> Result<Section> {
    let mut fixtures = Vec::new();
    let mut contenders = Vec::new();
    for event in HookEvent::ALL {
        let bus = Bus::up()?;
        let repository = repository::with_config("")?;
        let mut command = bus.command();
        command.current_dir(&repository).args(["hook", "claude-code"]);

        let mut caller = HookCaller { command, event, calls: 0 };
        let brief = caller.run_hook(json!({ "hook_event_name": "SessionStart" }))?;
        ensure!(brief.contains("You are claude-1"), "the session did not start: {brief}");

        contenders.push(Contender::new(event.label(), bus.processes(), vec![caller]));
        fixtures.push(Fixture { _bus: bus, _repository: repository });
    }
    measure_beside_node("A hook", contenders, options).await
}
