//! `agent.yml`, in the version `agent/v1`.

use serde_json::json;

use crate::{
    Refusal,
    definition::{Allowance, Cron, Definition, IdleBehavior, Permissions, Scope, SkillBinding, UUID, skill_tokens},
    words,
};

words! { ApiVersion { V1 = "agent/v1", } }
words! { ScopeKind { Tenant = "tenant", Mission = "mission", Idea = "idea", Work = "work", } }
words! { TargetKind { Mission = "mission", Idea = "idea", Work = "work", Wildcard = "wildcard", } }
words! {
    #[derive(Default)]
    AvatarMode { #[default] Initials = "initials", Icon = "icon", Image = "image", }
}

const MANUAL: &str = "manual";
const SCOPE_IDS: [(ScopeKind, &str); 3] =
    [(ScopeKind::Mission, "missionId"), (ScopeKind::Idea, "ideaId"), (ScopeKind::Work, "workId")];

fn manual() -> String {
    MANUAL.to_owned()
}

fn three() -> u32 {
    3
}

fn first_version() -> String {
    "1.0.0".to_owned()
}

requests! {
    /// An agent's manifest.
    #[serde(rename_all = "camelCase")]
    pub struct Manifest {
        pub api_version: ApiVersion,
        /// Its name on the bus.
        #[schemars(pattern("^[a-z][a-z0-9-]{0,79}$"))]
        pub slug: String,
        #[schemars(length(min = 1, max = 120))]
        pub name: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 200))]
        pub title: Option<String>,
        /// What it is for. Its briefs begin with this.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 5_000))]
        pub capabilities: Option<String>,
        #[serde(default)]
        pub avatar: Avatar,
        pub scope: ScopeKind,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(pattern(UUID))]
        pub mission_id: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(pattern(UUID))]
        pub idea_id: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(pattern(UUID))]
        pub work_id: Option<String>,
        #[schemars(length(max = 100))]
        pub ai_provider_id: Option<String>,
        #[schemars(length(max = 100))]
        pub model_id: Option<String>,
        #[serde(default = "skill_tokens")]
        #[schemars(range(max = 20_000))]
        pub max_skill_context_tokens: u32,
        /// `manual`, or five fields of cron in UTC.
        #[serde(default = "manual")]
        pub heartbeat_cadence: String,
        #[serde(default = "three")]
        #[schemars(range(min = 1, max = 20))]
        pub pause_after_failures: u32,
        #[serde(default)]
        pub idle_behavior: IdleBehavior,
        #[serde(default)]
        pub permissions: Permissions,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub budget: Option<Allowance>,
        #[serde(default)]
        #[schemars(length(max = 200))]
        pub skills: Vec<SkillBinding>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 100))]
        pub targets: Option<Vec<Target>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub template_meta: Option<TemplateMeta>,
    }

    /// `icon` goes with the mode `icon`, and `uploadId` with `image`.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub struct Avatar {
        pub mode: AvatarMode,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(min = 1, max = 64))]
        pub icon: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(pattern(UUID))]
        pub upload_id: Option<String>,
    }
}

data! {
    pub struct Target {
        pub r#type: TargetKind,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(pattern(UUID))]
        pub id: Option<String>,
    }

    pub struct TemplateMeta {
        #[serde(default = "first_version")]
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

impl Target {
    fn scope(&self) -> Result<Scope, Refusal> {
        let id = self.id.as_ref().filter(|_| self.r#type != TargetKind::Wildcard);
        let text = id.map_or(self.r#type.to_string(), |id| format!("{}:{id}", self.r#type));
        text.parse().map_err(|why| Refusal::invalid("targets", why))
    }
}

impl Manifest {
    /// Its platform counts a text's length in UTF-16 units, where a schema counts characters.
    fn check_lengths(&self) -> Result<(), Refusal> {
        let texts = [
            ("name", Some(&self.name), 120),
            ("title", self.title.as_ref(), 200),
            ("capabilities", self.capabilities.as_ref(), 5_000),
            ("aiProviderId", self.ai_provider_id.as_ref(), 100),
            ("modelId", self.model_id.as_ref(), 100),
            ("avatar.icon", self.avatar.icon.as_ref(), 64),
            ("templateMeta.description", self.template_meta.as_ref().and_then(|meta| meta.description.as_ref()), 500),
        ];
        match texts.iter().find(|(_, text, limit)| text.is_some_and(|text| text.encode_utf16().count() > *limit)) {
            Some((field, _, limit)) => {
                Err(Refusal::invalid(field, format!("shorten it to {limit} characters; an emoji counts as two")))
            }
            None => Ok(()),
        }
    }

    fn check_avatar(&self) -> Result<(), Refusal> {
        let Avatar { mode, icon, upload_id } = &self.avatar;
        for (own, field, value) in
            [(AvatarMode::Icon, "avatar.icon", icon), (AvatarMode::Image, "avatar.uploadId", upload_id)]
        {
            if value.is_some() != (*mode == own) {
                return Err(Refusal::invalid(field, format!("give it with the mode {own}, and with no other")));
            }
        }
        Ok(())
    }

    fn own_scope(&self) -> Result<Option<Scope>, Refusal> {
        let mut scope = None;
        for ((kind, field), id) in SCOPE_IDS.into_iter().zip([&self.mission_id, &self.idea_id, &self.work_id]) {
            match (kind == self.scope, id) {
                (true, Some(id)) => scope = format!("{kind}:{id}").parse().ok(),
                (true, None) => return Err(Refusal::invalid("scope", format!("{kind} needs a {field}; add that"))),
                (false, Some(_)) => {
                    return Err(Refusal::invalid(
                        field,
                        format!("the scope is {}; take this out, or make it {kind}", self.scope),
                    ));
                }
                (false, None) => {}
            }
        }
        Ok(scope)
    }

    pub fn into_definition(self) -> Result<Definition, Refusal> {
        self.check_lengths()?;
        self.check_avatar()?;
        let cadence = Some(&self.heartbeat_cadence).filter(|cadence| !cadence.eq_ignore_ascii_case(MANUAL));
        let schedule = cadence.map(|cadence| cadence.parse::<Cron>()).transpose();
        let targets = self.targets.as_ref().map(|targets| targets.iter().map(Target::scope).collect());
        let mut definition = Definition {
            scope: self.own_scope()?,
            targets: targets.transpose()?,
            schedule: schedule.map_err(|why| Refusal::invalid("heartbeatCadence", why))?,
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
            ..Definition::usual(self.slug.parse().map_err(|why| Refusal::invalid("slug", why))?)
        };
        if self.avatar != Avatar::default() {
            definition.metadata.insert("avatar".to_owned(), json!(self.avatar));
        }
        if let Some(TemplateMeta { version, author, tags, description }) = self.template_meta {
            definition.version = Some(version);
            definition.capabilities = tags.iter().filter_map(|tag| tag.parse().ok()).collect();
            let kept = [("author", author), ("summary", description)];
            definition.metadata.extend(kept.into_iter().filter_map(|(key, text)| Some((key.to_owned(), text?.into()))));
        }
        Ok(definition)
    }

    /// As much of a definition as a manifest can say. Its name may be no slug, and its texts may be too long.
    pub fn of(definition: &Definition) -> Self {
        let Definition { agent_id, metadata, scope, .. } = definition;
        let (kind, id) = scope.as_ref().map_or(("tenant", None), Scope::parts);
        let [mission_id, idea_id, work_id] =
            SCOPE_IDS.map(|(own, _)| id.filter(|_| own.as_str() == kind).map(str::to_owned));
        let text = |key: &str| Some(metadata.get(key)?.as_str()?.to_owned());
        let target = |scope: &Scope| Target {
            r#type: scope.parts().0.parse().expect("a scope begins with a target's type"),
            id: scope.parts().1.map(str::to_owned),
        };
        let has_meta = definition.version.is_some() || !definition.capabilities.is_empty();
        let own = definition.clone();
        Self {
            api_version: ApiVersion::V1,
            slug: agent_id.to_string(),
            name: own.name.unwrap_or(agent_id.to_string()),
            title: own.title,
            capabilities: own.description,
            avatar: metadata
                .get("avatar")
                .and_then(|avatar| serde_json::from_value(avatar.clone()).ok())
                .unwrap_or_default(),
            scope: kind.parse().expect("a definition's scope is of a known kind"),
            mission_id,
            idea_id,
            work_id,
            ai_provider_id: own.provider,
            model_id: own.model,
            max_skill_context_tokens: own.max_skill_context_tokens,
            heartbeat_cadence: own.schedule.map_or_else(manual, |cron| cron.to_string()),
            pause_after_failures: own.pause_after_failures.unwrap_or_else(three),
            idle_behavior: own.idle_behavior,
            permissions: own.permissions,
            budget: own.budget,
            skills: own.skills,
            targets: own.targets.map(|targets| targets.iter().map(target).collect()),
            template_meta: has_meta.then(|| TemplateMeta {
                version: own.version.unwrap_or_else(first_version),
                author: text("author"),
                tags: own.capabilities.iter().map(ToString::to_string).collect(),
                description: text("summary"),
            }),
        }
    }
}
