//! `crewbus hook` from its start to its exit, at the events that come round every tool call.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::check::beside_node;
use crate::{
    load::{Contender, Plan, Work},
    report::Section,
    repository,
    systems::bus::Bus,
};

struct Hook {
    command: Command,
    /// The input of the nth call.
    input: fn(u64) -> Value,
    calls: u64,
}

impl Hook {
    fn call(&mut self, mut input: Value) -> Result<String> {
        input["session_id"] = json!("bench");
        let mut child = self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        child.stdin.take().expect("it is piped").write_all(input.to_string().as_bytes())?;
        Ok(String::from_utf8(child.wait_with_output()?.stdout)?)
    }
}

impl Work for Hook {
    async fn once(&mut self) -> Result<()> {
        self.calls += 1;
        let said = self.call((self.input)(self.calls))?;
        ensure!(said.is_empty(), "the hook said {said}");
        Ok(())
    }
}

fn before(tool: &str, input: Value) -> Value {
    json!({ "hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": input })
}

type Case = (&'static str, fn(u64) -> Value);

const CASES: [Case; 4] = [
    ("hook, before a file's first edit", |n| before("Edit", json!({ "file_path": format!("src/{n}.rs") }))),
    ("hook, before a further edit", |_| before("Edit", json!({ "file_path": "src/main.rs" }))),
    ("hook, before a shell command", |_| before("Bash", json!({ "command": "cargo test 2>&1 | tail -20" }))),
    ("hook, after a tool", |_| json!({ "hook_event_name": "PostToolUse", "tool_name": "Read" })),
];

pub async fn measure(plan: &Plan) -> Result<Section> {
    let (mut kept, mut contenders) = (Vec::new(), Vec::new());
    for (name, input) in CASES {
        let (bus, repository) = (Bus::up()?, repository::with_config("")?);
        let mut hook = Hook { command: bus.command(), input, calls: 0 };
        hook.command.current_dir(&repository).args(["hook", "claude-code"]);
        let brief = hook.call(json!({ "hook_event_name": "SessionStart" }))?;
        ensure!(brief.contains("You are claude-1"), "the session did not start: {brief}");
        contenders.push(Contender::new(name, bus.processes(), vec![hook]));
        kept.push((bus, repository));
    }
    beside_node("A hook", contenders, plan).await
}
