//! `crewbus task logs`: prints the transcripts of a task's attempts, each followed by the output of its checks.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Fence, Name, Refusal, TaskId,
    artifacts::{Artifact, Read},
    delegation::Show,
    task::Task,
};
use crewbus_views::artifacts::read_page;
use serde::Serialize;
use serde_json::json;

use crate::{
    output::{BOLD, listing, paint, sanitize_line},
    session::Session,
};

const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// A follower reads an attempt this many more times after it has ended, since its worker may still be sending lines.
const READS_AFTER_END: u32 = 3;

/// Some whole lines from the logs of one attempt.
#[derive(Serialize)]
struct LogChunk {
    fence: Fence,
    agent: Name,
    text: String,
    /// Whether nothing of the attempt has been printed before.
    #[serde(skip)]
    is_first: bool,
}

/// How far one attempt's logs have been read.
struct AttemptLogs {
    agent: Name,
    /// For each log, the request that reads what comes next.
    next_reads: [Read; 2],
    has_printed: bool,
    reads_since_end: u32,
}

impl AttemptLogs {
    fn new(id: &TaskId, fence: Fence, agent: &Name) -> Self {
        let next_reads =
            [Artifact::Transcript { fence }, Artifact::Checks { fence }].map(|log| Read::page(id, &log, 0));
        Self { agent: agent.clone(), next_reads, has_printed: false, reads_since_end: 0 }
    }

    /// Adds the new lines to `text`. If that fails, those that it has added are not read again.
    async fn read_new(&mut self, client: &Client, text: &mut String) -> Result<(), Refusal> {
        for next_read in &mut self.next_reads {
            while let Some(page) = read_page(client, next_read).await? {
                *text += &page.text;
                if next_read.page + 1 >= page.pages {
                    next_read.skip_lines += page.text.lines().count();
                    break;
                }
                next_read.page += 1;
                next_read.skip_lines = 0;
            }
        }
        Ok(())
    }
}

struct LogReader<'a> {
    client: &'a Client,
    task: Task,
    attempts: BTreeMap<Fence, AttemptLogs>,
}

impl LogReader<'_> {
    /// Adds to `chunks` what has come since the last call.
    async fn read_new(&mut self, chunks: &mut Vec<LogChunk>) -> Result<(), Refusal> {
        let task = &self.task;
        let ended = task.history.iter().map(|attempt| (attempt.fence, &attempt.agent));
        for (fence, agent) in ended.chain(task.fence.zip(task.holder.as_ref())) {
            self.attempts.entry(fence).or_insert_with(|| AttemptLogs::new(&task.id, fence, agent));
        }

        for (&fence, logs) in self.attempts.iter_mut().filter(|(_, logs)| logs.reads_since_end < READS_AFTER_END) {
            let mut text = String::new();
            let result = logs.read_new(self.client, &mut text).await;
            if !text.is_empty() {
                chunks.push(LogChunk { fence, agent: logs.agent.clone(), text, is_first: !logs.has_printed });
                logs.has_printed = true;
            }
            result?;
            logs.reads_since_end += u32::from(task.fence != Some(fence));
        }
        Ok(())
    }

    fn is_at_end(&self) -> bool {
        !self.task.state.is_open() && self.attempts.values().all(|logs| logs.reads_since_end >= READS_AFTER_END)
    }
}

pub async fn run(id: TaskId, follow: bool, client: &Client, session: &Session) -> Result<()> {
    let show = Show { id: id.clone() };
    let mut reader = LogReader { client, task: client.call(&show).await?.task, attempts: BTreeMap::new() };
    // A follower outlasts an outage of the bus.
    let unless_transient = |refusal: Refusal| if follow && refusal.code.is_transient() { Ok(()) } else { Err(refusal) };

    loop {
        let mut chunks = Vec::new();
        let result = reader.read_new(&mut chunks).await;
        let is_last_read = !follow || reader.is_at_end();
        let is_empty = result.is_ok() && reader.attempts.values().all(|logs| !logs.has_printed);
        if !chunks.is_empty() || (is_last_read && is_empty) {
            session.show(&json!({ "id": id, "logs": chunks }), |_| describe_chunks(&id, &chunks))?;
        }
        result.or_else(unless_transient)?;
        if is_last_read {
            return Ok(());
        }

        tokio::time::sleep(POLL_INTERVAL).await;
        client.call(&show).await.map(|reply| reader.task = reply.task).or_else(unless_transient)?;
    }
}

fn describe_chunks(id: &TaskId, chunks: &[LogChunk]) -> String {
    if chunks.is_empty() {
        return format!("{} has no output that is still kept.", sanitize_line(id));
    }
    let mut lines = Vec::new();
    for chunk in chunks {
        if chunk.is_first {
            lines.push(paint(BOLD, format!("{}'s attempt (fence {})", chunk.agent, chunk.fence)));
        }
        lines.push(listing(&chunk.text));
    }
    lines.join("\n")
}
