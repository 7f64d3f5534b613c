//! Keeps the end of a command's output for the ledger, and all of it in a log, both without secrets.

use std::{
    fs::File,
    io::{PipeReader, Read, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use anyhow::Result;
use crewbus_protocol::{
    limits::{KIB, MIB},
    secret,
};
use tokio::process::Command;

use crate::{home::lock_file, input::read_text};

const KEPT_BYTES: usize = 8 * KIB;
const LOG_BYTES: u64 = 16 * MIB as u64;
/// Output is logged by the line, so that no secret is cut in two. A longer line than this is logged as it comes.
const LINE_BYTES: usize = 64 * KIB;
/// A process that left the group may hold the pipe open for ever.
const LINGER: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// This token, beside those of the environment.
    pub fn new(token: &str) -> Self {
        Self([vec![token.to_owned()], Self::of_environment().0].concat())
    }

    /// The values of variables that are named as secrets.
    pub fn of_environment() -> Self {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let mut secrets = Self(Vec::new());
        variables.for_each(|(name, value)| secrets.add(&name, &value));
        secrets
    }

    fn add(&mut self, name: &str, value: &str) {
        if secret::is_variable(name) {
            self.0.extend(value.lines().filter(|line| line.len() >= secret::SHORTEST_BYTES).map(str::to_owned));
        }
    }

    /// Adds those that any of these files sets, if it is a `.env` file.
    pub fn with_files(mut self, directory: &Path, paths: &[String]) -> Self {
        let texts =
            paths.iter().filter(|path| path.contains(".env")).flat_map(|path| read_text(&directory.join(path), MIB));
        for text in texts {
            let assignments = text.lines().filter_map(|line| line.split_once('='));
            assignments.for_each(|(name, value)| self.add(name, value.trim().trim_matches(['"', '\''])));
        }
        self
    }

    pub fn redact(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, own| text.replace(own, secret::HIDDEN))
    }

    fn readable(&self, bytes: &[u8]) -> String {
        self.redact(&anstream::adapter::strip_str(&String::from_utf8_lossy(bytes)).to_string())
    }
}

/// Where a command's output goes.
#[derive(Clone)]
pub struct Outlet {
    pub secrets: Secrets,
    /// To our standard error.
    pub echo: bool,
    pub log: Option<PathBuf>,
}

impl Outlet {
    /// A log that cannot be written costs no attempt.
    fn open(&self) -> Option<File> {
        lock_file(self.log.as_ref()?).ok()
    }

    fn write(&self, log: Option<&File>, bytes: &[u8]) {
        let Some((mut log, size)) = log.and_then(|log| Some((log, log.metadata().ok()?.len()))) else { return };
        if size < LOG_BYTES {
            let text = self.secrets.readable(bytes);
            let end = if size + text.len() as u64 >= LOG_BYTES { "\n[the log is full]\n" } else { "" };
            _ = log.write_all((text + end).as_bytes());
        }
    }

    /// Says in the log what comes next.
    pub fn announce(&self, text: &str) {
        self.write(self.open().as_ref(), format!("» {text}\n").as_bytes());
    }
}

pub struct Capture {
    tail: Arc<Mutex<Vec<u8>>>,
    closed: mpsc::Receiver<()>,
    secrets: Secrets,
}

impl Capture {
    /// Takes both of the command's outputs.
    pub fn attach(command: &mut Command, outlet: &Outlet) -> Result<Self> {
        let (reader, writer) = std::io::pipe()?;
        command.stdout(writer.try_clone()?).stderr(writer);
        Ok(Self::follow(reader, outlet.clone()))
    }

    /// Takes standard output alone, where a command gives its answer.
    pub fn attach_output(command: &mut Command, outlet: &Outlet) -> Result<Self> {
        let (reader, writer) = std::io::pipe()?;
        command.stdout(writer);
        Ok(Self::follow(reader, outlet.clone()))
    }

    pub fn follow(mut reader: PipeReader, outlet: Outlet) -> Self {
        let (tail, (open, closed)) = (Arc::new(Mutex::new(Vec::new())), mpsc::channel());
        let (kept, secrets) = (tail.clone(), outlet.secrets.clone());
        std::thread::spawn(move || {
            let (mut buffer, mut unlogged, log, _open) = ([0; KEPT_BYTES], Vec::new(), outlet.open(), open);
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                if outlet.echo {
                    _ = std::io::stderr().write_all(&buffer[..count]);
                }
                unlogged.extend(&buffer[..count]);
                let lines = unlogged.iter().rposition(|byte| *byte == b'\n').map(|end| end + 1);
                if let Some(end) = lines.or((unlogged.len() > LINE_BYTES).then_some(unlogged.len())) {
                    outlet.write(log.as_ref(), unlogged.drain(..end).as_slice());
                }
                let mut kept = kept.lock().expect("no holder panics");
                kept.extend(&buffer[..count]);
                // Twice what is wanted, so that a secret which the final cut would halve is still found whole.
                let excess = kept.len().saturating_sub(2 * KEPT_BYTES);
                kept.drain(..excess);
            }
            if !unlogged.is_empty() {
                outlet.write(log.as_ref(), &[&unlogged[..], b"\n"].concat());
            }
        });
        Self { tail, closed, secrets }
    }

    /// The end of the output, without colours or secrets.
    pub fn finish(self) -> String {
        _ = self.closed.recv_timeout(LINGER);
        let text = self.secrets.readable(&self.tail.lock().expect("no holder panics"));
        text[text.ceil_char_boundary(text.len().saturating_sub(KEPT_BYTES))..].trim_end().to_owned()
    }
}
