//! `crewbus task logs`: prints the output of a task's attempts, from the log files in this clone.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{Fence, Name, TaskId, delegation::Show, task::Task};
use serde::Serialize;
use serde_json::json;

use super::repository::project_of;
use crate::{
    output::{BOLD, listing, paint, sanitize_line},
    session::Session,
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Some whole lines from the log of one attempt.
#[derive(Serialize)]
struct LogChunk {
    fence: Fence,
    agent: Name,
    text: String,
    /// Whether this is the start of the log.
    #[serde(skip)]
    is_first: bool,
}

/// Reads the logs of one task as they grow.
struct LogReader {
    /// It has one file for each attempt, named after the attempt's fence.
    directory: PathBuf,
    /// How many bytes have been read, for each log of which any have.
    offsets: BTreeMap<Fence, u64>,
}

impl LogReader {
    /// What has been added to each attempt's log since the last call.
    fn read_new(&mut self, task: &Task) -> Vec<LogChunk> {
        let mut agents: BTreeMap<_, _> = task.history.iter().map(|attempt| (attempt.fence, &attempt.agent)).collect();
        if let Some(fence) = task.fence
            && let Some(holder) = &task.holder
        {
            agents.insert(fence, holder);
        }
        agents.into_iter().filter_map(|(fence, agent)| self.read_new_lines(fence, agent)).collect()
    }

    /// Returns `None` if there is no whole new line, or no log: the attempt may have run in another clone.
    fn read_new_lines(&mut self, fence: Fence, agent: &Name) -> Option<LogChunk> {
        let offset = self.offsets.get(&fence).copied().unwrap_or(0);
        let bytes = read_from(&self.directory.join(fence.to_string()), offset).ok()?;
        let last_newline = bytes.iter().rposition(|byte| *byte == b'\n')?;
        let lines = &bytes[..=last_newline];

        self.offsets.insert(fence, offset + lines.len() as u64);
        let text = String::from_utf8_lossy(lines).into_owned();
        Some(LogChunk { fence, agent: agent.clone(), text, is_first: offset == 0 })
    }

    fn has_read_nothing(&self) -> bool {
        self.offsets.is_empty()
    }
}

fn read_from(path: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub async fn run(id: TaskId, follow: bool, client: &Client, session: &Session) -> Result<()> {
    let show = Show { id };
    let mut task = client.call(&show).await?.task;
    let project = project_of(&task, client).await?.project;
    let mut reader = LogReader { directory: project.log_directory(&task.id), offsets: BTreeMap::new() };

    loop {
        let chunks = reader.read_new(&task);
        let is_last_read = !follow || !task.state.is_open();
        if !chunks.is_empty() || (is_last_read && reader.has_read_nothing()) {
            session.show(&json!({ "id": task.id, "logs": chunks }), |_| describe_chunks(&task.id, &chunks))?;
        }
        if is_last_read {
            return Ok(());
        }

        tokio::time::sleep(POLL_INTERVAL).await;
        match client.call(&show).await {
            Ok(reply) => task = reply.task,
            // The logs are local, so they can still be followed while the bus is away.
            Err(refusal) if refusal.code.is_transient() => {}
            Err(refusal) => return Err(refusal.into()),
        }
    }
}

fn describe_chunks(id: &TaskId, chunks: &[LogChunk]) -> String {
    if chunks.is_empty() {
        return format!("{} has no output in this clone.", sanitize_line(id));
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
