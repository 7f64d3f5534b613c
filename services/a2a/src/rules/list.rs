//! Lists a caller's inbound tasks, open and ended alike, with the one that changed last at the top.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Refusal, TaskId, Timestamp,
    a2a::{InboundTask, InboundTasks, List, Stage},
};
use crewbus_replica::{Context, Outcome, Reply, paginate};
use serde::{Deserialize, Serialize};

use super::{A2aAdapter, archive_keys};

/// How many of a caller's ended tasks a list reaches back to. Older ones can still be read by id.
const MAX_LISTED_ENDED_TASKS: usize = 10_000;
const DEFAULT_PAGE_SIZE: usize = 50;

/// What a list needs to know to filter a task. It is archived beside each task that has ended.
#[derive(Serialize, Deserialize)]
pub struct ListEntry {
    id: TaskId,
    context_id: String,
    stage: Stage,
    #[serde(rename = "at")]
    changed_at: Timestamp,
}

impl ListEntry {
    pub fn of(task: &InboundTask) -> Self {
        Self {
            id: task.id.clone(),
            context_id: task.context_id.clone(),
            stage: task.stage(),
            changed_at: task.latest().at,
        }
    }

    fn matches(&self, request: &List) -> bool {
        request.context_id.as_ref().is_none_or(|context_id| *context_id == self.context_id)
            && request.stage.as_ref().is_none_or(|stage| stage == self.stage.as_str())
            && request.after.is_none_or(|after| self.changed_at >= after)
    }
}

impl A2aAdapter {
    /// A cursor is the archive key of the last entry on a page, without the prefix that names the caller.
    pub(super) fn list(&self, request: &List, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        if request.cursor.as_deref().is_some_and(|cursor| !is_valid_cursor(cursor)) {
            return Err(Refusal::invalid("pageToken", "it must be the nextPageToken of the previous page"));
        }

        let prefix = archive_keys::list_prefix(cx.caller_name());
        let mut entries = self.list_entries(&prefix, cx)?;
        entries.retain(|_, entry| entry.matches(request));

        let mut remaining = Vec::new();
        for (key, entry) in &entries {
            let position = &key[prefix.len()..];
            if request.cursor.as_deref().is_none_or(|cursor| position > cursor) {
                remaining.push((position, &entry.id));
            }
        }

        let mut candidates = Vec::new();
        for &(position, id) in remaining.iter().take(request.page_size.unwrap_or(DEFAULT_PAGE_SIZE)) {
            candidates.push((position, self.find_task(id, &cx.archive)?));
        }
        // Large tasks can fill a reply before the page size is reached.
        let tasks = paginate(candidates.into_iter()).items;

        let mut cursor = None;
        if tasks.len() < remaining.len() {
            let (last_position, _) = remaining[tasks.len() - 1];
            cursor = Some(last_position.to_owned());
        }
        Reply::success(&InboundTasks { tasks, cursor, total: entries.len() }).into()
    }

    /// The entries of the caller's tasks, by archive key.
    fn list_entries(&self, prefix: &str, cx: &Context<Self>) -> Result<BTreeMap<String, ListEntry>, Refusal> {
        // In every key a digit follows the prefix, and `~` sorts after the digits.
        let ended = cx.archive.between(prefix, &format!("{prefix}~"), MAX_LISTED_ENDED_TASKS)?;
        let mut entries = BTreeMap::from_iter(ended);
        for task in self.inbound_tasks.values() {
            if task.caller == *cx.caller_name() {
                entries.insert(archive_keys::list_entry(task), ListEntry::of(task));
            }
        }
        Ok(entries)
    }
}

fn is_valid_cursor(cursor: &str) -> bool {
    cursor.find(|c: char| !c.is_ascii_digit()) == Some(archive_keys::LIST_TIME_DIGITS)
}
