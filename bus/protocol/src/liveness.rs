//! The states of an agent's life, what moves it between them, and the evidence that does.

use std::{collections::BTreeMap, ops::AddAssign};

use chrono::NaiveDate;

use crate::{Code, Label, Name, Refusal, Timestamp, definition::Permission, tools::Tier, words};

words! {
    #[derive(Default)]
    Liveness {
        #[default]
        Active = "active",
        Degraded = "degraded",
        Disabled = "disabled",
        Retired = "retired",
    }
}

words! {
    Trigger {
        CalibrationDegradation = "calibration_degradation",
        ErrorRateExceeded = "error_rate_exceeded",
        GhostDetection = "ghost_detection",
        Recovery = "recovery",
        DegradedTooLong = "degraded_too_long",
        AutoDisable = "auto_disable",
        ReEnabled = "re_enabled",
        Retirement = "retirement",
        RegistryDeletion = "registry_deletion",
    }
}

words! {
    /// How much of its permissions an agent may use. Degrading lowers it by one level.
    #[derive(Default)]
    Autonomy {
        Restricted = "restricted",
        Supervised = "supervised",
        #[default]
        Full = "full",
    }
}

impl Liveness {
    pub fn may_work(self) -> bool {
        matches!(self, Self::Active | Self::Degraded)
    }

    pub fn require_working(self, name: &Name) -> Result<(), Refusal> {
        let cure = match self {
            Self::Active | Self::Degraded => return Ok(()),
            Self::Disabled => format!("the Chief ends that with `crewbus agent enable {name}`"),
            Self::Retired => "that is for good, so use another name".to_owned(),
        };
        let refusal = Code::AgentDisabled.because(format!("{name} is {self} and takes on nothing new; {cure}"));
        Err(refusal.with("agent_id", name).with("error_code", Code::AgentDisabled))
    }
}

impl Trigger {
    /// The table of transitions: where this leads from a state, if it may occur there.
    pub fn leads(self, from: Liveness) -> Option<Liveness> {
        use Liveness::*;
        match (from, self) {
            (Active, Self::CalibrationDegradation | Self::ErrorRateExceeded | Self::GhostDetection) => Some(Degraded),
            (Degraded, Self::Recovery) | (Disabled, Self::ReEnabled) => Some(Active),
            (Degraded, Self::DegradedTooLong | Self::AutoDisable) => Some(Disabled),
            (Active | Degraded | Disabled, Self::Retirement | Self::RegistryDeletion) => Some(Retired),
            _ => None,
        }
    }

    pub fn takes_a_person(self) -> bool {
        matches!(self, Self::ReEnabled | Self::Retirement | Self::RegistryDeletion)
    }
}

impl Autonomy {
    /// What is left of this grant in a state.
    pub fn while_in(self, state: Liveness) -> Self {
        match (state, self) {
            (Liveness::Active, _) => self,
            (Liveness::Degraded, Self::Full) => Self::Supervised,
            _ => Self::Restricted,
        }
    }

    pub fn allows(self, permission: Permission) -> bool {
        use Permission::*;
        self >= match permission {
            CreateAgents | AssignTasks | EditSkills | EditAgentFiles => Self::Full,
            Spend | OpenPullRequests => Self::Supervised,
            CommitToRepo | CallExternalTools => Self::Restricted,
        }
    }

    pub fn allows_tier(self, tier: Tier) -> bool {
        self >= match tier {
            Tier::Executable => Self::Full,
            Tier::Proposable => Self::Supervised,
            Tier::Observable => Self::Restricted,
        }
    }
}

requests! {
    /// A workspace's settings for liveness, trust and the gate. One that is left out has its default.
    #[derive(Copy)]
    #[serde(default)]
    pub struct Thresholds {
        #[schemars(range(min = 1, max = 3_650))]
        pub ghost_activity_days: u32,
        #[schemars(range(min = 1, max = 3_650))]
        pub degraded_to_disabled_days: u32,
        #[schemars(range(min = 1, max = 30))]
        pub calibration_window_days: u32,
        #[schemars(range(min = 2, max = 12))]
        pub recovery_windows: u32,
        /// An accuracy counts against an agent only if it rests on this many marks, and an error rate on four times as
        /// many decisions.
        #[schemars(range(min = 1, max = 50))]
        pub min_samples: u32,
        #[schemars(range(min = 0, max = 1))]
        pub error_rate: f64,
        #[schemars(range(min = 0, max = 1))]
        pub recovery_accuracy: f64,
        #[schemars(range(min = 0, max = 1))]
        pub disable_error_rate: f64,
        #[schemars(range(min = 0, max = 1))]
        pub disable_accuracy: f64,
        /// Below this confidence an observation is advisory.
        #[schemars(range(min = 0, max = 1))]
        pub trust: f64,
        /// Below this accuracy in its calibration a judge cannot gate.
        #[schemars(range(min = 0.6, max = 1))]
        pub judge_accuracy: f64,
        /// The marks that a prompt's candidate needs before it is promoted.
        #[schemars(range(min = 1, max = 10_000))]
        pub promote_after: u32,
    }
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            ghost_activity_days: 14,
            degraded_to_disabled_days: 30,
            calibration_window_days: 7,
            recovery_windows: 3,
            min_samples: 5,
            error_rate: 0.5,
            recovery_accuracy: 0.7,
            disable_error_rate: 0.9,
            disable_accuracy: 0.2,
            trust: 0.5,
            judge_accuracy: 0.8,
            promote_after: 20,
        }
    }
}

data! {
    /// A mark that is changed takes one from a count, so a difference may be negative.
    #[derive(Copy, Default)]
    #[serde(default)]
    pub struct Counts {
        pub decisions: i64,
        pub errors: i64,
        pub accepted: i64,
        pub corrected: i64,
    }

    /// One agent's decisions and marks, by day and kind.
    #[derive(Default)]
    pub struct Calibration {
        pub last_decision_at: Option<Timestamp>,
        pub days: BTreeMap<NaiveDate, BTreeMap<Label, Counts>>,
    }

    pub struct Window {
        /// Its first and last day, in UTC.
        pub from: NaiveDate,
        pub to: NaiveDate,
        pub kinds: BTreeMap<Label, Counts>,
    }

    /// All that the monitor needs to know of an agent, beside its state.
    pub struct Evidence {
        /// When it entered that state.
        pub since: Timestamp,
        /// Absent for an agent whose silence means nothing.
        pub last_active_at: Option<Timestamp>,
        pub calibration_profile: BTreeMap<Label, f64>,
        /// The latest window.
        pub current: Window,
        /// While it is degraded: the windows that recovery needs, newest first, with only what came after that day.
        pub recovery: Vec<Window>,
        pub thresholds: Thresholds,
    }

    pub struct Transition {
        pub from_state: Liveness,
        pub to_state: Liveness,
        pub trigger: Trigger,
        pub timestamp: Timestamp,
        /// Its autonomy from now on.
        pub autonomy: Autonomy,
        /// In words. It also stands under the name that its transition gives it, such as `disable_reason`.
        pub reason: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub disable_reason: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub re_enable_reason: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub retire_reason: Option<String>,
        /// The person who approved it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub reviewer: Option<Name>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub evidence: Option<Box<Evidence>>,
    }
}

impl AddAssign<&Self> for Counts {
    fn add_assign(&mut self, other: &Self) {
        self.decisions += other.decisions;
        self.errors += other.errors;
        self.accepted += other.accepted;
        self.corrected += other.corrected;
    }
}

impl Counts {
    pub fn marks(&self) -> i64 {
        self.accepted + self.corrected
    }

    pub fn accuracy(&self) -> Option<f64> {
        (self.marks() > 0).then(|| self.accepted as f64 / self.marks() as f64)
    }

    pub fn error_rate(&self) -> Option<f64> {
        (self.decisions > 0).then(|| self.errors as f64 / self.decisions as f64)
    }
}

impl Calibration {
    pub fn count(&mut self, day: NaiveDate, kind: &Label, counts: &Counts) {
        *self.days.entry(day).or_default().entry(kind.clone()).or_default() += counts;
    }
}

impl Window {
    pub fn total(&self) -> Counts {
        let mut total = Counts::default();
        self.kinds.values().for_each(|counts| total += counts);
        total
    }
}
