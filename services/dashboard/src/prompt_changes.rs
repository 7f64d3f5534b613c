//! `/dashboard/prompt-changes`: two versions of a prompt, line by line, with the lines that differ marked.

use std::time::Duration;

use axum::{Json, extract::Query};
use crewbus_http::incoming::{CallerClient, HttpRefusal};
use crewbus_protocol::{Label, prompts::ShowText};
use serde::{Deserialize, Serialize};
use similar::{ChangeTag, TextDiff};

/// After this long, the comparison settles for marking more lines than it need.
const TIME_LIMIT: Duration = Duration::from_millis(200);

#[derive(Deserialize)]
pub struct VersionsQuery {
    prompt_id: Label,
    left: u32,
    right: u32,
}

/// `PromptChanges` in `page/types.d.ts`.
#[derive(Default, Serialize)]
pub struct PromptChanges {
    left: Vec<Line>,
    right: Vec<Line>,
}

#[derive(Clone, Serialize)]
struct Line {
    text: String,
    /// A line that has moved is changed on both sides.
    is_changed: bool,
}

pub async fn compare(
    CallerClient(caller): CallerClient,
    Query(VersionsQuery { prompt_id, left, right }): Query<VersionsQuery>,
) -> Result<Json<PromptChanges>, HttpRefusal> {
    let client = caller?;
    let left_text = client.call(&ShowText { prompt_id: prompt_id.clone(), version: left }).await?.text;
    let right_text = client.call(&ShowText { prompt_id, version: right }).await?.text;
    let left_lines: Vec<&str> = left_text.lines().collect();
    let right_lines: Vec<&str> = right_text.lines().collect();

    let mut changes = PromptChanges::default();
    for change in TextDiff::configure().timeout(TIME_LIMIT).diff_slices(&left_lines, &right_lines).iter_all_changes() {
        let line = Line { text: change.value().to_owned(), is_changed: change.tag() != ChangeTag::Equal };
        if change.tag() != ChangeTag::Insert {
            changes.left.push(line.clone());
        }
        if change.tag() != ChangeTag::Delete {
            changes.right.push(line);
        }
    }
    Ok(Json(changes))
}
