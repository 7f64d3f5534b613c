//! Versioned prompts, and which version serves.

use crate::{
    Label, Timestamp, limits,
    liveness::Counts,
    verb::{ANYONE, CHIEF},
    words,
};

verbs! { Prompts:
    "deploy" Deploy -> Deployed, Once, CHIEF, max_bytes: 8 * limits::MIB;
    "promote" Promote -> History, Once, CHIEF;
    "rollback" RollBack -> History, Once, CHIEF;
    "serve" Serve -> Served, Confirmed, ANYONE;
    "text" ShowText -> Served, AtOnce, ANYONE;
    "history" ShowHistory -> History, AtOnce, ANYONE;
    "list" List -> Prompts, AtOnce, ANYONE;
}

page!(Prompts.prompts: Summary);

words! {
    /// Only a `live` version or a `candidate` serves.
    Stage {
        Staged = "staged",
        Blocked = "blocked",
        Candidate = "candidate",
        Live = "live",
        Superseded = "superseded",
        RolledBack = "rolled_back",
    }
}

fn usual_threshold() -> f64 {
    0.7
}

requests! {
    /// A prompt's file.
    pub struct Prompt {
        pub prompt_id: Label,
        /// It must rise with each change. Without it, the bus counts.
        #[schemars(range(min = 1, max = 1_000_000))]
        pub version: Option<u32>,
        /// The prompt whose text goes before this one's.
        pub base: Option<Label>,
        /// A version whose accuracy falls below this is rolled back.
        #[serde(default = "usual_threshold")]
        #[schemars(range(min = 0, max = 1))]
        pub rollback_threshold: f64,
        /// The file of the evals that it must pass.
        #[schemars(length(max = 1_000))]
        pub eval_suite: Option<String>,
        /// Why it has changed.
        #[schemars(length(max = limits::CLAIM_CHARS))]
        pub changelog: Option<String>,
        #[schemars(length(min = 1, max = limits::DEFINITION_BYTES))]
        pub text: String,
    }

    /// Stages a new version of each prompt that has changed, and of all that are built on one. All or none.
    pub struct Deploy {
        #[schemars(length(min = 1, max = limits::APPLIED))]
        pub prompts: Vec<Prompt>,
        /// Once it passes, a version gets this percentage of the calls beside the live one.
        #[schemars(range(min = 1, max = 99))]
        pub share: Option<u8>,
    }

    /// Makes the candidate live without waiting for its marks.
    pub struct Promote {
        pub prompt_id: Label,
    }

    /// Stops a version serving: by default the candidate, or else the live one.
    pub struct RollBack {
        pub prompt_id: Label,
        pub version: Option<u32>,
    }

    /// Gives the version to use for one call. Ask again for each.
    pub struct Serve {
        pub prompt_id: Label,
    }

    /// Gives any version's whole text, for reading or testing.
    pub struct ShowText {
        pub prompt_id: Label,
        pub version: u32,
    }

    /// Shows a prompt's versions, and how each has done.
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
    #[derive(Eq, PartialOrd, Ord)]
    pub struct VersionRef {
        pub prompt_id: Label,
        pub version: u32,
    }

    #[schemars(rename = "PromptVersion")]
    pub struct Version {
        pub prompt_id: Label,
        pub version: u32,
        pub stage: Stage,
        pub base: Option<VersionRef>,
        pub rollback_threshold: f64,
        pub eval_suite: Option<String>,
        pub changelog: Option<String>,
        pub share: Option<u8>,
        pub staged_at: Timestamp,
        /// When it began to serve.
        pub deployed_at: Option<Timestamp>,
        /// Why it is in its stage.
        pub reason: Option<String>,
        pub gate: Option<Gate>,
        /// The decisions that it has served, and their marks.
        pub results: Counts,
    }

    /// The latest run of its evals.
    pub struct Gate {
        pub run_id: u64,
        pub passed: bool,
        pub summary: String,
        pub file: Option<String>,
    }

    pub struct Deployed {
        /// The latest version of each prompt that was named or staged, bases first.
        pub versions: Vec<Version>,
    }

    #[schemars(rename = "PromptHistory")]
    pub struct History {
        /// Oldest first.
        pub versions: Vec<Version>,
    }

    pub struct Served {
        /// `id@version`, as a decision records it.
        pub prompt_version: String,
        pub version: u32,
        /// With its bases.
        pub text: String,
    }

    #[schemars(rename = "PromptSummary")]
    pub struct Summary {
        pub prompt_id: Label,
        pub live: Option<Version>,
        pub candidate: Option<u32>,
        pub latest: u32,
        pub latest_stage: Stage,
        /// The prompt at the bottom of its bases, which may be itself.
        pub root: Label,
    }

    pub struct Prompts {
        pub prompts: Vec<Summary>,
        pub cursor: Option<String>,
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// `diff` is of the whole text, from the version before.
        PromptDeploy {
            #[serde(flatten)]
            version: Box<Version>,
            text: String,
            diff: String,
        },
        PromptGated { prompt_id: Label, version: u32, gate: Gate },
        PromptMoved { prompt_id: Label, version: u32, stage: Stage, reason: String },
        PromptUsed { prompt_id: Label, version: u32, counts: Counts },
    }
}

impl std::fmt::Display for VersionRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}@{}", self.prompt_id, self.version)
    }
}

impl VersionRef {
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
