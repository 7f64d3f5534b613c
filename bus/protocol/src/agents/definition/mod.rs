//! An agent's definition. Every file format that describes an agent is read into this one model.

mod permissions;
mod schedule;
mod scope;

use std::collections::BTreeMap;

use chrono::TimeDelta;
use serde_json::{Map, Value};

pub use self::{permissions::*, schedule::*, scope::*};
use super::liveness::Autonomy;
use crate::{Capability, Code, Label, Name, Refusal, Timestamp, limits, schema, secret, tools::ToolRef};

/// A schedule that does not fire within this time is probably a mistake, such as 30 February.
const MAX_SCHEDULE_DELAY: TimeDelta = TimeDelta::days(400);
const MAX_CALIBRATED_KINDS: usize = 50;

string_enum! {
    /// The period of a budget: the calendar month in UTC, or a period that never ends.
    BudgetInterval {
        Month = "month",
        Unlimited = "unlimited",
    }
}

string_enum! {
    /// The format that a definition was read from. For an agent that has no file, the bus makes a `generated` one.
    Format {
        Definition = "definition",
        Manifest = "manifest",
        Template = "template",
        Subagent = "subagent",
        Generated = "generated",
    }
}

file_formats! {
    /// The definition of an agent. It refers to tools, prompts and memory by id, and embeds none of them.
    #[serde(deny_unknown_fields)]
    pub struct Definition {
        pub agent_id: Name,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(min = 1, max = 120))]
        pub name: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 200))]
        pub title: Option<String>,
        /// What the agent is for. Its briefs have this.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub description: Option<String>,
        /// How the agent is to work. Its briefs have this too. Unlike a prompt, it has no versions and passes no gate.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub instructions: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 40))]
        pub version: Option<String>,
        /// What runs the agent, such as `claude-code` or `python`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub runtime: Option<Label>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 100))]
        pub provider: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 100))]
        pub model: Option<String>,
        /// The only tools that it may call. `id@version` pins a tool to one version.
        #[serde(default)]
        #[schemars(length(max = 200))]
        pub tool_set: Vec<ToolRef>,
        /// The ids of the prompts that it uses.
        #[serde(default)]
        #[schemars(length(max = 50))]
        pub prompt_set: Vec<Label>,
        /// For each kind of decision, the accuracy from 0 to 1 below which the agent is degraded.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        pub calibration_profile: BTreeMap<Label, f64>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 100))]
        pub features: Vec<Feature>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 200))]
        pub memory_config: Option<String>,
        /// The file of the evals that it must pass.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 200))]
        pub eval_suite: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub business_function: Option<Label>,
        /// A task that needs one of these can go to the agent.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 100))]
        pub capabilities: Vec<Capability>,
        #[serde(default = "default_permissions")]
        pub permissions: Permissions,
        #[serde(default)]
        pub autonomy: Autonomy,
        /// It claims only the tasks of this scope. If absent, it belongs to the whole tenant.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub scope: Option<Scope>,
        /// For an agent of the whole tenant: it claims the tasks of these scopes, and those that have no scope. If
        /// absent, it claims any task.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 100))]
        pub targets: Option<Vec<Scope>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub budget: Option<MoneyBudget>,
        /// It is paused after this many failed attempts in a row.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 1, max = 20))]
        pub pause_after_failures: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub schedule: Option<Cron>,
        #[serde(default)]
        pub idle_behavior: IdleBehavior,
        /// Whether a person starts it when it is wanted. Such an agent is not degraded for being inactive.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub interactive: bool,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 200))]
        pub skills: Vec<SkillBinding>,
        /// How many tokens its skills may take in all.
        #[serde(default = "default_max_skill_tokens")]
        #[schemars(range(max = 20_000))]
        pub max_skill_context_tokens: u32,
        /// Further fields of its file, which the bus keeps but does not act on. Claude Code is given a subagent's limits
        /// from here.
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        pub metadata: Map<String, Value>,
    }

    /// A feature of an agent, which eval cases can name.
    #[serde(deny_unknown_fields)]
    pub struct Feature {
        pub feature_id: Label,
        #[schemars(length(max = 500))]
        pub description: String,
    }

    /// An agent's budget in money.
    #[serde(rename_all = "camelCase")]
    #[serde(deny_unknown_fields)]
    pub struct MoneyBudget {
        pub interval_unit: BudgetInterval,
        #[schemars(range(max = 100_000_000_000u64))]
        pub cap_cents: u64,
        #[serde(default = "default_currency")]
        #[schemars(length(equal = 3))]
        pub currency: String,
        /// When the budget is exceeded, only warn, and let the work continue.
        #[serde(default)]
        pub allow_overage: bool,
    }

    /// A skill that an agent uses.
    #[serde(rename_all = "camelCase")]
    #[serde(deny_unknown_fields)]
    pub struct SkillBinding {
        pub slug: Label,
        #[serde(default = "default_inject")]
        pub inject_into_agent: bool,
        /// Skills with lower numbers are bound first.
        #[serde(default = "default_skill_priority")]
        pub priority: u32,
    }
}

requests! {
    /// A definition, and the file that it came from.
    pub struct SourcedDefinition {
        pub definition: Definition,
        pub format: Format,
        #[schemars(length(max = 1_000))]
        pub definition_path: Option<String>,
    }
}

data! {
    /// The part of a definition that other services enforce.
    pub struct Rights {
        pub permissions: Permissions,
        pub autonomy: Autonomy,
        pub tool_set: Vec<ToolRef>,
        pub scope: Option<Scope>,
        pub targets: Option<Vec<Scope>>,
        pub budget: Option<MoneyBudget>,
        pub pause_after_failures: Option<u32>,
        pub runtime: Option<Label>,
        pub model: Option<Label>,
    }
}

fn default_permissions() -> Permissions {
    Permissions::standard()
}

pub(super) fn default_max_skill_tokens() -> u32 {
    4_000
}

fn default_currency() -> String {
    "usd".to_owned()
}

fn default_inject() -> bool {
    true
}

fn default_skill_priority() -> u32 {
    100
}

impl SkillBinding {
    /// A binding with the default settings.
    pub fn new(slug: Label) -> Self {
        Self { slug, inject_into_agent: default_inject(), priority: default_skill_priority() }
    }
}

impl Rights {
    /// The rights of an agent that has no definition file.
    pub const STANDARD: &Self = &Self {
        permissions: Permissions::standard(),
        autonomy: Autonomy::Full,
        tool_set: Vec::new(),
        scope: None,
        targets: None,
        budget: None,
        pause_after_failures: None,
        runtime: None,
        model: None,
    };

    /// Whether the agent may work on a task that has this scope, or that has none.
    pub fn can_work_in(&self, task_scope: Option<&Scope>) -> bool {
        if let Some(own_scope) = &self.scope {
            return task_scope == Some(own_scope);
        }
        match (&self.targets, task_scope) {
            (Some(targets), Some(task_scope)) => targets.iter().any(|target| target.covers(task_scope)),
            _ => true,
        }
    }
}

impl Definition {
    /// A definition with every default. It allows what any agent with a token can do.
    pub fn standard(agent_id: Name) -> Self {
        schema::read(&serde_json::json!({ "agent_id": agent_id })).expect("every other field has a default")
    }

    pub fn rights(&self) -> Rights {
        Rights {
            permissions: self.permissions,
            autonomy: self.autonomy,
            tool_set: self.tool_set.clone(),
            scope: self.scope.clone(),
            targets: self.targets.clone(),
            budget: self.budget.clone(),
            pause_after_failures: self.pause_after_failures,
            runtime: self.runtime.clone(),
            model: self.model.as_ref().and_then(|model| model.parse().ok()),
        }
    }

    /// Checks the rules that a schema cannot state.
    pub fn check(&self, now: Timestamp) -> Result<(), Refusal> {
        let json = serde_json::json!(self);
        let limit = limits::MAX_DEFINITION_BYTES;
        if json.to_string().len() > limit {
            return Err(Code::TooLarge.because(format!("a definition takes at most {limit} bytes; shorten it")));
        }
        if self.agent_id.is_reserved() {
            return Err(Refusal::invalid("agent_id", "no agent is called chief, crew or bus-anything; choose another"));
        }
        if secret::is_in_value(&json) {
            return Err(Refusal::invalid("definition", "it holds a secret; take that out, and revoke it"));
        }
        if self.permissions.can_open_pull_requests && !self.permissions.can_commit_to_repo {
            let problem = "it needs canCommitToRepo; turn that on, or this off";
            return Err(Refusal::invalid("permissions.canOpenPullRequests", problem));
        }
        if self.scope.is_some() && self.targets.is_some() {
            let problem = "only an agent of the tenant's scope has them; take them out, or change the scope";
            return Err(Refusal::invalid("targets", problem));
        }

        self.check_schedule(now)?;
        self.check_calibration_profile()?;
        if let Some(scope) = &self.scope {
            scope.require_id()?;
        }
        Ok(())
    }

    fn check_schedule(&self, now: Timestamp) -> Result<(), Refusal> {
        let Some(schedule) = &self.schedule else { return Ok(()) };
        if schedule.next_after(now).is_none_or(|next| next - now > MAX_SCHEDULE_DELAY) {
            return Err(Refusal::invalid("schedule", "it does not fire within 400 days; check its day and month"));
        }
        Ok(())
    }

    fn check_calibration_profile(&self) -> Result<(), Refusal> {
        let profile = &self.calibration_profile;
        if profile.len() > MAX_CALIBRATED_KINDS || profile.values().any(|accuracy| !(0.0..=1.0).contains(accuracy)) {
            let problem = format!("give up to {MAX_CALIBRATED_KINDS} kinds an accuracy from 0 to 1, such as 0.8");
            return Err(Refusal::invalid("calibration_profile", problem));
        }
        Ok(())
    }
}
