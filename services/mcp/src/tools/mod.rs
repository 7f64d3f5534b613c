//! The table of tools.
//!
//! Each tool is a struct that holds its arguments, and has a method `run`. The doc comments of the struct and its
//! fields are the descriptions that the model reads. They take up context in every session, so they are short, and a
//! test limits their total size.

mod brief;
mod definition;
mod escalations;
mod leases;
mod mail;
mod memory;
mod models;
mod registered_tools;
mod task_json;
mod tasks;

use std::time::Duration;

use crewbus_protocol::{Code, Refusal, schema, shorten};
use rmcp::model::{JsonObject, Tool};
use serde_json::Value;

use crate::caller::Caller;

/// How long a tool call may take. Some harnesses give up on a call after a minute.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(50);
/// How long a tool may wait for something. This leaves time to answer before [`CALL_TIMEOUT`].
const MAX_WAIT_SECONDS: u64 = 45;
/// How much of an unknown tool's name is repeated in the error.
const MAX_QUOTED_NAME_CHARS: usize = 60;

/// The value is always a JSON object.
pub type ToolResult = Result<Value, Refusal>;

/// How long to wait, given a tool's argument `wait_seconds`. The default is not to wait.
fn wait_duration(wait_seconds: Option<u64>) -> Duration {
    Duration::from_secs(wait_seconds.unwrap_or(0).min(MAX_WAIT_SECONDS))
}

/// Defines `list` and `call` from a row for each tool.
macro_rules! tools {
    ($($name:literal $arguments:ty, read_only: $read_only:literal;)+) => {
        pub fn list() -> Vec<Tool> {
            vec![$(definition::define_tool::<$arguments>($name, $read_only),)+]
        }

        pub async fn call(name: &str, mut arguments: JsonObject, caller: &Caller) -> ToolResult {
            // Gemini CLI adds this to the arguments of every tool.
            arguments.remove("wait_for_previous");
            match name {
                $($name => schema::read::<$arguments>(&arguments.into())?.run(caller).await,)+
                _ => Err(unknown_tool(name)),
            }
        }
    };
}

tools! {
    "brief" brief::Brief, read_only: true;
    "task_list" tasks::List, read_only: true;
    "task_show" tasks::Show, read_only: true;
    "task_add" tasks::Add, read_only: false;
    "task_claim" tasks::Claim, read_only: false;
    "task_submit" tasks::Submit, read_only: false;
    "task_fail" tasks::Fail, read_only: false;
    "task_verify" tasks::Verify, read_only: false;
    "lease_acquire" leases::Acquire, read_only: false;
    "lease_release" leases::Release, read_only: false;
    "send" mail::SendMessage, read_only: false;
    "inbox" mail::Inbox, read_only: false;
    "escalate" escalations::Escalate, read_only: false;
    "decision" escalations::Decision, read_only: true;
    "tool_call" registered_tools::ToolCall, read_only: false;
    "record_decision" memory::RecordDecision, read_only: false;
    "memory" memory::Memory, read_only: false;
    "execute_agent" models::ExecuteAgent, read_only: false;
    "list_agents" models::ListAgents, read_only: true;
    "get_agent_memory" models::GetAgentMemory, read_only: true;
}

fn unknown_tool(name: &str) -> Refusal {
    Code::NotFound.because(format!("there is no tool {:?}", shorten(name, MAX_QUOTED_NAME_CHARS)))
}

/// Declares the structs of tools' arguments. Their doc comments are sent to the model.
macro_rules! arguments {
    ($($item:item)+) => {
        $(#[derive(serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        $item)+
    };
}
use arguments;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_wait_outlasts_a_call() {
        assert!(wait_duration(Some(u64::MAX)) < CALL_TIMEOUT);
    }
}
