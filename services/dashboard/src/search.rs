//! `/dashboard/search`: finds finished tasks, of which there may be too many for the page to hold.

use std::cmp::Reverse;

use axum::{Json, extract::Query};
use crewbus_http::incoming::{CallerClient, HttpRefusal};
use crewbus_protocol::{
    Name, Priority, Target, TaskId, Timestamp,
    delegation::List,
    task::{ShippingState, Task, TaskState},
};
use serde::{Deserialize, Serialize};

/// Only the newest matches are sent.
const MAX_MATCHES: usize = 1_000;

#[derive(Deserialize)]
pub struct SearchQuery {
    /// If absent, both `done` and `canceled`.
    state: Option<TaskState>,
    /// What the id, the title, the agent or the repository must contain, in any case.
    text: String,
}

/// `TaskRow` in `page/types.d.ts`.
#[derive(Serialize)]
pub struct FoundTask {
    id: TaskId,
    title: String,
    state: TaskState,
    /// The agent of its last attempt.
    holder: Option<Name>,
    priority: Priority,
    target: Option<Target>,
    shipping: Option<ShippingState>,
    reverted_by: Option<TaskId>,
    #[serde(skip)]
    created_at: Timestamp,
}

impl FoundTask {
    fn new(task: Task) -> Self {
        Self {
            holder: task.history.last().map(|attempt| attempt.agent.clone()),
            target: task.target(),
            id: task.id,
            title: task.title,
            state: task.state,
            priority: task.priority,
            shipping: task.shipping,
            reverted_by: task.reverted_by,
            created_at: task.created_at,
        }
    }

    fn contains(&self, lower_case_text: &str) -> bool {
        let holder = self.holder.as_ref().map_or("", Name::as_str);
        let target = self.target.as_ref().map(Target::to_string).unwrap_or_default();
        format!("{} {} {holder} {target}", self.id, self.title).to_lowercase().contains(lower_case_text)
    }
}

pub async fn finished_tasks(
    CallerClient(caller): CallerClient,
    Query(query): Query<SearchQuery>,
) -> Result<Json<Vec<FoundTask>>, HttpRefusal> {
    let client = caller?;
    let text = query.text.trim().to_lowercase();
    let mut matches = Vec::new();
    for state in query.state.map_or(vec![TaskState::Done, TaskState::Canceled], |state| vec![state]) {
        let mut cursor = None;
        loop {
            let page = client.call(&List { state: Some(state), cursor }).await?;
            matches.extend(page.tasks.into_iter().map(FoundTask::new).filter(|task| task.contains(&text)));
            matches.sort_by_key(|task| Reverse(task.created_at));
            matches.truncate(MAX_MATCHES);
            cursor = page.cursor;
            if cursor.is_none() {
                break;
            }
        }
    }
    Ok(Json(matches))
}
