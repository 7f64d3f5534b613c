//! The project's settings, from `.crewbus/config.toml`.

use std::{collections::BTreeMap, time::Duration};

use crewbus_protocol::{
    Capability, Name, Refusal, Repository,
    task::{NO_CHECK, Task},
};
use serde::Deserialize;

use crate::{
    config_values::{ByteSize, CommandPattern, Count, PathPattern, Script, TableKey, TimeLimit},
    git::Side,
    sandbox_settings::SandboxSettings,
    settings_file,
};

/// The path of the settings file, from the top of the repository.
pub const PATH: &str = ".crewbus/config.toml";

const DEFAULT_CHECK_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const DEFAULT_IDLE_AFTER: Duration = Duration::from_secs(10 * 60);
const DEFAULT_STALL_AFTER: Duration = Duration::from_secs(10 * 60);
const DEFAULT_ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2 * 3_600);
const DEFAULT_PARALLEL_CHECKS: usize = 4;
const DEFAULT_MAX_NEW_FILES: usize = 500;
const DEFAULT_MAX_FILE_BYTES: u64 = 10_000_000;
/// The list begins with manifests such as `package.json`, since some projects have no lockfile.
const DEFAULT_LOCKFILES: [&str; 21] = [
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

/// The whole settings file. The private fields have defaults, and are read through methods.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The base branch: the user's own, which work starts from and is shipped to.
    pub base: Option<String>,
    /// A name for the repository. Without one, it is known by its root commit.
    pub repository: Option<Repository>,
    /// The command that prepares a slot. It runs once, and again when a lockfile changes.
    pub setup: Option<String>,
    lockfiles: Option<Vec<PathPattern>>,
    /// Files that git ignores, such as `.env`, to copy from the user's working tree into each slot.
    #[serde(default)]
    pub copy: Vec<PathPattern>,
    /// Paths that a task may change only with the Chief's approval.
    #[serde(default)]
    pub protected: Vec<PathPattern>,
    /// The test files, where the usual names are wrong.
    tests: Option<Vec<PathPattern>>,
    /// The command that ships approved work, in place of a local merge.
    pub ship: Option<Script>,
    #[serde(default, with = "humantime_serde")]
    check_timeout: Option<Duration>,
    parallel_checks: Option<Count>,
    stall_after: Option<TimeLimit>,
    attempt_timeout: Option<TimeLimit>,
    #[serde(default)]
    pub sandbox: SandboxSettings,
    #[serde(default)]
    pub submissions: SubmissionRules,
    /// Commands that an agent runs only with the Chief's approval.
    #[serde(default)]
    pub irreversible: Vec<CommandPattern>,
    #[serde(default)]
    pub hooks: HooksConfig,
    /// The command of each check, by its name.
    #[serde(default)]
    pub checks: BTreeMap<TableKey<String>, Script>,
    /// Generated files, each with the command that rebuilds it.
    #[serde(default)]
    pub generated: BTreeMap<TableKey<PathPattern>, Script>,
    #[serde(default)]
    pub workers: BTreeMap<Name, WorkerConfig>,
    #[serde(default)]
    pub judges: BTreeMap<Name, JudgeConfig>,
}

/// The `[submissions]` table, which says what a task's result may hold.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SubmissionRules {
    max_new_files: Option<usize>,
    max_file_size: Option<ByteSize>,
    /// Paths that these rules skip, such as test data that looks like a secret or like a conflict.
    #[serde(default)]
    allow: Vec<PathPattern>,
}

impl SubmissionRules {
    /// How many more files a result may add than it deletes.
    pub fn max_new_files(&self) -> usize {
        self.max_new_files.unwrap_or(DEFAULT_MAX_NEW_FILES)
    }

    pub fn max_file_bytes(&self) -> u64 {
        self.max_file_size.map_or(DEFAULT_MAX_FILE_BYTES, |size| size.0)
    }

    /// The size of all the new files together.
    pub fn max_total_bytes(&self) -> u64 {
        self.max_file_bytes().saturating_mul(5)
    }

    pub fn allows(&self, path: &str) -> bool {
        self.allow.iter().any(|pattern| pattern.matches(path))
    }
}

/// The `[hooks]` table, which applies to the sessions that a person starts.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HooksConfig {
    /// Whether edits and commits are refused while the bus is unreachable.
    #[serde(default)]
    pub strict: bool,
    #[serde(default, with = "humantime_serde")]
    idle_after: Option<Duration>,
}

impl HooksConfig {
    /// How long a session may be idle before it releases its leases on the files that it has edited.
    pub fn idle_after(&self) -> Duration {
        self.idle_after.unwrap_or(DEFAULT_IDLE_AFTER)
    }
}

/// An entry under `[workers]`. It has either `command` or `with`.
// With `remote = "Self"` serde derives an inherent `deserialize`, which the trait implementation below wraps.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, remote = "Self")]
pub struct WorkerConfig {
    pub command: Option<Script>,
    /// The name of a harness or of a provider.
    pub with: Option<String>,
    pub model: Option<String>,
    /// More arguments for the harness.
    #[serde(default)]
    pub args: Vec<String>,
    /// The commands that the harness may run, besides the check, when there is no sandbox.
    #[serde(default)]
    pub allow: Vec<Script>,
    /// How many workers of this kind to start.
    pub count: Option<Count>,
    pub role: Option<String>,
    pub tier: Option<Tier>,
    #[serde(default)]
    pub capabilities: Vec<Capability>,
    stall_after: Option<TimeLimit>,
    attempt_timeout: Option<TimeLimit>,
}

/// When a worker gets a task that is for anyone. A worker with no tier comes between the two.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    /// It tries each new task, and leaves a rejected one to the others.
    First,
    /// It takes over after a rejection, and leaves new tasks to the others.
    Takeover,
}

/// The fields are validated together during parsing, so that an error carries the line of the entry.
impl<'de> Deserialize<'de> for WorkerConfig {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let worker = Self::deserialize(deserializer)?;
        let has_harness_settings = !worker.allow.is_empty() || !worker.args.is_empty() || worker.model.is_some();
        let problem = match (&worker.command, &worker.with) {
            (None, None) => "missing field `command`, or `with` for a harness (such as claude-code) or a provider",
            (Some(_), Some(_)) => "give it `command` or `with`, and not both",
            (Some(_), None) if has_harness_settings => {
                "`model`, `args` and `allow` go with `with`, and not with `command`"
            }
            _ => return Ok(worker),
        };
        Err(serde::de::Error::custom(problem))
    }
}

/// The limits after which a worker ends an attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AttemptLimits {
    /// How long it may go with no output, no file change and no processor time.
    pub stall_after: Duration,
    /// How long it may run in all.
    pub timeout: Duration,
}

/// An entry under `[judges]`.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JudgeConfig {
    /// A command that reviews a submission once its checks have passed.
    pub command: Option<Script>,
}

impl Config {
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        settings_file::parse(bytes, PATH)
    }

    /// The command of the check with this name. Case is ignored, but an exact match is preferred.
    pub fn check_command(&self, name: &str) -> Option<&String> {
        let exact_match = self.checks.iter().find(|(key, _)| key.0 == name);
        let (_, script) =
            exact_match.or_else(|| self.checks.iter().find(|(key, _)| key.0.eq_ignore_ascii_case(name)))?;
        Some(&script.0)
    }

    /// The command that checks this task, or a sentence that says why there is none.
    pub fn check_for_task<'a>(&'a self, task: &'a Task) -> Result<&'a String, String> {
        if let Some(command) = &task.check_command {
            return Ok(command);
        }
        if let Some(command) = self.check_command(task.check.as_deref().unwrap_or("default")) {
            return Ok(command);
        }
        Err(match &task.check {
            Some(name) if name == NO_CHECK => "it was given no check".to_owned(),
            Some(name) => format!("its check, {name}, is not under [checks] in the committed {PATH}"),
            None => format!("it has no check, and the committed {PATH} has no `default` under [checks]"),
        })
    }

    /// Git pathspecs for the files whose change makes `setup` run again.
    pub(crate) fn lockfile_pathspecs(&self) -> Vec<String> {
        match &self.lockfiles {
            Some(patterns) => patterns.iter().map(PathPattern::pathspec).collect(),
            None => DEFAULT_LOCKFILES.iter().map(|name| format!(":(glob)**/{name}")).collect(),
        }
    }

    /// Whether the settings say which files `setup` depends on.
    pub(crate) fn lists_lockfiles(&self) -> bool {
        self.lockfiles.is_some()
    }

    pub fn is_test_file(&self, path: &str) -> bool {
        match &self.tests {
            Some(patterns) => patterns.iter().any(|pattern| pattern.matches(path)),
            None => crewbus_suite::paths::is_usual_test_file(path),
        }
    }

    pub fn is_generated(&self, path: &str) -> bool {
        self.generated.keys().any(|pattern| pattern.0.matches(path))
    }

    /// A generated file never conflicts. It stays as it was until it is rebuilt.
    pub fn conflict_winner(&self, path: &str) -> Option<Side> {
        self.is_generated(path).then_some(Side::Onto)
    }

    /// How many checks a judge runs at once.
    pub fn parallel_checks(&self) -> usize {
        self.parallel_checks.map_or(DEFAULT_PARALLEL_CHECKS, |count| count.0)
    }

    pub fn check_timeout(&self) -> Duration {
        self.check_timeout.unwrap_or(DEFAULT_CHECK_TIMEOUT)
    }

    /// The limits for one worker's attempts. Its own settings override those at the top of the file.
    pub fn attempt_limits(&self, worker: Option<&WorkerConfig>) -> AttemptLimits {
        let stall_after = worker.and_then(|worker| worker.stall_after).or(self.stall_after);
        let timeout = worker.and_then(|worker| worker.attempt_timeout).or(self.attempt_timeout);
        AttemptLimits {
            stall_after: stall_after.map_or(DEFAULT_STALL_AFTER, |limit| limit.0),
            timeout: timeout.map_or(DEFAULT_ATTEMPT_TIMEOUT, |limit| limit.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_line_endings_and_encodings_give_the_same_settings() {
        let text = "base = \"main\"\ncheck_timeout = \"2m\"\n\n[checks]\nDefault = '''\nmake\nmake test'''\n";
        let expected = Config::parse(text.as_bytes()).unwrap();
        assert_eq!(expected.check_command("default").unwrap(), "make\nmake test");
        assert_eq!(expected.check_timeout().as_secs(), 120);

        let windows_text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows_text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(Config::parse(windows_text.as_bytes()).as_ref(), Ok(&expected));
        assert_eq!(Config::parse(&utf16), Ok(expected));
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
            ("[workers.ana]\ncommand = 'x'\ntier = 'last'", "line 5: unknown variant `last`, expected `first`"),
            ("stall_after = '0s'", "line 3: choose at least 1s"),
            ("[checks]\nattempt_timeout = '1h'", "line 4: put `attempt_timeout` above"),
            ("[sandbox]\nread = ['data']", "line 4: \"data\" is not a path that begins with / or ~/"),
            ("[sandbox]\nread = ['~/data/*.csv']", "line 4: \"~/data/*.csv\" has a wildcard"),
            ("[sandbox.check]\nenv = ['A=b']", "line 4: \"A=b\" is not the name of a variable"),
            ("[sandbox.setup]\nenabled = false", "line 4: unknown field `enabled`"),
            ("[submissions]\nmax_file_size = 'large'", "line 4: write a size such as"),
            ("[workers.'a b']\ncommand = 'x'", "line 3: "),
        ] {
            let refusal = Config::parse(format!("base = 'main'\n\n{text}").as_bytes()).unwrap_err();
            assert!(refusal.message.contains(problem), "{text}: {refusal}");
        }
    }
}
