//! Reads a stack from the bus, and brings the ledger up to date with what has happened to it in git.
//!
//! A judge does this before each replay, and so do the Chief's own commands, which work without a judge.

mod convert;
mod landing;
mod mirror;
mod shipping;

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Repository, StackId,
    delegation::{Board, ShowStack, StackEntry, StackSummary, WatchBoard},
};

pub use self::{
    convert::convert_old_branch,
    landing::record_landings,
    mirror::mirror_head,
    shipping::{ShipLock, ShipOutcome, ship_if_ready},
};
use crate::session::call_with_retries;

/// A stack as the ledger has it at one moment.
pub struct Stack {
    pub summary: StackSummary,
    /// From the bottom up.
    pub tasks: Vec<StackEntry>,
}

impl Stack {
    pub async fn read(client: &Client, id: &StackId) -> Result<Self> {
        Self::read_list(client, id, false).await
    }

    /// Like [`Self::read`], with the tasks that have lately shipped from the stack in place of those that are in it.
    pub async fn read_shipped(client: &Client, id: &StackId) -> Result<Self> {
        Self::read_list(client, id, true).await
    }

    /// Reads every page, and starts again if the stack changes in between.
    async fn read_list(client: &Client, id: &StackId, shipped: bool) -> Result<Self> {
        let request = |cursor| ShowStack { stack: id.clone(), shipped, cursor };
        'from_the_start: loop {
            let first_page = call_with_retries(client, &request(None)).await?;
            let mut stack = Self { summary: first_page.stack, tasks: first_page.tasks };
            let mut cursor = first_page.cursor;
            while cursor.is_some() {
                let page = call_with_retries(client, &request(cursor)).await?;
                if page.stack != stack.summary {
                    continue 'from_the_start;
                }
                stack.tasks.extend(page.tasks);
                cursor = page.cursor;
            }
            return Ok(stack);
        }
    }

    /// One line for each approved task that has had to stay behind, with a line break before it.
    pub fn describe_tasks_that_stayed(&self) -> String {
        let describe =
            |task: &StackEntry| Some(format!("\n{} stays behind, because {}.", task.id, task.stayed_because.as_ref()?));
        self.tasks.iter().filter_map(describe).collect()
    }

    /// The tasks that shipping the offer would bring: its own, and all that lie beneath them.
    pub fn offered_part(&self) -> &[StackEntry] {
        let length = self.tasks.iter().rposition(|task| task.is_offered).map_or(0, |last| last + 1);
        &self.tasks[..length]
    }
}

/// Reads the current board of a repository.
pub async fn read_board(client: &Client, repository: &Repository) -> Result<Board> {
    let request = WatchBoard { repository: Some(repository.clone()), ..WatchBoard::default() };
    Ok(client.call(&request).await?)
}
