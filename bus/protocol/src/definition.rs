//! The one model into which every format of agent definition is read.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use serde_json::{Map, Value};

use crate::{
    Capability, Code, Label, Name, Refusal, Timestamp, limits, liveness::Autonomy, secret, shorten, tools::ToolRef,
    words,
};

pub const SKILL_TOKENS: u32 = 4_000;
/// The shape alone, since the manifest's own example is no valid UUID.
pub const UUID: &str = "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$";
const FIRES_WITHIN: TimeDelta = TimeDelta::days(400);

checked_string! {
    /// A part of the work: `mission:UUID`, `idea:UUID` or `work:UUID`. As a target it may also be one of those three
    /// words alone, or `wildcard`.
    Scope,
    |text| {
        let scope = text.trim().to_ascii_lowercase();
        let (kind, id) = scope.split_once(':').map_or((scope.as_str(), None), |(kind, id)| (kind, Some(id)));
        let is_id = |id: &str| id.len() == 36 && uuid::Uuid::try_parse(id).is_ok();
        match scope == "wildcard" || matches!(kind, "mission" | "idea" | "work") && id.is_none_or(is_id) {
            true => Ok(scope.into()),
            false => Err(format!("{:?} is not a scope; write mission:UUID, idea:UUID or work:UUID", shorten(text, 60))),
        }
    }
}

impl Scope {
    pub fn parts(&self) -> (&str, Option<&str>) {
        self.0.split_once(':').map_or((&self.0, None), |(kind, id)| (kind, Some(id)))
    }

    pub fn covers(&self, other: &Self) -> bool {
        self == other || ["wildcard", other.parts().0].contains(&self.as_str())
    }

    pub fn require_id(&self) -> Result<(), Refusal> {
        let missing = || Refusal::invalid("scope", "name just one, as in mission:UUID");
        self.parts().1.map(drop).ok_or_else(missing)
    }
}

checked_string! {
    /// Five fields of cron, in UTC.
    Cron,
    |text| {
        let fields: Vec<_> = text.split_whitespace().collect();
        let text = fields.join(" ");
        let problem = match fields.len() == 5 && text.len() <= 64 {
            true => text.parse::<croner::Cron>().err().map(|error| error.to_string()),
            false => Some("it takes five fields, in up to 64 characters".to_owned()),
        };
        match problem {
            None => Ok(text.into()),
            Some(why) => Err(format!("{:?} is no schedule ({why}); write one such as '0 9 * * MON'", shorten(&text, 70))),
        }
    }
}

impl Cron {
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        self.0.parse::<croner::Cron>().ok()?.find_next_occurrence(&time, false).ok()
    }
}

words! {
    /// What a scheduled agent does when it has no work.
    #[derive(Default)]
    IdleBehavior {
        #[default]
        Propose = "propose",
        Noop = "noop",
        Observe = "observe",
    }
}

words! {
    Interval {
        Month = "month",
        Unlimited = "unlimited",
    }
}

words! {
    /// What a definition was read from. The bus makes a `generated` one for an agent that has no file.
    Format {
        Definition = "definition",
        Manifest = "manifest",
        Template = "template",
        Subagent = "subagent",
        Generated = "generated",
    }
}

macro_rules! permissions {
    ($($(#[$doc:meta])* $variant:ident $field:ident $word:literal;)+) => {
        words! { Permission { $($variant = $word,)+ } }

        requests! {
            /// Each is off unless it is given.
            #[derive(Copy, Default)]
            #[serde(default, rename_all = "camelCase")]
            pub struct Permissions { $($(#[$doc])* pub $field: bool,)+ }
        }

        impl Permissions {
            pub fn has(self, permission: Permission) -> bool {
                match permission { $(Permission::$variant => self.$field,)+ }
            }
        }
    };
}

permissions! {
    /// Register agents, with no more rights than its own.
    CreateAgents can_create_agents "canCreateAgents";
    /// Add tasks for anyone but itself.
    AssignTasks can_assign_tasks "canAssignTasks";
    /// Publish skills, and change which are bound to it.
    EditSkills can_edit_skills "canEditSkills";
    /// Change its own definition, other than its rights and limits.
    EditAgentFiles can_edit_agent_files "canEditAgentFiles";
    /// Call tools that have a price.
    Spend can_spend "canSpend";
    /// Lease files, and submit commits.
    CommitToRepo can_commit_to_repo "canCommitToRepo";
    /// Ask for checked work to be shipped.
    OpenPullRequests can_open_pull_requests "canOpenPullRequests";
    /// Call the API tools of its tool set.
    CallExternalTools can_call_external_tools "canCallExternalTools";
}

impl Permissions {
    /// What any agent with a token can do, unless its definition says otherwise.
    pub const fn usual() -> Self {
        Self {
            can_create_agents: false,
            can_assign_tasks: true,
            can_edit_skills: false,
            can_edit_agent_files: false,
            can_spend: false,
            can_commit_to_repo: true,
            can_open_pull_requests: true,
            can_call_external_tools: true,
        }
    }

    pub fn granted(self) -> impl Iterator<Item = Permission> {
        Permission::ALL.iter().copied().filter(move |permission| self.has(*permission))
    }
}

fn usd() -> String {
    "usd".to_owned()
}

fn yes() -> bool {
    true
}

fn usual_priority() -> u32 {
    100
}

pub(crate) fn skill_tokens() -> u32 {
    SKILL_TOKENS
}

requests! {
    /// An agent. It refers to tools, prompts and memory by id, and embeds none of them.
    pub struct Definition {
        pub agent_id: Name,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(min = 1, max = 120))]
        pub name: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 200))]
        pub title: Option<String>,
        /// What it is for. Its briefs begin with this.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub description: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 40))]
        pub version: Option<String>,
        /// What executes it, such as `claude-code` or `python`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub runtime: Option<Label>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 100))]
        pub provider: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 100))]
        pub model: Option<String>,
        /// The only tools that it may call. `id@version` holds it to one version.
        #[serde(default)]
        #[schemars(length(max = 200))]
        pub tool_set: Vec<ToolRef>,
        #[serde(default)]
        #[schemars(length(max = 50))]
        pub prompt_set: Vec<Label>,
        /// The accuracy, from 0 to 1, below which each kind of decision degrades it.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        pub calibration_profile: BTreeMap<Label, f64>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 100))]
        pub features: Vec<Feature>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 200))]
        pub memory_config: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 200))]
        pub eval_suite: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub business_function: Option<Label>,
        /// A task that needs one of these can go to it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 100))]
        pub capabilities: Vec<Capability>,
        #[serde(default = "Permissions::usual")]
        pub permissions: Permissions,
        #[serde(default)]
        pub autonomy: Autonomy,
        /// It takes only the tasks of this scope. With none it is the tenant's.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub scope: Option<Scope>,
        /// A tenant's agent takes the tasks of these scopes, and those of none. With no list it takes any.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 100))]
        pub targets: Option<Vec<Scope>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub budget: Option<Allowance>,
        /// It is paused after this many bad attempts in a row.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 1, max = 20))]
        pub pause_after_failures: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub schedule: Option<Cron>,
        #[serde(default)]
        pub idle_behavior: IdleBehavior,
        /// A person starts it when it is wanted, so its silence makes it no ghost.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub interactive: bool,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 200))]
        pub skills: Vec<SkillBinding>,
        #[serde(default = "skill_tokens")]
        #[schemars(range(max = 20_000))]
        pub max_skill_context_tokens: u32,
        /// What its file says that the bus keeps and does not act on.
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        pub metadata: Map<String, Value>,
    }

    pub struct Feature {
        pub feature_id: Label,
        #[schemars(length(max = 500))]
        pub description: String,
    }

    /// A budget in money.
    #[serde(rename_all = "camelCase")]
    pub struct Allowance {
        /// The calendar month in UTC, or a period that never ends.
        pub interval_unit: Interval,
        #[schemars(range(max = 100_000_000_000u64))]
        pub cap_cents: u64,
        #[serde(default = "usd")]
        #[schemars(length(equal = 3))]
        pub currency: String,
        /// Warn, and let the work go on.
        #[serde(default)]
        pub allow_overage: bool,
    }

    #[serde(rename_all = "camelCase")]
    pub struct SkillBinding {
        pub slug: Label,
        #[serde(default = "yes")]
        pub inject_into_agent: bool,
        /// The lowest number is bound first.
        #[serde(default = "usual_priority")]
        pub priority: u32,
    }

    /// A definition, and where it came from.
    pub struct Filed {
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
        pub budget: Option<Allowance>,
        pub pause_after_failures: Option<u32>,
        pub runtime: Option<Label>,
        pub model: Option<Label>,
    }
}

impl SkillBinding {
    pub fn of(slug: Label) -> Self {
        Self { slug, inject_into_agent: yes(), priority: usual_priority() }
    }
}

impl Rights {
    /// Those of an agent that has no file.
    pub const USUAL: &Self = &Self {
        permissions: Permissions::usual(),
        autonomy: Autonomy::Full,
        tool_set: Vec::new(),
        scope: None,
        targets: None,
        budget: None,
        pause_after_failures: None,
        runtime: None,
        model: None,
    };

    /// Whether it may work on a task of this scope, or of none.
    pub fn reaches(&self, scope: Option<&Scope>) -> bool {
        match (&self.scope, &self.targets, scope) {
            (Some(own), ..) => Some(own) == scope,
            (None, Some(targets), Some(scope)) => targets.iter().any(|target| target.covers(scope)),
            _ => true,
        }
    }
}

impl Definition {
    /// One that says what any agent with a token can do.
    pub fn usual(agent_id: Name) -> Self {
        serde_json::from_value(serde_json::json!({ "agent_id": agent_id })).expect("every other field has a default")
    }

    pub fn rights(&self) -> Rights {
        let Self { permissions, autonomy, tool_set, scope, targets, budget, pause_after_failures, runtime, .. } =
            self.clone();
        let model = self.model.as_ref().and_then(|model| model.parse().ok());
        Rights { permissions, autonomy, tool_set, scope, targets, budget, pause_after_failures, runtime, model }
    }

    /// The rules that a schema cannot state.
    pub fn check(&self, now: Timestamp) -> Result<(), Refusal> {
        let (whole, limit) = (serde_json::json!(self), limits::DEFINITION_BYTES);
        if whole.to_string().len() > limit {
            return Err(Code::TooLarge.because(format!("a definition takes at most {limit} bytes; shorten it")));
        }
        let is_never = |cron: &Cron| cron.next_after(now).is_none_or(|next| next - now > FIRES_WITHIN);
        let profile = &self.calibration_profile;
        let rules = [
            (self.agent_id.is_reserved(), "agent_id", "no agent is called chief, crew or bus-anything; choose another"),
            (secret::is_in(&whole), "definition", "it holds a secret; take that out, and revoke it"),
            (
                self.permissions.can_open_pull_requests && !self.permissions.can_commit_to_repo,
                "permissions.canOpenPullRequests",
                "it needs canCommitToRepo; turn that on, or this off",
            ),
            (
                self.scope.is_some() && self.targets.is_some(),
                "targets",
                "only an agent of the tenant's scope has them; take them out, or change the scope",
            ),
            (
                self.schedule.as_ref().is_some_and(is_never),
                "schedule",
                "it does not fire within 400 days; check its day and month",
            ),
            (
                profile.len() > 50 || profile.values().any(|accuracy| !(0.0..=1.0).contains(accuracy)),
                "calibration_profile",
                "give up to 50 kinds an accuracy from 0 to 1, such as 0.8",
            ),
        ];
        match rules.into_iter().find(|(is_broken, ..)| *is_broken) {
            Some((_, field, problem)) => Err(Refusal::invalid(field, problem)),
            None => self.scope.iter().try_for_each(Scope::require_id),
        }
    }
}
