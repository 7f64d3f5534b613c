//! Reads and writes a ledger as JSON lines, the format of backups, archives and exports. `docs/ledger.md` describes it.

use std::{
    fmt::Display,
    fs::File,
    io::{BufRead, BufReader, Read, Write},
    path::Path,
};

use anyhow::{Context, Result};
use crewbus_local::input::{decode, error_at_line, json_problem};
use crewbus_protocol::{Code, Refusal, ServiceName, Workspace, limits::MIB, sha256};
use crewbus_replica::{StoredRecord, checkpoint::Checkpoint, record::FORMAT};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

const MAX_LINE_BYTES: usize = 2_048 * MIB;

/// One part of a workspace's ledger. The parts come in the order of these variants.
pub enum LedgerItem {
    Begin(Workspace),
    Checkpoint { service: ServiceName, checkpoint: Checkpoint },
    Record(StoredRecord),
    End { head: String },
}

/// The fields that any line may have.
///
/// This is not an enum, because a record must keep the exact text that was hashed, and serde's untagged enums cannot
/// hold raw text.
#[derive(Default, Serialize, Deserialize)]
struct Line {
    #[serde(skip_serializing_if = "Option::is_none")]
    format: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    workspace: Option<Workspace>,
    #[serde(skip_serializing_if = "Option::is_none")]
    seq: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    service: Option<ServiceName>,
    #[serde(rename = "base", skip_serializing_if = "Option::is_none")]
    checkpoint: Option<Box<RawValue>>,
    /// A checkpoint needs a checksum of its own, since no hash chain covers it.
    #[serde(rename = "sha256", skip_serializing_if = "Option::is_none")]
    checksum: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    head: Option<String>,
    /// Only the file's last line has this.
    #[serde(rename = "end", skip_serializing_if = "Option::is_none")]
    workspace_count: Option<usize>,
}

impl Line {
    fn from_item(item: &LedgerItem) -> Result<Self> {
        let mut line = Self::default();
        match item {
            LedgerItem::Begin(workspace) => {
                line.format = Some(FORMAT);
                line.workspace = Some(workspace.clone());
            }
            LedgerItem::Checkpoint { service, checkpoint } => {
                let text = to_raw_value(checkpoint)?;
                line.service = Some(*service);
                line.checksum = Some(sha256(text.get()));
                line.checkpoint = Some(text);
            }
            LedgerItem::Record(record) => {
                line.seq = Some(record.seq);
                line.service = Some(record.service);
                line.record = Some(RawValue::from_string(record.text.clone())?);
            }
            LedgerItem::End { head } => line.head = Some(head.clone()),
        }
        Ok(line)
    }
}

/// Writes the items of any number of workspaces. The output is incomplete until [`Self::finish`] is called.
pub struct LedgerWriter<W> {
    output: W,
    workspace_count: usize,
}

impl<W: Write> LedgerWriter<W> {
    pub fn new(output: W) -> Self {
        Self { output, workspace_count: 0 }
    }

    pub fn write(&mut self, item: &LedgerItem) -> Result<()> {
        if let LedgerItem::Begin(_) = item {
            self.workspace_count += 1;
        }
        self.write_line(&Line::from_item(item)?)
    }

    /// Writes the last line, by which a reader knows that the file is whole.
    pub fn finish(mut self) -> Result<()> {
        self.write_line(&Line { workspace_count: Some(self.workspace_count), ..Line::default() })?;
        Ok(self.output.flush()?)
    }

    fn write_line(&mut self, line: &Line) -> Result<()> {
        let text = serde_json::to_string(line)?;
        Ok(writeln!(self.output, "{text}")?)
    }
}

/// Reads a file's items, and checks that each line is in its place. It does not check the hash chains.
pub struct LedgerReader {
    input: BufReader<File>,
    file_name: String,
    line_number: usize,
    workspace_count: usize,
    /// Whether a workspace has begun and not yet ended.
    is_in_workspace: bool,
}

impl LedgerReader {
    pub fn open(path: &Path) -> Result<Self> {
        let file_name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot read {file_name}"))?;
        Ok(Self { input: BufReader::new(file), file_name, line_number: 0, workspace_count: 0, is_in_workspace: false })
    }

    /// Returns the next item, or `None` at a correct last line.
    pub fn next_item(&mut self) -> Result<Option<LedgerItem>> {
        let line = self.next_line()?;
        if let Some(format) = line.format
            && format > FORMAT
        {
            let message = format!(
                "{} has format {format}, and this crewbus reads up to {FORMAT}; upgrade crewbus",
                self.file_name
            );
            return Err(Code::Invalid.because(message).into());
        }

        if self.is_in_workspace {
            return self.item_in_workspace(line).map(Some);
        }
        if let Some(workspace) = line.workspace {
            self.workspace_count += 1;
            self.is_in_workspace = true;
            return Ok(Some(LedgerItem::Begin(workspace)));
        }
        if line.workspace_count == Some(self.workspace_count) {
            return Ok(None);
        }
        Err(self.misplaced_line().into())
    }

    fn item_in_workspace(&mut self, line: Line) -> Result<LedgerItem> {
        if let Some(checkpoint) = &line.checkpoint
            && line.checksum != Some(sha256(checkpoint.get()))
        {
            let refusal = self.error("this checkpoint does not match its checksum");
            return Err(refusal.with_detail("problem", "altered").into());
        }

        match line {
            Line { service: Some(service), checkpoint: Some(text), .. } => {
                Ok(LedgerItem::Checkpoint { service, checkpoint: Checkpoint::read(text.get())? })
            }
            Line { service: Some(service), seq: Some(seq), record: Some(text), .. } => {
                Ok(LedgerItem::Record(StoredRecord { service, seq, text: text.get().to_owned() }))
            }
            Line { head: Some(head), .. } => {
                self.is_in_workspace = false;
                Ok(LedgerItem::End { head })
            }
            _ => Err(self.misplaced_line().into()),
        }
    }

    /// Reads the next line that is not blank.
    fn next_line(&mut self) -> Result<Line> {
        loop {
            self.line_number += 1;
            let mut bytes = Vec::new();
            self.input.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut bytes)?;
            if bytes.is_empty() {
                let refusal = self.error("the file ends before its last line, so it was cut short");
                return Err(refusal.with_detail("problem", "missing").into());
            }

            let Ok(text) = decode(&bytes, &self.file_name) else {
                return Err(self.error("this is not UTF-8, as crewbus wrote it").into());
            };
            if text.trim().is_empty() {
                continue;
            }
            return serde_json::from_str(&text).map_err(|error| {
                let refusal = self.error(format!("this is not a line of a ledger: {}", json_problem(&error)));
                refusal.with_detail("problem", "altered").into()
            });
        }
    }

    fn misplaced_line(&self) -> Refusal {
        self.error("this line is out of place, or one before it is missing; give a file from `crewbus backup`")
    }

    /// A refusal that names the file and the current line.
    fn error(&self, problem: impl Display) -> Refusal {
        error_at_line(&self.file_name, self.line_number, problem)
    }
}
