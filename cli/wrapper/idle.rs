//! `--until-idle`: tells "nothing more can move" from "the one who should move it is not there".

use std::time::{Duration, Instant};

use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal, Repository,
    delegation::{Board, Watch},
    spoken,
    status::{self, Snapshot},
};

use super::{judge::JUDGE, persist};
use crate::input;

#[derive(Clone, Copy, clap::Args)]
pub struct Until {
    /// Exit once no unfinished task can move without the Chief
    #[arg(long)]
    until_idle: bool,
    /// With --until-idle, exit 3 when tasks have waited this long for a worker or judge that is not there
    #[arg(long, default_value = "60s", value_name = "DURATION", value_parser = input::duration)]
    patience: Duration,
}

/// Follows the board of one repository.
pub struct Lookout {
    client: Client,
    until: Until,
    watch: Watch,
    changed: Instant,
}

impl Lookout {
    pub fn new(client: &Client, repository: &Repository, until: Until) -> Self {
        let watch = Watch { repository: Some(repository.clone()), ..Watch::default() };
        Self { client: client.clone(), until, watch, changed: Instant::now() }
    }

    pub fn is_wanted(&self) -> bool {
        self.until.until_idle
    }

    pub fn is_over(&self, board: &Board) -> bool {
        self.until.until_idle && board.is_idle()
    }

    /// Has the next board come at once.
    pub fn forget(&mut self) {
        self.watch.version = None;
    }

    /// The board as it is now, and after that each time it changes. Now and then it comes unchanged, since a pause
    /// or a new commit of the user's changes what can move and leaves the board alone.
    pub async fn next(&mut self) -> Result<Board, Refusal> {
        let wait = self.until.patience.clamp(Duration::from_millis(100), Duration::from_secs(3));
        let board = persist(async || self.client.wait(&self.watch, wait).await).await?;
        if self.watch.version.replace(board.version) != Some(board.version) {
            self.changed = Instant::now();
        } else if self.until.until_idle && self.changed.elapsed() >= self.until.patience {
            self.refuse_if_deserted(&board).await?;
        }
        Ok(board)
    }

    async fn refuse_if_deserted(&self, board: &Board) -> Result<(), Refusal> {
        if board.is_idle() || board.is_worked_on() || board.waits_for_lease {
            return Ok(());
        }
        // A worker that could take what waits would have claimed it by now. A judge may be in the middle of a check.
        let agents = persist(async || self.client.all(|cursor| status::List { cursor }).await).await?;
        let is_judging =
            |agent: &Snapshot| agent.lifecycle == "busy" && agent.capabilities.iter().any(|own| own == JUDGE);
        if !board.to_judge.is_empty() && agents.iter().any(is_judging) {
            return Ok(());
        }
        let mut missing = Vec::new();
        missing.extend((!board.to_judge.is_empty()).then(|| "a judge (`crewbus judge`)".to_owned()));
        missing.extend(board.wants_any_worker.then(|| "a worker (`crewbus work NAME -- COMMAND`)".to_owned()));
        missing.extend(board.wants_workers.iter().map(|name| format!("{name} (`crewbus work {name} -- COMMAND`)")));
        let waited = spoken(self.until.patience);
        Err(Code::NothingReady.because(format!(
            "the remaining tasks have waited {waited} for {}, and none that can take them is running",
            missing.join(" or ")
        )))
    }
}
