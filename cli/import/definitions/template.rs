//! Reads the agent templates that Ever Works publishes. Such a file begins with `schemaVersion: 1`.

use crewbus_protocol::{
    Label, Refusal,
    definition::{Definition, IdleBehavior, Permissions, SkillBinding},
    manifest::{AvatarMode, ScopeKind},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::import::document::Document;

/// A template has no field for this, so it gets a manifest's default.
const PAUSE_AFTER_FAILURES: u32 = 3;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Template {
    #[schemars(range(min = 1, max = 1))]
    #[allow(dead_code, reason = "the schema checks it")]
    schema_version: u8,
    #[schemars(pattern("^[a-z0-9][a-z0-9-]{1,60}$"))]
    slug: String,
    #[schemars(length(min = 1, max = 120))]
    name: String,
    #[schemars(length(max = 200))]
    title: String,
    scope: ScopeKind,
    #[schemars(length(min = 8, max = 280))]
    summary: String,
    #[schemars(length(min = 16))]
    capabilities: String,
    avatar_mode: Option<AvatarMode>,
    #[schemars(length(min = 1, max = 64))]
    avatar_icon: Option<String>,
    #[schemars(length(max = 100))]
    ai_provider_id: Option<String>,
    #[schemars(length(max = 100))]
    model_id: Option<String>,
    permissions: TemplatePermissions,
    heartbeat_cadence: Option<String>,
    #[serde(default)]
    idle_behavior: IdleBehavior,
    #[serde(default)]
    #[schemars(length(max = 32))]
    suggested_skills: Vec<Label>,
    kb: Map<String, Value>,
    prompts: TemplatePrompts,
    soul: String,
    #[serde(default)]
    #[schemars(length(max = 16))]
    tags: Vec<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct TemplatePermissions {
    can_create_agents: bool,
    can_assign_tasks: bool,
    can_edit_skills: bool,
    can_approve_work: bool,
    can_spend_budget: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TemplatePrompts {
    system: String,
    #[serde(default)]
    tasks: Vec<Map<String, Value>>,
}

pub fn convert(document: &mut Document, warnings: &mut Vec<String>) -> Result<Definition, Refusal> {
    document.lowercase(&["scope", "idleBehavior", "avatarMode"]);
    let template: Template = document.read()?;
    if template.scope != ScopeKind::Tenant {
        warnings.push(format!("its scope is {} but it has no id, so it is applied at tenant scope", template.scope));
    }
    if template.permissions.can_approve_work {
        warnings.push("canApproveWork grants nothing here; to approve work, an agent needs a judge's token".to_owned());
    }

    let invalid = |field, problem: String| document.locate(Refusal::invalid(field, problem));
    let schedule = match &template.heartbeat_cadence {
        Some(cadence) if !cadence.eq_ignore_ascii_case("manual") => {
            Some(cadence.parse().map_err(|problem| invalid("heartbeatCadence", problem))?)
        }
        _ => None,
    };
    let agent_id = template.slug.parse().map_err(|problem| invalid("slug", problem))?;
    let metadata = template.metadata();

    Ok(Definition {
        name: Some(template.name),
        title: Some(template.title),
        description: Some(template.capabilities),
        provider: template.ai_provider_id,
        model: template.model_id,
        prompt_set: template.slug.parse().map(|prompt_id| vec![prompt_id]).unwrap_or_default(),
        capabilities: template.tags.iter().filter_map(|tag| tag.parse().ok()).collect(),
        permissions: Permissions {
            can_create_agents: template.permissions.can_create_agents,
            can_assign_tasks: template.permissions.can_assign_tasks,
            can_edit_skills: template.permissions.can_edit_skills,
            can_spend: template.permissions.can_spend_budget,
            ..Permissions::default()
        },
        schedule,
        idle_behavior: template.idle_behavior,
        pause_after_failures: Some(PAUSE_AFTER_FAILURES),
        skills: template.suggested_skills.into_iter().map(SkillBinding::new).collect(),
        metadata,
        ..Definition::standard(agent_id)
    })
}

impl Template {
    /// The parts of the template for which a definition has no field.
    fn metadata(&self) -> Map<String, Value> {
        let mut metadata = Map::new();
        metadata.insert("summary".to_owned(), json!(self.summary));
        metadata.insert("kb".to_owned(), json!(self.kb));
        metadata.insert("prompts".to_owned(), json!({ "system": self.prompts.system, "tasks": self.prompts.tasks }));
        metadata.insert("soul".to_owned(), json!(self.soul));
        if let Some(icon) = &self.avatar_icon
            && self.avatar_mode.is_none_or(|mode| mode == AvatarMode::Icon)
        {
            metadata.insert("avatar".to_owned(), json!({ "mode": AvatarMode::Icon, "icon": icon }));
        }
        metadata
    }
}
