//! Skills: texts that definitions bind to their agents' briefs.

use crewbus_protocol::{
    Code, Refusal,
    definition::{Definition, Permission},
    limits,
    registry::{Event, ListSkills, PublishSkill, Skill, SkillReply, Skills},
    secret,
};
use crewbus_replica::{Reply, paginate};

use crate::{Cx, Decided, Registry};

const MAX_SKILLS: usize = 1_000;
/// Fewer than any usual tokenizer gets, so that the limit holds without one.
const BYTES_PER_TOKEN: usize = 3;

impl Registry {
    pub(crate) fn teach(&self, PublishSkill { slug, text }: &PublishSkill, cx: Cx) -> Decided {
        cx.require_permission(Permission::EditSkills, "publish a skill")?;
        if let Some(line) = secret::find_line(text) {
            return Err(Refusal::invalid("text", format!("line {line} holds a secret; take that out, and revoke it")));
        }
        if text.len() > limits::MAX_DEFINITION_BYTES
            || self.skills.len() >= MAX_SKILLS && !self.skills.contains_key(slug)
        {
            let bytes = limits::MAX_DEFINITION_BYTES;
            return Err(Code::TooLarge.because(format!("a workspace has at most {MAX_SKILLS} skills of {bytes} bytes")));
        }
        let tokens = text.len().div_ceil(BYTES_PER_TOKEN) as u32;
        let skill = Skill { slug: slug.clone(), text: text.clone(), tokens, by: cx.caller_name().clone() };
        if self.skills.get(slug).is_none_or(|old| old.text != *text) {
            cx.record(Event::SkillPublished { skill: skill.clone() });
        }
        Reply::success(&SkillReply { skill }).into()
    }

    pub(crate) fn list_skills(&self, ListSkills { cursor }: &ListSkills) -> Decided {
        let rest = self.skills.iter().filter(|(slug, _)| Some(slug.as_str()) > cursor.as_deref());
        let crewbus_replica::Page { items: skills, cursor } = paginate(rest.map(|(slug, skill)| (slug, skill.clone())));
        Reply::success(&Skills { skills, cursor }).into()
    }

    /// The skills that fit, and why each of the others is left out. One that is too long does not shut out the next.
    pub(crate) fn bind(&self, definition: &Definition) -> (Vec<Skill>, Vec<String>) {
        let mut wanted: Vec<_> = definition.skills.iter().collect();
        wanted.sort_by_key(|binding| binding.priority);
        let (mut left, mut bound, mut unbound) = (definition.max_skill_context_tokens, Vec::<Skill>::new(), Vec::new());
        for binding in wanted {
            let slug = &binding.slug;
            match self.skills.get(slug) {
                _ if bound.iter().any(|skill| skill.slug == *slug) => {}
                _ if !binding.inject_into_agent => unbound.push(format!("{slug} is not to be injected")),
                None => unbound.push(format!("{slug} has not been published")),
                Some(skill) if skill.tokens > left => {
                    unbound.push(format!("{slug} takes {} tokens, and {left} are left", skill.tokens));
                }
                Some(skill) => {
                    left -= skill.tokens;
                    bound.push(skill.clone());
                }
            }
        }
        (bound, unbound)
    }
}
