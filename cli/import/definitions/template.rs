//! The format of Ever Works' published templates, which begin `schemaVersion: 1`.

use crewbus_protocol::{
    Label, Refusal,
    definition::{Definition, IdleBehavior, Permissions, SkillBinding},
    manifest::{AvatarMode, ScopeKind},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::document::Document;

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
    permissions: Flags,
    heartbeat_cadence: Option<String>,
    #[serde(default)]
    idle_behavior: IdleBehavior,
    #[serde(default)]
    #[schemars(length(max = 32))]
    suggested_skills: Vec<Label>,
    kb: Map<String, Value>,
    prompts: Prompts,
    soul: String,
    #[serde(default)]
    #[schemars(length(max = 16))]
    tags: Vec<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Flags {
    can_create_agents: bool,
    can_assign_tasks: bool,
    can_edit_skills: bool,
    can_approve_work: bool,
    can_spend_budget: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Prompts {
    system: String,
    #[serde(default)]
    tasks: Vec<Map<String, Value>>,
}

pub fn read(document: &mut Document, warnings: &mut Vec<String>) -> Result<Definition, Refusal> {
    document.fold(&["scope", "idleBehavior", "avatarMode"]);
    let own: Template = document.read()?;
    let invalid = |field, why: String| document.place(Refusal::invalid(field, why));
    if own.scope != ScopeKind::Tenant {
        warnings.push(format!("its scope is {} but it has no id, so it is applied at tenant scope", own.scope));
    }
    if own.permissions.can_approve_work {
        warnings.push("canApproveWork has no counterpart, and grants nothing; a judge's token does".to_owned());
    }
    let Flags { can_create_agents, can_assign_tasks, can_edit_skills, can_spend_budget: can_spend, .. } =
        own.permissions;
    let cadence = own.heartbeat_cadence.filter(|cadence| !cadence.eq_ignore_ascii_case("manual"));
    let icon = own.avatar_icon.filter(|_| own.avatar_mode.is_none_or(|mode| mode == AvatarMode::Icon));
    let prompts = json!({ "system": own.prompts.system, "tasks": own.prompts.tasks });
    let kept =
        [("summary", json!(own.summary)), ("kb", json!(own.kb)), ("prompts", prompts), ("soul", json!(own.soul))];
    let kept = kept.into_iter().chain(icon.map(|icon| ("avatar", json!({ "mode": AvatarMode::Icon, "icon": icon }))));
    Ok(Definition {
        name: Some(own.name),
        title: Some(own.title),
        description: Some(own.capabilities),
        provider: own.ai_provider_id,
        model: own.model_id,
        prompt_set: Vec::from_iter(own.slug.parse().ok()),
        capabilities: own.tags.iter().filter_map(|tag| tag.parse().ok()).collect(),
        permissions: Permissions {
            can_create_agents,
            can_assign_tasks,
            can_edit_skills,
            can_spend,
            ..Permissions::default()
        },
        schedule: cadence.map(|cadence| cadence.parse()).transpose().map_err(|why| invalid("heartbeatCadence", why))?,
        idle_behavior: own.idle_behavior,
        pause_after_failures: Some(3),
        skills: own.suggested_skills.into_iter().map(SkillBinding::new).collect(),
        metadata: kept.map(|(key, value)| (key.to_owned(), value)).collect(),
        ..Definition::standard(own.slug.parse().map_err(|why| invalid("slug", why))?)
    })
}
