//! The status: what needs the Chief, and what the crew is doing.

mod attention;
mod change_watcher;
mod needs;
mod warnings;

use std::collections::BTreeMap;

use crewbus_nats::Client;
use crewbus_protocol::{
    Name, Refusal,
    delegation::{self, Board, FlakyCheck, StackSummary, TaskSummary, WatchBoard},
    entity::ListPolicies,
    lease::{self, Lease, Waiter},
    mail::{self, Conflict},
    registry,
    status::{self, Snapshot},
    task::TaskState,
};
use serde::Serialize;

use self::attention::Attention;
pub(crate) use self::needs::work_needs;
pub use self::{
    change_watcher::{ChangeWatcher, Changes},
    needs::{Need, NeedKind, describe_proposal},
};
use crate::{
    questions::{OpenQuestion, open_questions},
    target::{TargetFilter, target_of},
};

/// The state of the whole crew. Its JSON is what `crewbus status --json` prints.
#[derive(Serialize)]
pub struct Status {
    pub needs_you: Vec<Need>,
    pub warnings: Vec<String>,
    pub flaky: Vec<FlakyCheck>,
    /// How many tasks are in each state.
    pub tasks: BTreeMap<TaskState, usize>,
    /// The crew's work for each branch.
    pub stacks: Vec<StackSummary>,
    /// Those that most need attention come first.
    pub agents: Vec<Snapshot>,
    pub paused: Vec<Name>,
    pub claimed: Vec<TaskSummary>,
    pub leases: Vec<Lease>,
    pub waiters: Vec<Waiter>,
    /// How many unread messages each agent has.
    pub unread: BTreeMap<Name, usize>,
    pub conflicts: Vec<Conflict>,
    /// The pairs of agents whose mail was stopped, because they kept replying to each other without getting work done.
    pub loops: Vec<[Name; 2]>,
    #[serde(skip)]
    pub questions: Vec<OpenQuestion>,
    /// The submissions that wait for a person's verdict.
    #[serde(skip)]
    pub to_review: Vec<TaskSummary>,
    /// The agents in the registry.
    #[serde(skip)]
    pub registered: Vec<registry::Agent>,
}

impl Status {
    /// Asks all the services at once. `filter` narrows the questions, the tasks and the stacks.
    pub async fn gather(client: &Client, filter: &TargetFilter) -> Result<Self, Refusal> {
        let all_leases = lease::List::default();
        let (board, questions, policies, mut agents, registered, mail, leases) = tokio::try_join!(
            read_board(client, filter),
            open_questions(client, filter),
            client.call(&ListPolicies {}),
            client.list_all(|cursor| status::List { cursor }),
            client.list_all(|cursor| registry::List { cursor }),
            client.call(&mail::Summary {}),
            client.call(&all_leases),
        )?;

        agents.sort_by_key(Attention::of);
        let paused: Vec<_> =
            registered.iter().filter(|agent| agent.paused).map(|agent| agent.agent_id.clone()).collect();
        // A paused agent takes no work, and the Chief knows about it already.
        let is_paused = |agent: &Snapshot| paused.iter().any(|name| name.as_str() == agent.agent_id);
        let unpaused_agents: Vec<_> = agents.iter().filter(|agent| !is_paused(agent)).collect();

        let mut needs_you = work_needs(&questions, &board, &policies);
        needs_you.extend(needs::agent_needs(&unpaused_agents));
        let mut warnings = warnings::about_waiting_work(&board, &unpaused_agents, &paused);
        warnings.extend(warnings::about_stacks(&board.stacks, &unpaused_agents));
        warnings.extend(warnings::about_restricted_agents(&registered));
        if !filter.is_empty() && board.stacks.is_empty() && board.tasks.values().all(|count| *count == 0) {
            warnings.push("nothing is for that repository or branch; `crewbus status` shows them all".to_owned());
        }

        Ok(Self {
            needs_you,
            warnings,
            flaky: board.flaky,
            tasks: board.tasks,
            stacks: board.stacks,
            agents,
            paused,
            claimed: board.claimed,
            leases: leases.leases,
            waiters: leases.waiters,
            unread: mail.unread,
            conflicts: mail.conflicts,
            loops: mail.loops,
            questions,
            to_review: board.to_review,
            registered,
        })
    }
}

async fn read_board(client: &Client, filter: &TargetFilter) -> Result<Board, Refusal> {
    let mut board = client.call(&WatchBoard::default()).await?;
    if filter.is_empty() {
        return Ok(board);
    }

    board.tasks = TaskState::ALL.iter().map(|state| (*state, 0)).collect();
    for task in client.list_all(|cursor| delegation::List { state: None, cursor }).await? {
        if filter.includes(target_of(&task, &board.stacks).as_ref()) {
            *board.tasks.entry(task.state).or_default() += 1;
        }
    }
    board.stacks.retain(|stack| filter.includes(Some(&stack.target())));
    let Board { claimed, to_judge, to_review, stuck, held, red_bases, .. } = &mut board;
    for list in [claimed, to_judge, to_review, stuck, held, red_bases] {
        list.retain(|task| filter.includes(task.target.as_ref()));
    }
    Ok(board)
}
