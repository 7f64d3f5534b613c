//! A ledger as JSON lines: the format of backups, archives and exports. `docs/ledger.md` describes it.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Write},
    path::Path,
};

use anyhow::{Context, Result};
use crewbus_local::input::{decode, error_at_line, json_problem};
use crewbus_protocol::{Code, Refusal, ServiceName, Workspace, limits, sha256};
use crewbus_replica::{StoredRecord, checkpoint::Checkpoint, record::FORMAT};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

const MAX_LINE_BYTES: usize = 2_048 * limits::MIB;

pub enum Item {
    Begin(Workspace),
    Base(ServiceName, Checkpoint),
    Record(StoredRecord),
    /// The end of a workspace, with its head.
    End(String),
}

/// Any line. A record is kept as the very text that was hashed, which rules out serde's enums.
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
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<Box<RawValue>>,
    /// Of the base, which no chain covers.
    #[serde(skip_serializing_if = "Option::is_none")]
    sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    head: Option<String>,
    /// The last line: how many workspaces came before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    end: Option<usize>,
}

pub struct Writer<W> {
    output: W,
    workspaces: usize,
}

impl<W: Write> Writer<W> {
    pub fn new(output: W) -> Self {
        Self { output, workspaces: 0 }
    }

    pub fn put(&mut self, item: &Item) -> Result<()> {
        self.workspaces += usize::from(matches!(item, Item::Begin(_)));
        let line = match item {
            Item::Begin(workspace) => {
                Line { format: Some(FORMAT), workspace: Some(workspace.clone()), ..Line::default() }
            }
            Item::Base(service, base) => {
                let base = serde_json::value::to_raw_value(base)?;
                Line { service: Some(*service), sha256: Some(sha256(base.get())), base: Some(base), ..Line::default() }
            }
            Item::Record(StoredRecord { service, seq, text }) => Line {
                seq: Some(*seq),
                service: Some(*service),
                record: Some(RawValue::from_string(text.clone())?),
                ..Line::default()
            },
            Item::End(head) => Line { head: Some(head.clone()), ..Line::default() },
        };
        Ok(writeln!(self.output, "{}", serde_json::to_string(&line)?)?)
    }

    pub fn finish(mut self) -> Result<()> {
        writeln!(self.output, "{}", serde_json::json!({ "end": self.workspaces }))?;
        Ok(self.output.flush()?)
    }
}

pub struct Reader {
    input: BufReader<File>,
    name: String,
    line: usize,
    workspaces: usize,
    inside: bool,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let input = BufReader::new(File::open(path).with_context(|| format!("cannot read {name}"))?);
        Ok(Self { input, name, line: 0, workspaces: 0, inside: false })
    }

    fn bad(&self, problem: impl std::fmt::Display) -> Refusal {
        error_at_line(&self.name, self.line, problem)
    }

    fn next_line(&mut self) -> Result<Line> {
        loop {
            let mut bytes = Vec::new();
            self.line += 1;
            if (&mut self.input).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut bytes)? == 0 {
                return Err(self
                    .bad("the file ends before its last line, so it was cut short")
                    .with_detail("problem", "missing")
                    .into());
            }
            let text = decode(&bytes, &self.name).map_err(|_| self.bad("this is not UTF-8, as crewbus wrote it"))?;
            if !text.trim().is_empty() {
                let unreadable = |error| {
                    self.bad(format!("this is not a line of a ledger: {}", json_problem(&error)))
                        .with_detail("problem", "altered")
                };
                return Ok(serde_json::from_str(&text).map_err(unreadable)?);
            }
        }
    }

    /// `None` after a proper last line.
    pub fn next(&mut self) -> Result<Option<Item>> {
        let item = match (self.next_line()?, self.inside) {
            (Line { format: Some(format), .. }, _) if format > FORMAT => {
                return Err(Code::Invalid
                    .because(format!(
                        "{} has format {format}, and this crewbus reads up to {FORMAT}; upgrade crewbus",
                        self.name
                    ))
                    .into());
            }
            (Line { workspace: Some(workspace), .. }, false) => Item::Begin(workspace),
            (Line { base: Some(base), sha256: sum, .. }, true) if sum != Some(sha256(base.get())) => {
                return Err(self.bad("this base does not match its checksum").with_detail("problem", "altered").into());
            }
            (Line { service: Some(service), base: Some(base), .. }, true) => {
                Item::Base(service, Checkpoint::read(base.get())?)
            }
            (Line { service: Some(service), seq: Some(seq), record: Some(record), .. }, true) => {
                Item::Record(StoredRecord { service, seq, text: record.get().to_owned() })
            }
            (Line { head: Some(head), .. }, true) => Item::End(head),
            (Line { end: Some(count), .. }, false) if count == self.workspaces => return Ok(None),
            _ => {
                return Err(self
                    .bad("this line is out of place, or one before it is missing; give a file from `crewbus backup`")
                    .into());
            }
        };
        self.workspaces += usize::from(matches!(item, Item::Begin(_)));
        self.inside = !matches!(item, Item::End(_));
        Ok(Some(item))
    }
}
