//! Records the usage of the harnesses that a process runs in a slot, while it runs.
//!
//! A thread reads the usage, and a task sends it to the bus. Both outlive their [`UsageMeter`] for as long as they need,
//! so the usage is recorded however the process ends.

mod outbox;

use std::{
    path::Path,
    sync::mpsc::{self, RecvTimeoutError},
    time::{Duration, Instant},
};

use crewbus_exec::Launch;
use crewbus_harness::{Harness, SessionFolder, UsageReader, UsageRecord};
use crewbus_nats::Client;
use crewbus_protocol::usage::{Sample, TokenCounts};
use tokio::{
    sync::{oneshot, watch},
    task::JoinHandle,
    time::timeout,
};

use self::outbox::Outbox;
use crate::heartbeat::StatusReporter;

/// How often the session files are read.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long the end of a run waits for the bus to record its usage. After that it is sent in the background.
const SEND_TIMEOUT: Duration = Duration::from_secs(2);

/// Who is charged, and for what.
pub struct Account {
    pub client: Client,
    /// A sample with no usage, whose labels every sample gets.
    pub labels: Sample,
    /// The agent's heartbeats, if they are to show what it has used.
    pub status: Option<StatusReporter>,
}

pub struct UsageMeter {
    inputs: mpsc::Sender<Input>,
    summary: oneshot::Receiver<UsageSummary>,
    over_budget: watch::Receiver<Option<String>>,
    sending_task: JoinHandle<()>,
}

/// Passes what a harness prints about its usage to a meter, from any thread.
#[derive(Clone)]
pub struct PrintedUsage {
    harness: Harness,
    inputs: mpsc::Sender<Input>,
}

/// What one run has used.
#[derive(Default)]
pub struct UsageSummary {
    pub tokens: TokenCounts,
    /// Why some usage may have been missed.
    pub problems: Vec<String>,
}

enum Input {
    Printed(Harness, Vec<UsageRecord>),
    /// The sender is dropped when the files have been read.
    ReadFiles(oneshot::Sender<()>),
    Finish,
}

/// A reader for every harness that `launch` may run, since any command can start one. Make it before the launch.
pub fn reader_for(launch: &Launch) -> UsageReader {
    let slot = &launch.confinement.slot;
    let mut reader = UsageReader::new(&slot.tree());
    for harness in Harness::ALL {
        if launch.confinement.sandbox.is_enabled() {
            reader.watch(harness, session_folder(launch, &slot.home().join(harness.sessions_in_home())));
        } else if let Some(folder) = harness.owner_sessions() {
            reader.watch(harness, SessionFolder::Shared(folder));
        }
    }
    reader
}

/// Says whether `launch` has a folder of sessions to itself.
pub fn session_folder(launch: &Launch, folder: &Path) -> SessionFolder {
    let root = &launch.confinement.slot.root;
    match folder.strip_prefix(root) {
        Ok(path) if launch.confinement.sandbox.is_enabled() => {
            SessionFolder::Private { root: root.clone(), path: path.to_owned() }
        }
        // Without a sandbox, even a folder in the slot can be a link to the owner's.
        _ => SessionFolder::Shared(folder.to_owned()),
    }
}

impl UsageMeter {
    pub fn start(reader: UsageReader, launch: &Launch, account: Account) -> Self {
        let (inputs, input_receiver) = mpsc::channel();
        let (summary_sender, summary) = oneshot::channel();
        let (budget_sender, over_budget) = watch::channel(None);

        let (outbox, sender) = Outbox::open(&launch.confinement.slot, account.client, account.status);
        let sending_task = tokio::spawn(sender.send_all(budget_sender));
        std::thread::spawn(move || {
            // Nobody waits for the summary if the meter has been dropped.
            _ = summary_sender.send(read_usage(reader, &input_receiver, outbox, &account.labels));
        });
        Self { inputs, summary, over_budget, sending_task }
    }

    pub fn printed_usage(&self, harness: Harness) -> PrintedUsage {
        PrintedUsage { harness, inputs: self.inputs.clone() }
    }

    /// Waits until the bus answers a report by saying that a budget is spent, and returns its reason. It is safe to
    /// cancel.
    pub async fn budget_spent(&mut self) -> String {
        while self.over_budget.changed().await.is_ok() {
            if let Some(reason) = self.over_budget.borrow_and_update().clone() {
                return reason;
            }
        }
        std::future::pending().await
    }

    /// Reads the session files to their ends. Call it when the process has ended, before the slot's home is cleared.
    pub async fn read_files(&self) {
        let (done, has_read) = oneshot::channel();
        send(&self.inputs, Input::ReadFiles(done));
        // The only answer is that the sender is dropped.
        _ = has_read.await;
    }

    /// Records the rest. Call it when all of the process's output has been read.
    pub async fn finish(mut self) -> UsageSummary {
        send(&self.inputs, Input::Finish);
        let mut summary = (&mut self.summary).await.expect("reading usage does not panic");
        if timeout(SEND_TIMEOUT, &mut self.sending_task).await.is_err() {
            summary.problems.push("the bus has not recorded all of its usage yet, so that is sent again".to_owned());
        }
        summary
    }
}

impl Drop for UsageMeter {
    fn drop(&mut self) {
        send(&self.inputs, Input::Finish);
    }
}

impl PrintedUsage {
    pub fn add(&self, records: Vec<UsageRecord>) {
        if !records.is_empty() {
            send(&self.inputs, Input::Printed(self.harness, records));
        }
    }
}

impl UsageSummary {
    /// The lines for a log. There are none if nothing was used or missed.
    pub fn describe(&self) -> Vec<String> {
        let TokenCounts { tokens_in, tokens_out, tokens_cache_read, .. } = self.tokens;
        let mut lines = self.problems.clone();
        if !self.tokens.is_zero() {
            lines.push(format!("used {tokens_in} tokens in ({tokens_cache_read} from the cache) and {tokens_out} out"));
        }
        lines
    }
}

fn send(inputs: &mpsc::Sender<Input>, input: Input) {
    // This fails only when the thread has finished, and so has nothing left to do.
    _ = inputs.send(input);
}

/// The body of the thread.
fn read_usage(
    mut reader: UsageReader,
    inputs: &mpsc::Receiver<Input>,
    outbox: Outbox,
    labels: &Sample,
) -> UsageSummary {
    let mut tokens = TokenCounts::default();
    let mut next_poll = Instant::now();
    let mut has_read_files = false;
    let mut is_finished = false;
    while !is_finished {
        match inputs.recv_timeout(POLL_INTERVAL) {
            Ok(Input::Printed(harness, records)) => reader.add_printed(harness, records),
            Ok(Input::ReadFiles(_done)) => {
                reader.read_files_to_end();
                has_read_files = true;
            }
            Ok(Input::Finish) | Err(RecvTimeoutError::Disconnected) => {
                if !has_read_files {
                    reader.read_files_to_end();
                }
                reader.finish();
                is_finished = true;
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
        if !has_read_files && !is_finished && Instant::now() >= next_poll {
            reader.poll_files();
            next_poll = Instant::now() + POLL_INTERVAL;
        }

        let mut samples = reader.take_samples();
        for sample in &mut samples {
            tokens += sample.usage.tokens;
            sample.kind.clone_from(&labels.kind);
            sample.task_id.clone_from(&labels.task_id);
            sample.fence = labels.fence;
        }
        outbox.add(&samples);
    }
    UsageSummary { tokens, problems: reader.problems() }
}
