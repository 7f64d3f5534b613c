//! `--until-idle`: tells "nothing more can move" from "the one who should move it is not there".

use std::time::{Duration, Instant};

use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal, Repository,
    delegation::{Board, Watch},
    spoken,
    status::{self, Snapshot},
};

use crate::{judge::JUDGE, retry_transient};

#[derive(Clone, Copy)]
pub struct IdleOptions {
    /// Whether to exit once no unfinished task can move without the Chief.
    pub until_idle: bool,
    /// Then, how long tasks may wait for a worker or a judge that is not there.
    pub patience: Duration,
}

/// Follows the board of one repository.
pub struct BoardWatcher {
    client: Client,
    idle: IdleOptions,
    watch: Watch,
    changed: Instant,
}

impl BoardWatcher {
    pub fn new(client: &Client, repository: &Repository, idle: IdleOptions) -> Self {
        let watch = Watch { repository: Some(repository.clone()), ..Watch::default() };
        Self { client: client.clone(), idle, watch, changed: Instant::now() }
    }

    pub fn exits_when_idle(&self) -> bool {
        self.idle.until_idle
    }

    /// Has the next board come at once.
    pub fn forget(&mut self) {
        self.watch.version = None;
    }

    /// The board as it is now, and after that each time it changes. Now and then it comes unchanged, since a pause
    /// or a new commit of the user's changes what can move and leaves the board alone.
    pub async fn next(&mut self) -> Result<Board, Refusal> {
        let wait = self.idle.patience.clamp(Duration::from_millis(100), Duration::from_secs(3));
        let board = retry_transient(async || self.client.wait(&self.watch, wait).await).await?;
        if self.watch.version.replace(board.version) != Some(board.version) {
            self.changed = Instant::now();
        } else if self.idle.until_idle && self.changed.elapsed() >= self.idle.patience {
            self.refuse_if_nobody_is_there(&board).await?;
        }
        Ok(board)
    }

    async fn refuse_if_nobody_is_there(&self, board: &Board) -> Result<(), Refusal> {
        if board.is_idle() || board.is_worked_on() || board.waits_for_lease {
            return Ok(());
        }
        // A worker that could take what waits would have claimed it by now. A judge may be in the middle of a check.
        let agents = retry_transient(async || self.client.all(|cursor| status::List { cursor }).await).await?;
        let is_judging =
            |agent: &Snapshot| agent.lifecycle == "busy" && agent.capabilities.iter().any(|own| own == JUDGE);
        if !board.to_judge.is_empty() && agents.iter().any(is_judging) {
            return Ok(());
        }
        let mut missing = Vec::new();
        missing.extend((!board.to_judge.is_empty()).then(|| "a judge (`crewbus judge`)".to_owned()));
        missing.extend(board.wants_any_worker.then(|| "a worker (`crewbus work NAME -- COMMAND`)".to_owned()));
        missing.extend(board.wants_workers.iter().map(|name| format!("{name} (`crewbus work {name} -- COMMAND`)")));
        let waited = spoken(self.idle.patience);
        Err(Code::NothingReady.because(format!(
            "the remaining tasks have waited {waited} for {}, and none that can take them is running",
            missing.join(" or ")
        )))
    }
}
