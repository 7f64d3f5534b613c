//! `crewbus credential`: the secrets with which the bus on this machine calls tools and outside agents.

use std::{io::IsTerminal, path::Path};

use anyhow::Result;
use crewbus_local::{environment, files::write_private, home::Home, input::read_text};
use crewbus_protocol::{Code, Refusal, limits, tools::Identifier};
use serde_json::json;

use crate::{
    output,
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Keep one, from standard input
    Set {
        /// What a tool's `auth`, or an agent's --credential, calls it
        name: Identifier,
    },
    /// Take one away
    Remove { name: Identifier },
}

pub fn run(command: Command, session: &Session) -> Result<()> {
    session.permit(Intent::Change)?;
    let (Command::Set { name } | Command::Remove { name }) = &command;
    let file = Home::find()?.credentials(&environment::workspace()?).join(name.as_str());
    if matches!(command, Command::Remove { .. }) {
        std::fs::remove_file(&file)
            .map_err(|_| Code::NotFound.because(format!("there is no credential {name} here")))?;
        return session.show(&json!({ "removed": name }), |_| format!("Removed {name}."));
    }
    if std::io::stdin().is_terminal() {
        output::note("Paste it, and then press Enter and Ctrl-D.");
    }
    let text = read_text(Path::new("-"), 16 * limits::KIB)?;
    if text.trim().lines().count() != 1 {
        return Err(Refusal::invalid("credential", "give it as one line on standard input").into());
    }
    write_private(&file, text.trim())?;
    session.show(&json!({ "file": file }), |_| format!("Kept in {}.", file.display()))
}
