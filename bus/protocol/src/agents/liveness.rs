//! An agent's liveness, which says whether it is fit to work: the states, the triggers that move it between them, and
//! the evidence that the registry uses.

use std::{collections::BTreeMap, ops::AddAssign};

use chrono::NaiveDate;

use crate::{Code, Label, Name, Refusal, Timestamp, tools::Tier};

string_enum! {
    /// Whether an agent is fit to work. A `degraded` agent works with less autonomy, a `disabled` one takes on nothing
    /// new until the Chief enables it, and a `retired` one never works again.
    #[derive(Default)]
    Liveness {
        #[default]
        Active = "active",
        Degraded = "degraded",
        Disabled = "disabled",
        Retired = "retired",
    }
}

string_enum! {
    /// What changed an agent's liveness.
    Trigger {
        // Its accuracy fell below its calibration profile.
        CalibrationDegradation = "calibration_degradation",
        ErrorRateExceeded = "error_rate_exceeded",
        // It has been inactive for too long.
        GhostDetection = "ghost_detection",
        Recovery = "recovery",
        DegradedTooLong = "degraded_too_long",
        // Its error rate or its accuracy passed the threshold for disabling it.
        AutoDisable = "auto_disable",
        ReEnabled = "re_enabled",
        Retirement = "retirement",
        RegistryDeletion = "registry_deletion",
    }
}

string_enum! {
    /// How many of its permissions an agent may use. While it is degraded, its autonomy is one level lower.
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

    /// Refuses new work for the agent `name` unless this state allows it.
    pub fn require_working(self, name: &Name) -> Result<(), Refusal> {
        let remedy = match self {
            Self::Active | Self::Degraded => return Ok(()),
            Self::Disabled => format!("the Chief can enable it with `crewbus agent enable {name}`"),
            Self::Retired => "that is permanent, so use another name".to_owned(),
        };
        let refusal = Code::AgentDisabled.because(format!("{name} is {self} and takes on nothing new; {remedy}"));
        Err(refusal.with_detail("agent_id", name).with_detail("error_code", Code::AgentDisabled))
    }
}

impl Trigger {
    /// The state that this trigger leads to, or `None` if it cannot occur in the state `from`.
    pub fn next_state(self, from: Liveness) -> Option<Liveness> {
        use Liveness::{Active, Degraded, Disabled, Retired};

        match (from, self) {
            (Active, Self::CalibrationDegradation | Self::ErrorRateExceeded | Self::GhostDetection) => Some(Degraded),
            (Degraded, Self::Recovery) | (Disabled, Self::ReEnabled) => Some(Active),
            (Degraded, Self::DegradedTooLong | Self::AutoDisable) => Some(Disabled),
            (Active | Degraded | Disabled, Self::Retirement | Self::RegistryDeletion) => Some(Retired),
            _ => None,
        }
    }

    /// Whether only a person can cause it, and never the bus on its own.
    pub fn requires_person(self) -> bool {
        matches!(self, Self::ReEnabled | Self::Retirement | Self::RegistryDeletion)
    }
}

impl Autonomy {
    /// The autonomy that an agent with this level really has while it is in `state`.
    pub fn effective_in(self, state: Liveness) -> Self {
        match (state, self) {
            (Liveness::Active, _) => self,
            (Liveness::Degraded, Self::Full) => Self::Supervised,
            _ => Self::Restricted,
        }
    }

    /// Whether an agent with this autonomy may call the tools of a tier.
    pub fn allows_tier(self, tier: Tier) -> bool {
        let required = match tier {
            Tier::Executable => Self::Full,
            Tier::Proposable => Self::Supervised,
            Tier::Observable => Self::Restricted,
        };
        self >= required
    }
}

requests! {
    /// A workspace's settings for liveness, trust and the eval gate. A field that is left out has its default.
    #[derive(Copy)]
    #[serde(default)]
    pub struct Thresholds {
        /// An agent is degraded after this many days with no decision.
        #[schemars(range(min = 1, max = 3_650))]
        pub ghost_activity_days: u32,
        /// An agent is disabled after being degraded for this many days.
        #[schemars(range(min = 1, max = 3_650))]
        pub degraded_to_disabled_days: u32,
        /// The length of the window over which accuracy and error rate are measured.
        #[schemars(range(min = 1, max = 30))]
        pub calibration_window_days: u32,
        /// How many good windows in a row make a degraded agent active again.
        #[schemars(range(min = 2, max = 12))]
        pub recovery_windows: u32,
        /// An accuracy counts against an agent only if it is based on this many marks. An error rate needs four times
        /// as many decisions.
        #[schemars(range(min = 1, max = 50))]
        pub min_samples: u32,
        /// The error rate that degrades an agent.
        #[schemars(range(min = 0, max = 1))]
        pub error_rate: f64,
        /// The accuracy that a window needs to count towards recovery.
        #[schemars(range(min = 0, max = 1))]
        pub recovery_accuracy: f64,
        /// The error rate that disables a degraded agent.
        #[schemars(range(min = 0, max = 1))]
        pub disable_error_rate: f64,
        /// The accuracy that disables a degraded agent.
        #[schemars(range(min = 0, max = 1))]
        pub disable_accuracy: f64,
        /// An observation whose author's confidence is below this is only advisory.
        #[schemars(range(min = 0, max = 1))]
        pub trust: f64,
        /// A judge whose calibration is less accurate than this cannot gate a release.
        #[schemars(range(min = 0.6, max = 1))]
        pub judge_accuracy: f64,
        /// The number of marks that a prompt's candidate version needs before it is promoted.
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
    /// Counts of decisions and of their marks. In a difference between two of these, a count may be negative, because
    /// changing a mark takes one away.
    #[derive(Copy, Default)]
    #[serde(default)]
    pub struct DecisionCounts {
        pub decisions: i64,
        pub errors: i64,
        pub accepted: i64,
        pub corrected: i64,
    }

    /// One agent's decisions and marks, by day and by kind of decision.
    #[derive(Default)]
    pub struct Calibration {
        pub last_decision_at: Option<Timestamp>,
        pub days: BTreeMap<NaiveDate, BTreeMap<Label, DecisionCounts>>,
    }

    /// One agent's decisions and marks over a range of days, by kind of decision.
    pub struct Window {
        /// The first day, in UTC.
        pub from: NaiveDate,
        /// The last day, in UTC.
        pub to: NaiveDate,
        pub kinds: BTreeMap<Label, DecisionCounts>,
    }

    /// What the registry needs to know about an agent, besides its state, to decide its liveness.
    pub struct Evidence {
        /// When it entered its current state.
        pub since: Timestamp,
        /// Absent for an agent that is allowed to be inactive.
        pub last_active_at: Option<Timestamp>,
        /// The accuracy that its definition requires for each kind of decision.
        pub calibration_profile: BTreeMap<Label, f64>,
        /// The latest window.
        pub current: Window,
        /// While it is degraded: the windows that recovery depends on, newest first. They count only the days after it
        /// was degraded.
        pub recovery: Vec<Window>,
        pub thresholds: Thresholds,
    }

    /// A change of an agent's liveness.
    pub struct Transition {
        pub from_state: Liveness,
        pub to_state: Liveness,
        pub trigger: Trigger,
        pub timestamp: Timestamp,
        /// The agent's autonomy from now on.
        pub autonomy: Autonomy,
        /// Why, in words. Some transitions repeat it in a field of their own, such as `disable_reason`.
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

impl AddAssign<&Self> for DecisionCounts {
    fn add_assign(&mut self, other: &Self) {
        self.decisions += other.decisions;
        self.errors += other.errors;
        self.accepted += other.accepted;
        self.corrected += other.corrected;
    }
}

impl DecisionCounts {
    pub fn marks(&self) -> i64 {
        self.accepted + self.corrected
    }

    /// The share of marks that are `accepted`, if there are any marks.
    pub fn accuracy(&self) -> Option<f64> {
        (self.marks() > 0).then(|| self.accepted as f64 / self.marks() as f64)
    }

    /// The share of decisions that ended in an error, if there are any decisions.
    pub fn error_rate(&self) -> Option<f64> {
        (self.decisions > 0).then(|| self.errors as f64 / self.decisions as f64)
    }
}

impl Calibration {
    /// Adds to the counts of one day and kind.
    pub fn add_counts(&mut self, day: NaiveDate, kind: &Label, counts: &DecisionCounts) {
        let kinds = self.days.entry(day).or_default();
        *kinds.entry(kind.clone()).or_default() += counts;
    }
}

impl Window {
    /// The counts of all kinds together.
    pub fn total(&self) -> DecisionCounts {
        let mut total = DecisionCounts::default();
        for counts in self.kinds.values() {
            total += counts;
        }
        total
    }
}
