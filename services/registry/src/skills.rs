//! Skills, which are shared texts. A definition binds some of them, and they then go into its agent's briefs.

use crewbus_protocol::{
    Code, Refusal,
    definition::{Definition, Permission},
    limits::MAX_DEFINITION_BYTES,
    registry::{Event, ListSkills, PublishSkill, Skill, SkillReply, Skills},
    secret,
};
use crewbus_replica::{Context, Outcome, Reply, paginate};

use crate::state::Registry;

/// A further skill is refused.
const MAX_SKILLS: usize = 1_000;
/// The usual tokenizers fit more bytes in a token than this, so a limit in tokens holds without running one.
const BYTES_PER_TOKEN: usize = 3;

/// What became of the skills that a definition lists.
#[derive(Default)]
pub(crate) struct BoundSkills {
    pub bound: Vec<Skill>,
    /// A sentence for each skill that is left out.
    pub reasons_unbound: Vec<String>,
}

impl Registry {
    pub(crate) fn publish_skill(
        &self,
        request: &PublishSkill,
        cx: &mut Context<Self>,
    ) -> Result<Outcome<Self>, Refusal> {
        let PublishSkill { slug, text } = request;
        cx.require_permission(Permission::EditSkills, "publish a skill")?;
        if let Some(line) = secret::find_line(text) {
            return Err(Refusal::invalid("text", format!("line {line} holds a secret; take that out, and revoke it")));
        }
        let existing = self.skills.get(slug);
        let has_no_room = existing.is_none() && self.skills.len() >= MAX_SKILLS;
        if has_no_room || text.len() > MAX_DEFINITION_BYTES {
            let message = format!("a workspace has at most {MAX_SKILLS} skills of {MAX_DEFINITION_BYTES} bytes");
            return Err(Code::TooLarge.because(message));
        }

        let tokens = text.len().div_ceil(BYTES_PER_TOKEN) as u32;
        let skill = Skill { slug: slug.clone(), text: text.clone(), tokens, by: cx.caller_name().clone() };
        if existing.is_none_or(|existing| existing.text != *text) {
            cx.record(Event::SkillPublished { skill: skill.clone() });
        }
        Reply::success(&SkillReply { skill }).into()
    }

    /// A cursor is the last slug on the previous page.
    pub(crate) fn list_skills(&self, request: &ListSkills) -> Result<Outcome<Self>, Refusal> {
        let cursor = request.cursor.as_deref();
        let after_cursor = self.skills.iter().filter(|(slug, _)| cursor.is_none_or(|cursor| slug.as_str() > cursor));
        let page = paginate(after_cursor.map(|(slug, skill)| (slug, skill.clone())));
        Reply::success(&Skills { skills: page.items, cursor: page.cursor }).into()
    }

    /// Takes a definition's skills by priority, the lowest number first, within its limit of tokens. One that does not
    /// fit is left out, and a later one may still be bound.
    pub(crate) fn bind_skills(&self, definition: &Definition) -> BoundSkills {
        let mut bindings: Vec<_> = definition.skills.iter().collect();
        bindings.sort_by_key(|binding| binding.priority);

        let mut result = BoundSkills::default();
        let mut tokens_left = definition.max_skill_context_tokens;
        for binding in bindings {
            let slug = &binding.slug;
            if result.bound.iter().any(|skill| skill.slug == *slug) {
                continue;
            }
            if !binding.inject_into_agent {
                result.reasons_unbound.push(format!("{slug} is not to be injected"));
                continue;
            }
            let Some(skill) = self.skills.get(slug) else {
                result.reasons_unbound.push(format!("{slug} has not been published"));
                continue;
            };
            if skill.tokens > tokens_left {
                result
                    .reasons_unbound
                    .push(format!("{slug} takes {} tokens, and {tokens_left} are left", skill.tokens));
                continue;
            }
            tokens_left -= skill.tokens;
            result.bound.push(skill.clone());
        }
        result
    }
}
