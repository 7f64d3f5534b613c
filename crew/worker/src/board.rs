//! Watches the board, which is the `delegation` service's summary of one repository's tasks.
//!
//! For `--until-idle`, it also notices when tasks are waiting for a worker or a judge that is not running.

use std::time::{Duration, Instant};

use crewbus_nats::{Client, retry_transient};
use crewbus_protocol::{
    Code, Refusal,
    capability::JUDGE_CAPABILITY,
    delegation::{Board, WatchBoard},
    format_duration,
    status::{self, Snapshot},
};

use crate::context::WorkerContext;

/// The bounds on how long one request waits for the board to change.
const MIN_WAIT: Duration = Duration::from_millis(100);
const MAX_WAIT: Duration = Duration::from_secs(3);

/// When a worker or a judge exits by itself.
#[derive(Clone, Copy)]
pub struct IdleOptions {
    /// Whether to exit once no unfinished task can move without the Chief.
    pub until_idle: bool,
    /// With `until_idle`, how long tasks may wait for a worker or a judge that is not running.
    pub missing_agent_timeout: Duration,
}

/// Follows the board of one repository.
pub struct BoardWatcher {
    client: Client,
    idle: IdleOptions,
    /// It holds the version of the last board.
    request: WatchBoard,
    changed_at: Instant,
}

impl BoardWatcher {
    pub fn new(client: &Client, context: &WorkerContext, idle: IdleOptions) -> Self {
        let repository = Some(context.repository.clone());
        let request = WatchBoard { repository, base: context.only_branch.clone(), ..WatchBoard::default() };
        Self { client: client.clone(), idle, request, changed_at: Instant::now() }
    }

    pub fn exits_when_idle(&self) -> bool {
        self.idle.until_idle
    }

    /// Makes the next call of [`Self::next`] return at once, whether or not the board has changed.
    pub fn refresh(&mut self) {
        self.request.version = None;
    }

    /// Returns the current board on the first call, and on later calls waits for it to change.
    ///
    /// It also returns an unchanged board every few seconds. Pausing an agent, or a new commit of the owner's, changes
    /// what can move without changing the board's version.
    pub async fn next(&mut self) -> Result<Board, Refusal> {
        let wait = self.idle.missing_agent_timeout.clamp(MIN_WAIT, MAX_WAIT);
        let activity = format!("[{}] watching the tasks", self.client.me());
        let board = retry_transient(&activity, || self.client.wait(&self.request, wait)).await?;

        if self.request.version != Some(board.version) {
            self.request.version = Some(board.version);
            self.changed_at = Instant::now();
        } else if self.idle.until_idle && self.changed_at.elapsed() >= self.idle.missing_agent_timeout {
            self.refuse_if_an_agent_is_missing(&board).await?;
        }
        Ok(board)
    }

    async fn refuse_if_an_agent_is_missing(&self, board: &Board) -> Result<(), Refusal> {
        if board.is_idle() || board.is_worked_on() || board.waits_for_lease {
            return Ok(());
        }

        // A worker that could take a waiting task would have claimed it by now, but a judge may be running a check.
        let activity = format!("[{}] listing the agents", self.client.me());
        let agents = retry_transient(&activity, || self.client.list_all(|cursor| status::List { cursor })).await?;
        if !board.to_judge.is_empty() && agents.iter().any(is_busy_judge) {
            return Ok(());
        }

        let waited = format_duration(self.idle.missing_agent_timeout);
        let missing = describe_missing_agents(board);
        Err(Code::NothingReady.because(format!(
            "the remaining tasks have waited {waited} for {missing}, and none that can take them is running"
        )))
    }
}

fn is_busy_judge(agent: &Snapshot) -> bool {
    agent.lifecycle == "busy" && agent.capabilities.iter().any(|capability| capability == JUDGE_CAPABILITY)
}

/// Names each agent that tasks are waiting for, with the command that starts it.
fn describe_missing_agents(board: &Board) -> String {
    let mut missing = Vec::new();
    if !board.to_judge.is_empty() {
        missing.push("a judge (`crewbus judge`)".to_owned());
    }
    if board.wants_any_worker {
        missing.push("a worker (`crewbus work NAME -- COMMAND`)".to_owned());
    }
    for name in &board.wants_workers {
        missing.push(format!("{name} (`crewbus work {name} -- COMMAND`)"));
    }
    missing.join(" or ")
}
