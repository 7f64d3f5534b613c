//! Keeps the end of a command's output, for the ledger.

use std::{
    io::{Read, Write},
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use anyhow::Result;
use tokio::process::Command;

const KEPT_BYTES: usize = 8 * 1024;
/// A process that left the group may hold the pipe open for ever.
const LINGER: Duration = Duration::from_millis(500);
const SECRET_WORDS: [&str; 5] = ["TOKEN", "SECRET", "PASSWORD", "KEY", "CREDENTIAL"];
const SHORTEST_SECRET: usize = 8;

pub struct Capture {
    tail: Arc<Mutex<Vec<u8>>>,
    closed: mpsc::Receiver<()>,
}

impl Capture {
    /// Takes both of the command's outputs, and passes them on to our standard error if `echo`.
    pub fn attach(command: &mut Command, echo: bool) -> Result<Self> {
        let (reader, writer) = std::io::pipe()?;
        command.stdout(writer.try_clone()?).stderr(writer);
        Ok(Self::follow(reader, echo))
    }

    /// Takes standard output alone, where a command gives its answer.
    pub fn attach_output(command: &mut Command) -> Result<Self> {
        let (reader, writer) = std::io::pipe()?;
        command.stdout(writer);
        Ok(Self::follow(reader, true))
    }

    fn follow(mut reader: std::io::PipeReader, echo: bool) -> Self {
        let (tail, (open, closed)) = (Arc::new(Mutex::new(Vec::new())), mpsc::channel());
        let kept = tail.clone();
        std::thread::spawn(move || {
            let (mut buffer, _open) = ([0; KEPT_BYTES], open);
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                if echo {
                    _ = std::io::stderr().write_all(&buffer[..count]);
                }
                let mut kept = kept.lock().expect("no holder panics");
                kept.extend(&buffer[..count]);
                // Twice what is wanted, so that a secret which the final cut would halve is still found whole.
                let excess = kept.len().saturating_sub(2 * KEPT_BYTES);
                kept.drain(..excess);
            }
        });
        Self { tail, closed }
    }

    /// The end of the output, without colours or secrets.
    pub fn finish(self, token: &str) -> String {
        _ = self.closed.recv_timeout(LINGER);
        let bytes = self.tail.lock().expect("no holder panics");
        let text = Self::redact(&anstream::adapter::strip_str(&String::from_utf8_lossy(&bytes)).to_string(), token);
        text[text.ceil_char_boundary(text.len().saturating_sub(KEPT_BYTES))..].trim_end().to_owned()
    }

    /// Without `token`, and without the values of variables named as secrets.
    pub fn redact(text: &str, token: &str) -> String {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let secrets = variables.filter(|(name, value)| {
            value.len() >= SHORTEST_SECRET && SECRET_WORDS.iter().any(|word| name.to_uppercase().contains(word))
        });
        secrets.fold(text.replace(token, "[secret]"), |text, (_, secret)| text.replace(&secret, "[secret]"))
    }
}
