//! `crewbus skill`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use crewbus_local::input::read_text;
use crewbus_protocol::{
    Label, Refusal, limits, pluralize,
    registry::{ListSkills, PublishSkill, Skills},
    shorten,
};

use crate::{
    import::definitions::{document::refuse_secrets, subagent},
    output::{sanitize_line, table},
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Publish a skill's text, or replace it
    Add {
        /// The name by which definitions bind it
        slug: Label,
        /// A Markdown file, such as a SKILL.md; its front matter is left out
        file: PathBuf,
    },
    /// List the skills
    List,
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let Command::Add { slug, file } = command else {
        let skills = session.connect(Intent::Read).await?.list_all(|cursor| ListSkills { cursor }).await?;
        return session.show(&Skills { skills, cursor: None }, |all| {
            let rows = all
                .skills
                .iter()
                .map(|one| [one.slug.to_string(), one.tokens.to_string(), shorten(&sanitize_line(&one.text), 70)]);
            if all.skills.is_empty() {
                "No skills. `crewbus skill add SLUG FILE` adds one.".to_owned()
            } else {
                table(["SKILL", "TOKENS", "BEGINS"], rows)
            }
        });
    };
    let text = read_text(&file, 2 * limits::MAX_DEFINITION_BYTES)?;
    refuse_secrets(&text, &file.display().to_string())?;
    let body =
        subagent::split(&text).and_then(|(_, body)| body).unwrap_or_else(|| Vec::from_iter(text.lines()).join("\n"));
    let text = Some(body.trim().to_owned()).filter(|text| !text.is_empty());
    let text =
        text.ok_or_else(|| Refusal::invalid("file", "it has no text")).with_context(|| file.display().to_string())?;
    let reply = session.connect(Intent::Change).await?.call(&PublishSkill { slug, text }).await?;
    session.show(&reply, |reply| {
        format!(
            "Published {}, which takes about {}.",
            reply.skill.slug,
            pluralize(reply.skill.tokens as usize, "token")
        )
    })
}
