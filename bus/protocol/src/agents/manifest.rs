//! The manifest format `agent.yml`, in its version `agent/v1`, and its conversion to and from a [`Definition`].

use serde_json::json;

use super::definition::{
    Cron, Definition, IdleBehavior, MoneyBudget, Permissions, Scope, SkillBinding, UUID_PATTERN,
    default_max_skill_tokens,
};
use crate::{Refusal, schema};

/// The `heartbeatCadence` of an agent that has no schedule.
const MANUAL_CADENCE: &str = "manual";

string_enum! {
    /// The version of the manifest format.
    ApiVersion {
        V1 = "agent/v1",
    }
}

string_enum! {
    /// What an agent belongs to: the whole tenant, or one mission, idea or work.
    ScopeKind {
        Tenant = "tenant",
        Mission = "mission",
        Idea = "idea",
        Work = "work",
    }
}

string_enum! {
    /// What kind of scope a target covers.
    TargetKind {
        Mission = "mission",
        Idea = "idea",
        Work = "work",
        Wildcard = "wildcard",
    }
}

string_enum! {
    /// How an agent is pictured.
    #[derive(Default)]
    AvatarMode {
        #[default]
        Initials = "initials",
        Icon = "icon",
        Image = "image",
    }
}

file_formats! {
    /// An agent's manifest.
    #[serde(rename_all = "camelCase")]
    #[serde(deny_unknown_fields)]
    pub struct Manifest {
        pub api_version: ApiVersion,
        /// The agent's name on the bus.
        #[schemars(pattern("^[a-z][a-z0-9-]{0,79}$"))]
        pub slug: String,
        #[schemars(length(min = 1, max = 120))]
        pub name: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 200))]
        pub title: Option<String>,
        /// What the agent is for. Its briefs begin with this.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 5_000))]
        pub capabilities: Option<String>,
        #[serde(default)]
        pub avatar: Avatar,
        pub scope: ScopeKind,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(pattern(UUID_PATTERN))]
        pub mission_id: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(pattern(UUID_PATTERN))]
        pub idea_id: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(pattern(UUID_PATTERN))]
        pub work_id: Option<String>,
        #[schemars(length(max = 100))]
        pub ai_provider_id: Option<String>,
        #[schemars(length(max = 100))]
        pub model_id: Option<String>,
        #[serde(default = "default_max_skill_tokens")]
        #[schemars(range(max = 20_000))]
        pub max_skill_context_tokens: u32,
        /// `manual`, or a cron expression with five fields, in UTC.
        #[serde(default = "default_cadence")]
        pub heartbeat_cadence: String,
        #[serde(default = "default_pause_after_failures")]
        #[schemars(range(min = 1, max = 20))]
        pub pause_after_failures: u32,
        #[serde(default)]
        pub idle_behavior: IdleBehavior,
        #[serde(default)]
        pub permissions: Permissions,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub budget: Option<MoneyBudget>,
        #[serde(default)]
        #[schemars(length(max = 200))]
        pub skills: Vec<SkillBinding>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 100))]
        pub targets: Option<Vec<Target>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub template_meta: Option<TemplateMeta>,
    }

    /// An agent's picture. The mode `icon` needs `icon`, and the mode `image` needs `uploadId`.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    #[serde(deny_unknown_fields)]
    pub struct Avatar {
        pub mode: AvatarMode,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(min = 1, max = 64))]
        pub icon: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(pattern(UUID_PATTERN))]
        pub upload_id: Option<String>,
    }

    /// A scope whose tasks the agent may claim. Without an `id`, it covers every scope of its type.
    pub struct Target {
        pub r#type: TargetKind,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(pattern(UUID_PATTERN))]
        pub id: Option<String>,
    }

    /// Information about the template that a manifest came from.
    pub struct TemplateMeta {
        #[serde(default = "default_version")]
        #[schemars(pattern(r"^\d+\.\d+\.\d+$"), length(max = 40))]
        pub version: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub author: Option<String>,
        /// A task that needs one of these can go to the agent.
        #[serde(default)]
        #[schemars(length(max = 100))]
        pub tags: Vec<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 500))]
        pub description: Option<String>,
    }
}

fn default_cadence() -> String {
    MANUAL_CADENCE.to_owned()
}

fn default_pause_after_failures() -> u32 {
    3
}

fn default_version() -> String {
    "1.0.0".to_owned()
}

impl Manifest {
    /// Checks the rules that a schema cannot state, and converts the manifest.
    pub fn into_definition(self) -> Result<Definition, Refusal> {
        self.check_lengths()?;
        self.avatar.check()?;

        let mut definition = Definition {
            scope: self.parse_scope()?,
            targets: self.parse_targets()?,
            schedule: self.parse_schedule()?,
            name: Some(self.name),
            title: self.title,
            description: self.capabilities,
            provider: self.ai_provider_id,
            model: self.model_id,
            permissions: self.permissions,
            budget: self.budget,
            pause_after_failures: Some(self.pause_after_failures),
            idle_behavior: self.idle_behavior,
            skills: self.skills,
            max_skill_context_tokens: self.max_skill_context_tokens,
            ..Definition::standard(self.slug.parse().map_err(|problem| Refusal::invalid("slug", problem))?)
        };
        if self.avatar != Avatar::default() {
            definition.metadata.insert("avatar".to_owned(), json!(self.avatar));
        }
        if let Some(template) = self.template_meta {
            template.add_to(&mut definition);
        }
        Ok(definition)
    }

    /// As much of a definition as a manifest can express. The result may break the schema, since an agent's name need
    /// not be a valid slug, and a definition's texts may be longer.
    pub fn from_definition(definition: &Definition) -> Self {
        let (kind, scope_id) = definition.scope.as_ref().map_or(("tenant", None), Scope::parts);
        let scope: ScopeKind = kind.parse().expect("a definition's scope is of a known kind");
        let id_for = |kind| if kind == scope { scope_id.map(str::to_owned) } else { None };
        // A definition's metadata is free-form, so an `avatar` there that is not ours is ignored.
        let avatar = definition.metadata.get("avatar").and_then(|avatar| schema::read(avatar).ok());

        Self {
            api_version: ApiVersion::V1,
            slug: definition.agent_id.to_string(),
            name: definition.name.clone().unwrap_or_else(|| definition.agent_id.to_string()),
            title: definition.title.clone(),
            capabilities: definition.description.clone(),
            avatar: avatar.unwrap_or_default(),
            scope,
            mission_id: id_for(ScopeKind::Mission),
            idea_id: id_for(ScopeKind::Idea),
            work_id: id_for(ScopeKind::Work),
            ai_provider_id: definition.provider.clone(),
            model_id: definition.model.clone(),
            max_skill_context_tokens: definition.max_skill_context_tokens,
            heartbeat_cadence: definition.schedule.as_ref().map_or_else(default_cadence, Cron::to_string),
            pause_after_failures: definition.pause_after_failures.unwrap_or_else(default_pause_after_failures),
            idle_behavior: definition.idle_behavior,
            permissions: definition.permissions,
            budget: definition.budget.clone(),
            skills: definition.skills.clone(),
            targets: definition.targets.as_ref().map(|targets| targets.iter().map(Target::from_scope).collect()),
            template_meta: TemplateMeta::from_definition(definition),
        }
    }

    /// The platform that defines this format counts a text's length in UTF-16 units, but a schema counts characters.
    fn check_lengths(&self) -> Result<(), Refusal> {
        check_utf16_length("name", Some(&self.name), 120)?;
        check_utf16_length("title", self.title.as_deref(), 200)?;
        check_utf16_length("capabilities", self.capabilities.as_deref(), 5_000)?;
        check_utf16_length("aiProviderId", self.ai_provider_id.as_deref(), 100)?;
        check_utf16_length("modelId", self.model_id.as_deref(), 100)?;
        check_utf16_length("avatar.icon", self.avatar.icon.as_deref(), 64)?;
        let description = self.template_meta.as_ref().and_then(|template| template.description.as_deref());
        check_utf16_length("templateMeta.description", description, 500)
    }

    /// The scope's own id field must be given, and the other two must not be.
    fn parse_scope(&self) -> Result<Option<Scope>, Refusal> {
        let mission = self.parse_scope_id(ScopeKind::Mission, "missionId", self.mission_id.as_deref())?;
        let idea = self.parse_scope_id(ScopeKind::Idea, "ideaId", self.idea_id.as_deref())?;
        let work = self.parse_scope_id(ScopeKind::Work, "workId", self.work_id.as_deref())?;
        Ok(mission.or(idea).or(work))
    }

    fn parse_scope_id(&self, kind: ScopeKind, field: &str, id: Option<&str>) -> Result<Option<Scope>, Refusal> {
        let is_own_kind = kind == self.scope;
        match id {
            // The schema has checked the id's shape, so this parses.
            Some(id) if is_own_kind => Ok(format!("{kind}:{id}").parse().ok()),
            Some(_) => {
                Err(Refusal::invalid(field, format!("the scope is {}; take this out, or make it {kind}", self.scope)))
            }
            None if is_own_kind => Err(Refusal::invalid("scope", format!("{kind} needs a {field}; add that"))),
            None => Ok(None),
        }
    }

    fn parse_targets(&self) -> Result<Option<Vec<Scope>>, Refusal> {
        let Some(targets) = &self.targets else { return Ok(None) };
        let scopes = targets.iter().map(Target::to_scope).collect::<Result<_, _>>()?;
        Ok(Some(scopes))
    }

    fn parse_schedule(&self) -> Result<Option<Cron>, Refusal> {
        if self.heartbeat_cadence.eq_ignore_ascii_case(MANUAL_CADENCE) {
            return Ok(None);
        }
        let cron = self.heartbeat_cadence.parse().map_err(|problem| Refusal::invalid("heartbeatCadence", problem))?;
        Ok(Some(cron))
    }
}

fn check_utf16_length(field: &str, text: Option<&str>, limit: usize) -> Result<(), Refusal> {
    if text.is_some_and(|text| text.encode_utf16().count() > limit) {
        return Err(Refusal::invalid(field, format!("shorten it to {limit} characters; an emoji counts as two")));
    }
    Ok(())
}

impl Avatar {
    fn check(&self) -> Result<(), Refusal> {
        self.check_field("avatar.icon", self.icon.as_deref(), AvatarMode::Icon)?;
        self.check_field("avatar.uploadId", self.upload_id.as_deref(), AvatarMode::Image)
    }

    /// The field must be given with its own mode, and only then.
    fn check_field(&self, field: &str, value: Option<&str>, own_mode: AvatarMode) -> Result<(), Refusal> {
        if value.is_some() != (self.mode == own_mode) {
            return Err(Refusal::invalid(field, format!("give it with the mode {own_mode}, and with no other")));
        }
        Ok(())
    }
}

impl Target {
    fn from_scope(scope: &Scope) -> Self {
        let (kind, id) = scope.parts();
        Self { r#type: kind.parse().expect("a scope begins with a target's type"), id: id.map(str::to_owned) }
    }

    fn to_scope(&self) -> Result<Scope, Refusal> {
        let text = match &self.id {
            Some(id) if self.r#type != TargetKind::Wildcard => format!("{}:{id}", self.r#type),
            _ => self.r#type.to_string(),
        };
        text.parse().map_err(|problem| Refusal::invalid("targets", problem))
    }
}

impl TemplateMeta {
    /// `None` if the definition has neither a version nor capabilities.
    fn from_definition(definition: &Definition) -> Option<Self> {
        if definition.version.is_none() && definition.capabilities.is_empty() {
            return None;
        }
        let metadata_text = |key: &str| Some(definition.metadata.get(key)?.as_str()?.to_owned());
        Some(Self {
            version: definition.version.clone().unwrap_or_else(default_version),
            author: metadata_text("author"),
            tags: definition.capabilities.iter().map(ToString::to_string).collect(),
            description: metadata_text("summary"),
        })
    }

    fn add_to(self, definition: &mut Definition) {
        definition.version = Some(self.version);
        // A tag may be any text, so those that are not valid capabilities are left out.
        definition.capabilities = self.tags.iter().filter_map(|tag| tag.parse().ok()).collect();
        if let Some(author) = self.author {
            definition.metadata.insert("author".to_owned(), author.into());
        }
        if let Some(description) = self.description {
            definition.metadata.insert("summary".to_owned(), description.into());
        }
    }
}
