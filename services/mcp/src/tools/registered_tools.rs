//! The tool `tool_call`, which lists and calls the tools that are registered on the bus.

use crewbus_nats::Client;
use crewbus_protocol::{
    invoker::{Finish, Invoke, REPLY_TIMEOUT},
    tools::{List, ToolListing, ToolRef, ToolStatus},
};
use serde_json::{Map, Value, json};

use super::{ToolResult, arguments};
use crate::caller::Caller;

arguments! {
    /// Call a tool of your tool set. With no `tool`, list them.
    pub struct ToolCall {
        #[schemars(with = "Option<String>")]
        tool: Option<ToolRef>,
        #[serde(default)]
        input: Map<String, Value>,
        // This is left out of the schema to save tokens. The one result that calls for it explains it.
        #[schemars(skip)]
        call_id: Option<String>,
    }
}

impl ToolCall {
    pub async fn run(self, caller: &Caller) -> ToolResult {
        let client = &caller.client;
        if let Some(call_id) = self.call_id {
            return finish_call(call_id, self.input.into(), client).await;
        }
        match self.tool {
            Some(tool) => invoke(tool, self.input.into(), client).await,
            None => list_tools(client).await,
        }
    }
}

async fn list_tools(client: &Client) -> ToolResult {
    let mut tools = Vec::new();
    for ToolListing { tool, status, .. } in client.list_all(|cursor| List { cursor }).await? {
        if status != ToolStatus::Retired {
            tools.push(json!({ "tool": tool.tool_id, "description": tool.description, "input": tool.input_schema }));
        }
    }
    Ok(json!({ "tools": tools }))
}

async fn invoke(tool: ToolRef, input: Value, client: &Client) -> ToolResult {
    let request = Invoke { tool, input, client: Some("mcp".parse().expect("it is a valid client name")) };
    let reply = client.clone().without_rate_limit_retries().wait(&request, REPLY_TIMEOUT).await?;

    let mut result = json!(reply);
    if reply.run.is_some() {
        result["next"] =
            json!("Run it in your runtime. Then call tool_call with this `call_id`, and the output as `input`.");
    }
    Ok(result)
}

/// Reports the output of a tool that the agent has run itself.
async fn finish_call(call_id: String, output: Value, client: &Client) -> ToolResult {
    let reply = client.call(&Finish { call_id, output, error: None }).await?;
    Ok(json!(reply))
}
