//! The `prompts` service, which keeps the versions of each prompt and decides which one is served.

use std::fmt;

use crate::{
    Label, Timestamp, limits,
    liveness::DecisionCounts,
    verb::{ANYONE, CHIEF_ONLY},
};

verbs! {
    service: Prompts, schemas: "prompts";
    "deploy" Deploy -> Deployed, Deduplicated, CHIEF_ONLY, max_bytes: 8 * limits::MIB;
    "promote" Promote -> History, Deduplicated, CHIEF_ONLY;
    "rollback" RollBack -> History, Deduplicated, CHIEF_ONLY;
    "replayed" ReportReplayGate -> History, Deduplicated, CHIEF_ONLY;
    "serve" Serve -> Served, LeaderConfirmed, ANYONE;
    "text" ShowText -> Served, Immediate, ANYONE;
    "history" ShowHistory -> History, Immediate, ANYONE;
    "list" List -> Prompts, Immediate, ANYONE;
}

page!(Prompts.prompts: Summary);

string_enum! {
    /// Where a version is in its life. Only a `live` version or a `candidate` is served.
    Stage {
        // It waits for its evals.
        Staged = "staged",
        // Its evals have failed.
        Blocked = "blocked",
        // It gets a share of the calls, beside the live version.
        Candidate = "candidate",
        Live = "live",
        Superseded = "superseded",
        RolledBack = "rolled_back",
    }
}

file_formats! {
    /// The contents of a prompt's file.
    #[serde(deny_unknown_fields)]
    pub struct Prompt {
        pub prompt_id: Label,
        /// It must rise with each change. If absent, the bus numbers the versions.
        #[schemars(range(min = 1, max = 1_000_000))]
        pub version: Option<u32>,
        /// The prompt whose text goes before this one's.
        pub base: Option<Label>,
        /// A version whose accuracy falls below this is rolled back.
        #[serde(default = "default_rollback_threshold")]
        #[schemars(range(min = 0, max = 1))]
        pub rollback_threshold: f64,
        /// The file of the evals that it must pass.
        #[schemars(length(max = 1_000))]
        pub eval_suite: Option<String>,
        /// Why it has changed.
        #[schemars(length(max = limits::MAX_SHORT_TEXT_CHARS))]
        pub changelog: Option<String>,
        #[schemars(length(min = 1, max = limits::MAX_DEFINITION_BYTES))]
        pub text: String,
    }
}

requests! {
    /// Stages a new version of each prompt that has changed, and of every prompt that is based on one. It stages all of
    /// them or none.
    pub struct Deploy {
        #[schemars(length(min = 1, max = limits::MAX_DEFINITIONS_PER_REQUEST))]
        pub prompts: Vec<Prompt>,
        /// Once a version passes its evals, it gets this percentage of the calls, and the live version gets the rest.
        #[schemars(range(min = 1, max = 99))]
        pub share: Option<u8>,
    }

    /// Makes a prompt's candidate version live, without waiting for its marks.
    pub struct Promote {
        pub prompt_id: Label,
    }

    /// Stops serving one version of a prompt.
    pub struct RollBack {
        pub prompt_id: Label,
        /// If absent, the candidate, or else the live version.
        pub version: Option<u32>,
    }

    /// Reports the result of a version's gate, if that is a replay of past tasks. Those run beside the repository, and
    /// not on the bus.
    #[schemars(rename = "PromptReplayed")]
    pub struct ReportReplayGate {
        pub prompt: VersionRef,
        /// The file that describes the replay.
        #[schemars(length(max = 1_000))]
        pub file: String,
        pub passed: bool,
        #[schemars(length(max = limits::MAX_SHORT_TEXT_CHARS))]
        pub summary: String,
    }

    /// Returns the version of a prompt to use for one call. Ask again for each call.
    pub struct Serve {
        pub prompt_id: Label,
    }

    /// Returns the whole text of any version, for reading or testing.
    pub struct ShowText {
        pub prompt_id: Label,
        pub version: u32,
    }

    /// Shows a prompt's versions, and how well each has done.
    pub struct ShowHistory {
        pub prompt_id: Label,
    }

    /// Lists the prompts.
    #[derive(Default)]
    pub struct List {
        pub cursor: Option<String>,
    }
}

data! {
    /// Identifies one version of a prompt.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct VersionRef {
        pub prompt_id: Label,
        pub version: u32,
    }

    /// One version of a prompt, without its text.
    #[schemars(rename = "PromptVersion")]
    pub struct Version {
        pub prompt_id: Label,
        pub version: u32,
        pub stage: Stage,
        /// The version whose text goes before this one's.
        pub base: Option<VersionRef>,
        pub rollback_threshold: f64,
        pub eval_suite: Option<String>,
        pub changelog: Option<String>,
        /// The percentage of calls that it gets as a candidate.
        pub share: Option<u8>,
        pub staged_at: Timestamp,
        /// When it was first served.
        pub deployed_at: Option<Timestamp>,
        /// Why it is in its current stage.
        pub reason: Option<String>,
        pub gate: Option<Gate>,
        /// The decisions that were made with it, and their marks.
        pub results: DecisionCounts,
    }

    /// The latest run of a version's evals.
    pub struct Gate {
        /// It is 0 for a replay, which is not one of the `eval` service's runs.
        pub run_id: u64,
        pub passed: bool,
        pub summary: String,
        pub file: Option<String>,
    }

    /// The result of a deployment.
    pub struct Deployed {
        /// The latest version of each prompt that was named or staged, with bases first.
        pub versions: Vec<Version>,
    }

    /// A prompt's versions.
    #[schemars(rename = "PromptHistory")]
    pub struct History {
        /// Oldest first.
        pub versions: Vec<Version>,
    }

    /// The text of one version.
    pub struct Served {
        /// `id@version`, in the form in which a decision records it.
        pub prompt_version: String,
        pub version: u32,
        /// The text, with that of its bases before it.
        pub text: String,
    }

    /// A prompt, as the list shows it.
    #[schemars(rename = "PromptSummary")]
    pub struct Summary {
        pub prompt_id: Label,
        pub live: Option<Version>,
        pub candidate: Option<u32>,
        pub latest: u32,
        pub latest_stage: Stage,
        /// The first prompt in its chain of bases, or the prompt itself if it has no base.
        pub root: Label,
    }

    /// One page of prompts.
    pub struct Prompts {
        pub prompts: Vec<Summary>,
        pub cursor: Option<String>,
    }

    /// An event of the `prompts` service.
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// A version was staged. `diff` compares its whole text with that of the previous version.
        PromptDeploy {
            #[serde(flatten)]
            version: Box<Version>,
            text: String,
            diff: String,
        },
        /// A run of a version's evals has ended.
        PromptGated { prompt_id: Label, version: u32, gate: Gate },
        /// A version has entered a new stage.
        PromptMoved { prompt_id: Label, version: u32, stage: Stage, reason: String },
        /// A version has new decisions or marks.
        PromptUsed { prompt_id: Label, version: u32, counts: DecisionCounts },
    }
}

fn default_rollback_threshold() -> f64 {
    0.7
}

impl fmt::Display for VersionRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.prompt_id, self.version)
    }
}

impl VersionRef {
    /// Parses `id@version`.
    pub fn parse(text: &str) -> Option<Self> {
        let (id, version) = text.rsplit_once('@')?;
        Some(Self { prompt_id: id.parse().ok()?, version: version.trim().parse().ok()? })
    }
}

impl Version {
    pub fn reference(&self) -> VersionRef {
        VersionRef { prompt_id: self.prompt_id.clone(), version: self.version }
    }
}
