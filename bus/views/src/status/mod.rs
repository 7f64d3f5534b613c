//! The status: what needs the Chief, and what the crew is doing.

mod attention;
mod change_watcher;
mod needs;
mod warnings;

use std::collections::BTreeMap;

use crewbus_nats::Client;
use crewbus_protocol::{
    Name, Refusal,
    delegation::{FlakyCheck, TaskSummary, WatchBoard},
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
    change_watcher::ChangeWatcher,
    needs::{Need, NeedKind, describe_proposal},
};
use crate::questions::{OpenQuestion, open_questions};

/// The state of the whole crew. Its JSON is what `crewbus status --json` prints.
#[derive(Serialize)]
pub struct Status {
    pub needs_you: Vec<Need>,
    pub warnings: Vec<String>,
    pub flaky: Vec<FlakyCheck>,
    /// How many tasks are in each state.
    pub tasks: BTreeMap<TaskState, usize>,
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
    /// The names in the registry.
    #[serde(skip)]
    pub registered: Vec<Name>,
}

impl Status {
    /// Asks all the services at once.
    pub async fn gather(client: &Client) -> Result<Self, Refusal> {
        let whole_board = WatchBoard::default();
        let all_leases = lease::List::default();
        let (board, questions, policies, mut agents, registered, mail, leases) = tokio::try_join!(
            client.call(&whole_board),
            open_questions(client),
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
        warnings.extend(warnings::about_restricted_agents(&registered));

        Ok(Self {
            needs_you,
            warnings,
            flaky: board.flaky,
            tasks: board.tasks,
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
            registered: registered.into_iter().map(|agent| agent.agent_id).collect(),
        })
    }
}
