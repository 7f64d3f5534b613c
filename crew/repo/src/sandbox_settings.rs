//! The `[sandbox]` table, which says what a process in a slot may use outside it.
//!
//! The table can be in two files: the project's settings as committed on the base branch, and the user's settings for
//! this machine.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use crewbus_exec::Access;
use crewbus_local::{environment::variable, home::Home};
use serde::Deserialize;

use crate::settings_file;

/// The name of this machine's settings file, in `CREWBUS_HOME`.
const MACHINE_CONFIG_FILE: &str = "config.toml";
/// Turns the sandbox on or off, whatever the files say.
const SANDBOX_VARIABLE: &str = "CREWBUS_SANDBOX";

/// Why a process runs in a slot. The settings can grant access for one purpose alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// A worker's command or harness, or a judge's reviewer.
    Agent,
    Setup,
    Check,
    /// A generator, a git filter or a merge driver.
    Other,
}

impl Purpose {
    /// The table of the settings that grants access for this purpose.
    pub(crate) fn table_name(self) -> &'static str {
        match self {
            Self::Agent => "sandbox.agent",
            Self::Setup => "sandbox.setup",
            Self::Check => "sandbox.check",
            Self::Other => "sandbox",
        }
    }
}

/// An absolute path outside the slot. In the settings it may begin with `~/`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct HostPath(PathBuf);

impl TryFrom<String> for HostPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.contains('*') {
            return Err(format!("{text:?} has a wildcard; name the file, or the folder that holds the files"));
        }
        let path = Path::new(text.trim());
        if let Ok(under_home) = path.strip_prefix("~")
            && let Some(home) = std::env::home_dir()
        {
            return Ok(Self(home.join(under_home)));
        }
        if !path.is_absolute() {
            return Err(format!("{text:?} is not a path that begins with / or ~/"));
        }
        Ok(Self(path.to_owned()))
    }
}

/// The name of an environment variable, or a pattern such as `PG*`.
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

/// The access that one table grants.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Grants {
    read: Vec<HostPath>,
    write: Vec<HostPath>,
    sockets: Vec<HostPath>,
    env: Vec<VariableName>,
    network: Option<bool>,
}

/// The `[sandbox]` table of one file.
///
/// It repeats the fields of `Grants`, because with `#[serde(flatten)]` an error would lose its line number.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxSettings {
    enabled: Option<bool>,
    read: Vec<HostPath>,
    write: Vec<HostPath>,
    sockets: Vec<HostPath>,
    env: Vec<VariableName>,
    network: Option<bool>,
    agent: Grants,
    setup: Grants,
    check: Grants,
}

impl SandboxSettings {
    fn general_grants(&self) -> Grants {
        Grants {
            read: self.read.clone(),
            write: self.write.clone(),
            sockets: self.sockets.clone(),
            env: self.env.clone(),
            network: self.network,
        }
    }

    fn grants_for(&self, purpose: Purpose) -> Grants {
        match purpose {
            Purpose::Agent => self.agent.clone(),
            Purpose::Setup => self.setup.clone(),
            Purpose::Check => self.check.clone(),
            Purpose::Other => Grants::default(),
        }
    }
}

/// The user's settings for this machine.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MachineConfig {
    #[serde(default)]
    sandbox: SandboxSettings,
}

impl MachineConfig {
    fn read() -> Result<Self> {
        let path = Home::find()?.join(MACHINE_CONFIG_FILE);
        let bytes = settings_file::read(&path)?;
        Ok(settings_file::parse(&bytes, &path.to_string_lossy())?)
    }
}

/// What the settings from all sources come to, for one purpose.
pub(crate) struct EffectiveSandboxSettings {
    pub is_enabled: bool,
    pub has_network: bool,
    pub access: Access,
}

impl EffectiveSandboxSettings {
    /// Combines the project's committed settings with this machine's.
    ///
    /// Lists are joined. For a single value, the purpose's table overrides the general one, and between tables of the
    /// same kind the machine's overrides the project's.
    pub fn resolve(project: &SandboxSettings, purpose: Purpose) -> Result<Self> {
        let machine = MachineConfig::read()?.sandbox;
        let from_environment = variable(SANDBOX_VARIABLE).map(|value| value.trim().to_lowercase());
        let is_enabled = match from_environment.as_deref() {
            None => machine.enabled.or(project.enabled).unwrap_or(true),
            Some("off") => false,
            Some("on") => true,
            Some(other) => bail!("{SANDBOX_VARIABLE} is {other:?}; set it to off or on, or unset it"),
        };

        let mut settings = Self { is_enabled, has_network: true, access: Access::default() };
        settings.apply(project.general_grants());
        settings.apply(machine.general_grants());
        settings.apply(project.grants_for(purpose));
        settings.apply(machine.grants_for(purpose));
        Ok(settings)
    }

    fn apply(&mut self, grants: Grants) {
        if let Some(has_network) = grants.network {
            self.has_network = has_network;
        }
        self.access.read.extend(grants.read.into_iter().map(|path| path.0));
        self.access.write.extend(grants.write.into_iter().map(|path| path.0));
        self.access.sockets.extend(grants.sockets.into_iter().map(|path| path.0));
        self.access.env.extend(grants.env.into_iter().map(|name| name.0));
    }
}
