//! The status: what needs the Chief, and what the crew is doing.

mod changes;
mod needs;

use std::collections::BTreeMap;

use crewbus_nats::Client;
use crewbus_protocol::{
    Name, Refusal,
    delegation::{Board, FlakyCheck, TaskSummary, WatchBoard},
    entity::ListPolicies,
    lease::{self, Lease, Leases, Waiter},
    mail::{Conflict, Summary},
    registry,
    status::{self, Snapshot},
    task::TaskState,
};
use serde::Serialize;

pub use self::{
    changes::Changes,
    needs::{Need, describe_proposal, needs},
};
use crate::questions::{OpenQuestion, open_questions};

#[derive(Serialize)]
pub struct Status {
    pub needs_you: Vec<Need>,
    pub warnings: Vec<String>,
    pub flaky: Vec<FlakyCheck>,
    pub tasks: BTreeMap<TaskState, usize>,
    /// Those who most need attention come first.
    pub agents: Vec<Snapshot>,
    pub paused: Vec<Name>,
    pub claimed: Vec<TaskSummary>,
    pub leases: Vec<Lease>,
    pub waiters: Vec<Waiter>,
    pub unread: BTreeMap<Name, usize>,
    pub conflicts: Vec<Conflict>,
    pub loops: Vec<[Name; 2]>,
    #[serde(skip)]
    pub questions: Vec<OpenQuestion>,
    #[serde(skip)]
    pub to_review: Vec<TaskSummary>,
    #[serde(skip)]
    pub registered: Vec<Name>,
}

pub async fn gather(client: &Client) -> Result<Status, Refusal> {
    let (whole_board, all_leases) = (WatchBoard::default(), lease::List::default());
    let (board, questions, policies, mut agents, registered, mail, Leases { leases, waiters, .. }) = tokio::try_join!(
        client.call(&whole_board),
        open_questions(client),
        client.call(&ListPolicies {}),
        client.list_all(|cursor| status::List { cursor }),
        client.list_all(|cursor| registry::List { cursor }),
        client.call(&Summary {}),
        client.call(&all_leases),
    )?;
    agents.sort_by_key(needs::attention);
    let paused: Vec<_> = registered.iter().filter(|agent| agent.paused).map(|agent| agent.agent_id.clone()).collect();
    let (mut needs_you, mut warnings) =
        (needs(&questions, &board, &policies), needs::warnings(&board, &agents, &paused));
    warnings.extend(needs::standing(&registered));
    needs_you.extend(needs::stuck_agents(&agents, &paused));
    let Board { tasks, claimed, flaky, to_review, .. } = board;
    let registered = registered.into_iter().map(|agent| agent.agent_id).collect();
    let (unread, conflicts, loops) = (mail.unread, mail.conflicts, mail.loops);
    Ok(Status {
        needs_you,
        warnings,
        flaky,
        tasks,
        agents,
        paused,
        claimed,
        leases,
        waiters,
        unread,
        conflicts,
        loops,
        questions,
        to_review,
        registered,
    })
}
