//! `[sandbox]`, as it is committed on the owner's branch and as the owner has it for this machine.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use crewbus_exec::Access;
use crewbus_local::home::{Home, variable};
use serde::Deserialize;

use crate::config::{Config, parse_settings, read_settings};

/// In `CREWBUS_HOME`.
const MACHINE_FILE: &str = "config.toml";
const SWITCH: &str = "CREWBUS_SANDBOX";

/// What a process in a slot is there for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// A worker's command or harness, or a judge's reviewer.
    Agent,
    Setup,
    Check,
    /// A generator, or a program that git runs on files.
    Other,
}

impl Purpose {
    pub fn table(self) -> &'static str {
        match self {
            Self::Agent => "sandbox.agent",
            Self::Setup => "sandbox.setup",
            Self::Check => "sandbox.check",
            Self::Other => "sandbox",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct OutsidePath(PathBuf);

impl TryFrom<String> for OutsidePath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.contains('*') {
            return Err(format!("{text:?} has a wildcard; name the file, or the folder that holds the files"));
        }
        let path = Path::new(text.trim());
        match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => Ok(Self(home.join(rest))),
            _ if path.is_absolute() => Ok(Self(path.to_owned())),
            _ => Err(format!("{text:?} is not a path that begins with / or ~/")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct VariableName(String);

impl TryFrom<String> for VariableName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = text.trim();
        if name.is_empty() || name.contains(['=', '$', ' ', ',']) {
            return Err(format!("{text:?} is not the name of a variable; write one such as NPM_TOKEN or PG*"));
        }
        Ok(Self(name.to_owned()))
    }
}

/// One table's worth of what is opened.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Openings {
    read: Vec<OutsidePath>,
    write: Vec<OutsidePath>,
    sockets: Vec<OutsidePath>,
    env: Vec<VariableName>,
    network: Option<bool>,
}

/// It repeats the fields of [`Openings`], since flattening them in would lose the line of a mistake.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxSettings {
    enabled: Option<bool>,
    read: Vec<OutsidePath>,
    write: Vec<OutsidePath>,
    sockets: Vec<OutsidePath>,
    env: Vec<VariableName>,
    network: Option<bool>,
    agent: Openings,
    setup: Openings,
    check: Openings,
}

impl SandboxSettings {
    fn for_all(&self) -> Openings {
        Openings {
            read: self.read.clone(),
            write: self.write.clone(),
            sockets: self.sockets.clone(),
            env: self.env.clone(),
            network: self.network,
        }
    }

    fn only_for(&self, purpose: Purpose) -> Openings {
        match purpose {
            Purpose::Agent => self.agent.clone(),
            Purpose::Setup => self.setup.clone(),
            Purpose::Check => self.check.clone(),
            Purpose::Other => Openings::default(),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MachineFile {
    #[serde(default)]
    sandbox: SandboxSettings,
}

/// All the settings together, for one purpose.
pub struct SandboxChoice {
    pub is_enabled: bool,
    pub has_network: bool,
    pub access: Access,
}

impl SandboxChoice {
    /// Lists add up. Otherwise the machine's file wins over the project's, and a purpose's table over the general one.
    pub fn read(committed: &Config, purpose: Purpose) -> Result<Self> {
        let path = Home::find()?.join(MACHINE_FILE);
        let machine = parse_settings::<MachineFile>(&read_settings(&path)?, &path.to_string_lossy())?.sandbox;
        let project = &committed.sandbox;
        let is_enabled = match variable(SWITCH).map(|value| value.trim().to_lowercase()).as_deref() {
            None => machine.enabled.or(project.enabled).unwrap_or(true),
            Some("off") => false,
            Some("on") => true,
            Some(other) => bail!("{SWITCH} is {other:?}; set it to off or on, or unset it"),
        };
        let mut choice = Self { is_enabled, has_network: true, access: Access::default() };
        let paths = |paths: Vec<OutsidePath>| paths.into_iter().map(|path| path.0);
        for table in [project.for_all(), machine.for_all(), project.only_for(purpose), machine.only_for(purpose)] {
            choice.has_network = table.network.unwrap_or(choice.has_network);
            choice.access.read.extend(paths(table.read));
            choice.access.write.extend(paths(table.write));
            choice.access.sockets.extend(paths(table.sockets));
            choice.access.env.extend(table.env.into_iter().map(|name| name.0));
        }
        Ok(choice)
    }
}
