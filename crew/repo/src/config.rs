//! `.crewbus/config.toml`.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{ErrorKind, Read},
    path::Path,
    time::Duration,
};

use crewbus_local::input::{decode, read_toml};
use crewbus_protocol::{Capability, Code, Name, Refusal, Repository, limits, task::Task};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    sandbox_settings::SandboxSettings,
    settings::{Count, Key, Listed, Pattern, Script, TimeLimit},
};

pub const PATH: &str = ".crewbus/config.toml";
const MAX_BYTES: usize = limits::MIB;
const CHECK_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const IDLE_AFTER: Duration = Duration::from_secs(10 * 60);
const STALL_AFTER: Duration = Duration::from_secs(10 * 60);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2 * 3_600);
const PARALLEL_CHECKS: usize = 4;
/// With the files that list the dependencies of a project which has no lockfile.
const LOCKFILES: [&str; 21] = [
    "package.json",
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "Cargo.toml",
    "go.mod",
    "requirements/*.txt",
    "package-lock.json",
    "npm-shrinkwrap.json",
    "yarn.lock",
    "pnpm-lock.yaml",
    "bun.lock*",
    "Cargo.lock",
    "go.sum",
    "uv.lock",
    "poetry.lock",
    "Pipfile.lock",
    "*requirements*.txt",
    "Gemfile.lock",
    "composer.lock",
    "mix.lock",
];

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The user's branch.
    pub base: Option<String>,
    /// Names the repository in place of its root commit.
    pub repository: Option<Repository>,
    /// Prepares a slot, once, and again when a lockfile changes.
    pub setup: Option<String>,
    lockfiles: Option<Vec<Pattern>>,
    /// Ignored files of the user's own tree.
    #[serde(default)]
    pub copy: Vec<Pattern>,
    #[serde(default)]
    pub protected: Vec<Pattern>,
    /// Runs in place of a local merge.
    pub ship: Option<Script>,
    #[serde(default, with = "humantime_serde")]
    check_timeout: Option<Duration>,
    parallel_checks: Option<Count>,
    stall_after: Option<TimeLimit>,
    attempt_timeout: Option<TimeLimit>,
    #[serde(default)]
    pub sandbox: SandboxSettings,
    /// Commands that an agent runs only with the Chief's approval.
    #[serde(default)]
    pub irreversible: Vec<Listed>,
    #[serde(default)]
    pub hooks: Hooks,
    #[serde(default)]
    pub checks: BTreeMap<Key<String>, Script>,
    /// The command that rebuilds each.
    #[serde(default)]
    pub generated: BTreeMap<Key<Pattern>, Script>,
    #[serde(default)]
    pub workers: BTreeMap<Name, Worker>,
    #[serde(default)]
    pub judges: BTreeMap<Name, Judge>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hooks {
    /// Refuses edits and commits while the bus is away.
    #[serde(default)]
    pub strict: bool,
    #[serde(default, with = "humantime_serde")]
    idle_after: Option<Duration>,
}

impl Hooks {
    /// How long a session does nothing before it lets go of the files that it has edited.
    pub fn idle_after(&self) -> Duration {
        self.idle_after.unwrap_or(IDLE_AFTER)
    }
}

/// An entry under `[workers]`. It has either `command` or `with`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, remote = "Self")]
pub struct Worker {
    pub command: Option<Script>,
    /// A harness or a provider.
    pub with: Option<String>,
    pub model: Option<String>,
    /// Further words for the harness.
    #[serde(default)]
    pub args: Vec<String>,
    /// What the harness may run beside the check, when there is no sandbox.
    #[serde(default)]
    pub allow: Vec<Script>,
    pub count: Option<Count>,
    pub role: Option<String>,
    #[serde(default)]
    pub capabilities: Vec<Capability>,
    stall_after: Option<TimeLimit>,
    attempt_timeout: Option<TimeLimit>,
}

impl<'de> Deserialize<'de> for Worker {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let worker = Self::deserialize(deserializer)?;
        let is_for_a_harness = !worker.allow.is_empty() || !worker.args.is_empty() || worker.model.is_some();
        let problem = match (&worker.command, &worker.with) {
            (None, None) => "missing field `command`, or `with` for claude-code, codex, gemini or a provider",
            (Some(_), Some(_)) => "give it `command` or `with`, and not both",
            (Some(_), None) if is_for_a_harness => "`model`, `args` and `allow` go with `with`, and not with `command`",
            _ => return Ok(worker),
        };
        Err(serde::de::Error::custom(problem))
    }
}

/// When an attempt is ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AttemptLimits {
    /// After this long with no output, no file change and no processor time.
    pub stall_after: Duration,
    pub timeout: Duration,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Judge {
    /// Gives its opinion once the checks have passed.
    pub command: Option<Script>,
}

/// The first bytes of a file of settings, enough to tell that it is too large. A missing file is an empty one.
pub(crate) fn read_settings(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(anyhow::Error::new(error).context(format!("cannot read {}", path.display())))
        }
        _ => Ok(bytes),
    }
}

pub(crate) fn parse_settings<T: DeserializeOwned>(bytes: &[u8], name: &str) -> Result<T, Refusal> {
    if bytes.len() > MAX_BYTES {
        return Err(
            Code::TooLarge.because(format!("{name} is over {MAX_BYTES} bytes; move long commands into scripts"))
        );
    }
    // A carriage return inside a command of several lines would reach the shell.
    read_toml(&decode(bytes, name)?.replace("\r\n", "\n"), name)
}

impl Config {
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        parse_settings(bytes, PATH)
    }

    /// The command of the check with this name, in any case.
    pub fn check(&self, name: &str) -> Option<&String> {
        let alike = self.checks.iter().filter(|(own, _)| own.0.eq_ignore_ascii_case(name));
        alike.min_by_key(|(own, _)| own.0 != name).map(|(_, command)| &command.0)
    }

    /// The task's check, or why it has none.
    pub fn check_of<'a>(&'a self, task: &'a Task) -> Result<&'a String, String> {
        let name = task.check.as_deref().unwrap_or("default");
        task.check_command.as_ref().or(self.check(name)).ok_or_else(|| match &task.check {
            Some(name) if name == crewbus_protocol::task::NO_CHECK => "it was given no check".to_owned(),
            Some(name) => format!("its check, {name}, is not under [checks] in the committed {PATH}"),
            None => format!("it has no check, and the committed {PATH} has no `default` under [checks]"),
        })
    }

    /// As git's pathspecs.
    pub fn lockfiles(&self) -> Vec<String> {
        match &self.lockfiles {
            Some(own) => own.iter().map(Pattern::pathspec).collect(),
            None => LOCKFILES.iter().map(|name| format!(":(glob)**/{name}")).collect(),
        }
    }

    pub fn is_generated(&self, path: &str) -> bool {
        self.generated.keys().any(|pattern| pattern.0.matches(path))
    }

    pub fn parallel_checks(&self) -> usize {
        self.parallel_checks.map_or(PARALLEL_CHECKS, |count| count.0)
    }

    pub fn check_timeout(&self) -> Duration {
        self.check_timeout.unwrap_or(CHECK_TIMEOUT)
    }

    /// A worker's own settings win over those at the top.
    pub fn attempt_limits(&self, worker: Option<&Worker>) -> AttemptLimits {
        let stall_after = worker.and_then(|worker| worker.stall_after).or(self.stall_after);
        let timeout = worker.and_then(|worker| worker.attempt_timeout).or(self.attempt_timeout);
        AttemptLimits {
            stall_after: stall_after.map_or(STALL_AFTER, |limit| limit.0),
            timeout: timeout.map_or(ATTEMPT_TIMEOUT, |limit| limit.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_the_same_as_windows_saves_it() {
        let text = "base = \"main\"\ncheck_timeout = \"2m\"\n\n[checks]\nDefault = '''\nmake\nmake test'''\n";
        let clean = Config::parse(text.as_bytes()).unwrap();
        assert_eq!(
            (clean.check("default").unwrap().as_str(), clean.check_timeout().as_secs()),
            ("make\nmake test", 120)
        );
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(Config::parse(windows.as_bytes()).as_ref(), Ok(&clean));
        assert_eq!(Config::parse(&utf16), Ok(clean));
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        for (text, problem) in [
            ("[check]\ndefault = 'make'", "line 3: unknown field `check`"),
            ("[checks]\ndefault = ' '", "line 4: an empty command would pass anything"),
            ("[checks]\ndefault = 'make'\nsetup = 'npm ci'", "line 5: put `setup` above the first [section]"),
            ("[generated]\nship = 'gh pr create'", "line 4: put `ship` above"),
            ("[generated]\n'../out.js' = 'make'", "line 4: "),
            ("copy = [\n'.env',\n'/etc/hosts']", "line 5: "),
            ("parallel_checks = 0", "line 3: choose between 1 and 64"),
            ("check_timeout = 'soon'", "line 3: "),
            ("[workers.ana]\ncount = 2", "line 3: missing field `command`"),
            ("[workers.ana]\ncommand = 'x'\nmodel = 'y'", "line 3: `model`, `args` and `allow` go with `with`"),
            ("stall_after = '0s'", "line 3: choose at least 1s"),
            ("[checks]\nattempt_timeout = '1h'", "line 4: put `attempt_timeout` above"),
            ("[sandbox]\nread = ['data']", "line 4: \"data\" is not a path that begins with / or ~/"),
            ("[sandbox]\nread = ['~/data/*.csv']", "line 4: \"~/data/*.csv\" has a wildcard"),
            ("[sandbox.check]\nenv = ['A=b']", "line 4: \"A=b\" is not the name of a variable"),
            ("[sandbox.setup]\nenabled = false", "line 4: unknown field `enabled`"),
            ("[workers.'a b']\ncommand = 'x'", "line 3: "),
        ] {
            let refusal = Config::parse(format!("base = 'main'\n\n{text}").as_bytes()).unwrap_err();
            assert!(refusal.message.contains(problem), "{text}: {refusal}");
        }
    }
}
