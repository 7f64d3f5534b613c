//! An agent's profile: what the bus says about it at the start of an attempt. That is its definition, its skills, its role
//! and a version of each of its prompts.

use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Label, Name, Refusal,
    definition::{Definition, Format},
    prompts::{Serve, ShowHistory, ShowText, Stage, VersionRef},
    registry::{DefinitionReply, ShowDefinition, Skill},
    role::AgentTask,
    task::AttemptProfile,
};

use crate::{log, session::call_with_retries};

pub struct Profile {
    pub definition: Definition,
    /// It is `None` for a generated definition.
    revision: Option<u32>,
    pub skills: Vec<Skill>,
    pub role: Option<AgentTask>,
    pub prompts: Vec<Prompt>,
}

pub struct Prompt {
    pub version: VersionRef,
    /// The text of its bases comes first.
    pub text: String,
}

/// Which version of each prompt an agent gets.
#[derive(Clone, Copy)]
pub enum PromptChoice<'a> {
    /// The live version, or the candidate when it is that one's turn.
    Served,
    /// The live version, except that `tested` replaces its own prompt's.
    Live { tested: Option<&'a VersionRef> },
}

impl Profile {
    /// If the agent has no definition file, it gets the definition of `name_in_settings`. So the workers `ana-1` and
    /// `ana-2` of one entry share the definition of `ana`.
    pub async fn read(
        client: &Client,
        name: &Name,
        name_in_settings: &Name,
        choice: PromptChoice<'_>,
    ) -> Result<Self, Refusal> {
        let mut defined = find_definition(client, name).await?;
        let role = defined.as_ref().and_then(|own| own.agent.agent_task.clone());
        if name != name_in_settings && !defined.as_ref().is_some_and(has_file) {
            let shared = find_definition(client, name_in_settings).await?;
            defined = shared.filter(has_file).or(defined);
        }

        let revision = defined.as_ref().filter(|defined| has_file(defined)).map(|defined| defined.revision.revision);
        let mut profile = Self {
            definition: Definition::standard(name.clone()),
            revision,
            skills: Vec::new(),
            role,
            prompts: Vec::new(),
        };
        if let Some(defined) = defined {
            profile.definition = defined.revision.definition;
            profile.skills = defined.skills;
        }
        profile.prompts = read_prompts(client, name, &profile.definition.prompt_set, choice).await?;
        Ok(profile)
    }

    pub fn may_commit(&self) -> bool {
        self.definition.permissions.can_commit_to_repo
    }

    /// Whether its role must show the check's result before and after a fix.
    pub fn must_prove_fix(&self) -> bool {
        self.role.as_ref().is_some_and(|role| role.constraints.limits.before_and_after)
    }

    /// The definition's instructions and then the prompts, as one text.
    pub fn instructions(&self) -> String {
        let prompts = self.prompts.iter().map(|prompt| prompt.text.as_str());
        let texts: Vec<_> = self.definition.instructions.as_deref().into_iter().chain(prompts).collect();
        texts.join("\n\n")
    }

    /// What the attempt records.
    pub fn summary(&self, model: Option<String>) -> AttemptProfile {
        AttemptProfile {
            model,
            prompt_versions: self.prompts.iter().map(|prompt| prompt.version.clone()).collect(),
            role: self.role.as_ref().map(|role| role.agent_id.clone()),
            definition_revision: self.revision,
        }
    }
}

/// Returns `None` for a name that is not registered.
pub async fn find_definition(client: &Client, name: &Name) -> Result<Option<DefinitionReply>, Refusal> {
    match call_with_retries(client, &ShowDefinition { name: name.clone(), revision: None }).await {
        Ok(defined) => Ok(Some(defined)),
        Err(Refusal { code: Code::UnknownAgent, .. }) => Ok(None),
        Err(refusal) => Err(refusal),
    }
}

fn has_file(defined: &DefinitionReply) -> bool {
    defined.revision.format != Format::Generated
}

async fn read_prompts(
    client: &Client,
    agent: &Name,
    prompt_set: &[Label],
    choice: PromptChoice<'_>,
) -> Result<Vec<Prompt>, Refusal> {
    let mut prompts: Vec<Prompt> = Vec::new();
    for prompt_id in prompt_set {
        if prompts.iter().any(|prompt| prompt.version.prompt_id == *prompt_id) {
            continue;
        }
        match read_prompt(client, prompt_id, choice).await {
            Ok(prompt) => prompts.push(prompt),
            // No version has passed its gate yet, or the Chief has rolled back the last one.
            Err(Refusal { code: Code::NotFound | Code::GateFailed, .. }) => {
                log::info(agent, format!("its prompt {prompt_id} has no live version, so it works without that"));
            }
            Err(refusal) => return Err(refusal),
        }
    }
    Ok(prompts)
}

async fn read_prompt(client: &Client, prompt_id: &Label, choice: PromptChoice<'_>) -> Result<Prompt, Refusal> {
    let served = match choice {
        PromptChoice::Served => call_with_retries(client, &Serve { prompt_id: prompt_id.clone() }).await?,
        PromptChoice::Live { tested } => {
            let version = match tested.filter(|tested| tested.prompt_id == *prompt_id) {
                Some(tested) => tested.version,
                None => live_version(client, prompt_id).await?,
            };
            call_with_retries(client, &ShowText { prompt_id: prompt_id.clone(), version }).await?
        }
    };
    Ok(Prompt { version: VersionRef { prompt_id: prompt_id.clone(), version: served.version }, text: served.text })
}

async fn live_version(client: &Client, prompt_id: &Label) -> Result<u32, Refusal> {
    let history = call_with_retries(client, &ShowHistory { prompt_id: prompt_id.clone() }).await?;
    let live = history.versions.iter().rfind(|version| version.stage == Stage::Live);
    live.map(|live| live.version).ok_or_else(|| Code::GateFailed.because(format!("{prompt_id} has no live version")))
}
