//! Gives out a long list of tasks in pages.
//!
//! Making the list reads every total of its days. So the leader keeps it for the later pages, and makes it again only
//! if it has been dropped.

use std::collections::VecDeque;

use crewbus_protocol::{
    Refusal,
    usage::{CostOfTasks, TaskCosts},
};

const TASKS_PER_PAGE: usize = 500;
/// Beyond this, the oldest list is dropped.
const MAX_KEPT_LISTS: usize = 4;

#[derive(Default)]
pub struct RecentLists {
    lists: VecDeque<List>,
    last_id: u64,
}

struct List {
    id: u64,
    /// Without its cursor.
    request: CostOfTasks,
    costs: TaskCosts,
}

/// Written as `<list_id>:<start>`.
#[derive(Default)]
struct Cursor {
    list_id: u64,
    start: usize,
}

impl RecentLists {
    /// The page that the request's cursor points to, if its list is still here.
    pub fn next_page(&self, request: &CostOfTasks) -> Result<Option<TaskCosts>, Refusal> {
        let cursor = Cursor::of(request)?;
        let request = without_cursor(request);
        let list = self.lists.iter().find(|list| list.id == cursor.list_id && list.request == request);
        Ok(list.map(|list| list.page(cursor.start)))
    }

    /// The requested page of a list that has just been made.
    pub fn page_of(&mut self, costs: TaskCosts, request: &CostOfTasks) -> Result<TaskCosts, Refusal> {
        self.last_id += 1;
        let list = List { id: self.last_id, request: without_cursor(request), costs };
        let page = list.page(Cursor::of(request)?.start);
        if page.cursor.is_some() {
            self.lists.push_front(list);
            self.lists.truncate(MAX_KEPT_LISTS);
        }
        Ok(page)
    }
}

impl List {
    fn page(&self, start: usize) -> TaskCosts {
        let TaskCosts { workers, tasks, total, cursor: _ } = &self.costs;
        let end = start.saturating_add(TASKS_PER_PAGE);
        TaskCosts {
            workers: workers.clone(),
            tasks: tasks.iter().take(end).skip(start).cloned().collect(),
            cursor: (tasks.len() > end).then(|| format!("{}:{end}", self.id)),
            total: total.clone(),
        }
    }
}

impl Cursor {
    /// With no cursor, it is the start of a list that does not exist yet.
    fn of(request: &CostOfTasks) -> Result<Self, Refusal> {
        let Some(text) = &request.cursor else { return Ok(Self::default()) };
        let parse = || {
            let (list_id, start) = text.split_once(':')?;
            Some(Self { list_id: list_id.parse().ok()?, start: start.parse().ok()? })
        };
        parse().ok_or_else(|| Refusal::invalid("cursor", "it is not from this list"))
    }
}

fn without_cursor(request: &CostOfTasks) -> CostOfTasks {
    CostOfTasks { cursor: None, ..request.clone() }
}
