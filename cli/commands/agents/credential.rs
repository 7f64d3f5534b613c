//! `crewbus credential`: stores the secrets with which the bus on this machine calls tools and outside agents.
//!
//! Each is a private file in `CREWBUS_HOME`. It is never sent through the bus.

use std::{
    io::IsTerminal,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_local::{environment, files::write_private, home::Home, input::read_text};
use crewbus_protocol::{Code, Refusal, limits, tools::Identifier};
use serde_json::json;

use crate::{
    output,
    session::{Intent, Session},
};

const MAX_CREDENTIAL_BYTES: usize = 16 * limits::KIB;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a credential, which is read from standard input
    Set {
        /// The name by which a tool's `auth`, or an agent's --credential, refers to it
        name: Identifier,
    },
    /// Delete a credential
    Remove {
        /// The credential's name
        name: Identifier,
    },
}

pub fn run(command: Command, session: &Session) -> Result<()> {
    session.permit(Intent::Change)?;
    match command {
        Command::Set { name } => set(&name, session),
        Command::Remove { name } => remove(&name, session),
    }
}

fn set(name: &Identifier, session: &Session) -> Result<()> {
    let file = credential_file(name)?;
    if std::io::stdin().is_terminal() {
        output::note("Paste it, and then press Enter and Ctrl-D.");
    }
    let input = read_text(Path::new("-"), MAX_CREDENTIAL_BYTES)?;
    let secret = input.trim();
    if secret.lines().count() != 1 {
        return Err(Refusal::invalid("credential", "give it as one line on standard input").into());
    }

    write_private(&file, secret)?;
    session.show(&json!({ "file": file }), |_| format!("Kept in {}.", file.display()))
}

fn remove(name: &Identifier, session: &Session) -> Result<()> {
    if std::fs::remove_file(credential_file(name)?).is_err() {
        return Err(Code::NotFound.because(format!("there is no credential {name} here")).into());
    }
    session.show(&json!({ "removed": name }), |_| format!("Removed {name}."))
}

fn credential_file(name: &Identifier) -> Result<PathBuf> {
    Ok(Home::find()?.credentials(&environment::workspace()?).join(name.as_str()))
}
