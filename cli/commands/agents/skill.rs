//! `crewbus skill`: publishes skills, which are shared files of instructions that go into agents' briefs.

use std::path::{Path, PathBuf};

use anyhow::Result;
use crewbus_protocol::{
    Label, pluralize,
    registry::{ListSkills, PublishSkill, Skills},
    shorten,
};

use crate::{
    import,
    output::{sanitize_line, table},
    session::{Intent, Session},
};

/// How much of each skill's text the list shows.
const MAX_PREVIEW_CHARS: usize = 70;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Publish a skill, or replace its text
    Add {
        /// The name by which agents' definitions refer to it
        slug: Label,
        /// A Markdown file, such as a SKILL.md; its front matter is left out
        file: PathBuf,
    },
    /// List the skills
    List,
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    match command {
        Command::Add { slug, file } => add(slug, &file, session).await,
        Command::List => list(session).await,
    }
}

async fn add(slug: Label, file: &Path, session: &Session) -> Result<()> {
    let text = import::skill::read(file)?;
    let client = session.connect(Intent::Change).await?;
    let reply = client.call(&PublishSkill { slug, text }).await?;
    session.show(&reply, |reply| {
        let tokens = pluralize(reply.skill.tokens as usize, "token");
        format!("Published {}, which takes about {tokens}.", reply.skill.slug)
    })
}

async fn list(session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let skills = client.list_all(|cursor| ListSkills { cursor }).await?;
    session.show(&Skills { skills, cursor: None }, describe_skills)
}

fn describe_skills(Skills { skills, .. }: &Skills) -> String {
    if skills.is_empty() {
        return "No skills. `crewbus skill add SLUG FILE` adds one.".to_owned();
    }
    let rows = skills.iter().map(|skill| {
        [skill.slug.to_string(), skill.tokens.to_string(), shorten(&sanitize_line(&skill.text), MAX_PREVIEW_CHARS)]
    });
    table(["SKILL", "TOKENS", "BEGINS"], rows)
}
