//! The tool `brief`.

use crewbus_views::agent_brief::agent_brief;
use serde_json::json;

use super::{ToolResult, arguments};
use crate::caller::Caller;

arguments! {
    /// Your name, tasks, leases, mail and questions.
    pub struct Brief {}
}

impl Brief {
    pub async fn run(self, caller: &Caller) -> ToolResult {
        let text = agent_brief(&caller.client).await?;
        Ok(json!({ "text": text }))
    }
}
