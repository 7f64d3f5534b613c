//! Decides whether the check given for a task is a name from the project's `[checks]` or a shell command.

use anyhow::Result;
use crewbus_protocol::{Refusal, task::NO_CHECK};

use crate::{
    Project,
    config::{self, Config},
};

/// A task's check, in the two fields that a request has for it. At most one of them is set.
#[derive(Default)]
pub struct TaskCheck {
    /// A name from the project's `[checks]`, or [`NO_CHECK`].
    pub name: Option<String>,
    /// A shell command.
    pub command: Option<String>,
}

impl TaskCheck {
    fn named(name: String) -> Self {
        Self { name: Some(name), command: None }
    }

    fn shell_command(command: String) -> Self {
        Self { name: None, command: Some(command) }
    }
}

/// The project's settings, in which the name of a check is looked up.
pub struct CheckResolver {
    committed: Config,
    /// The settings on disk. They serve only to explain that a check has not been committed yet.
    draft: Config,
}

impl CheckResolver {
    pub async fn load(project: &Project) -> Result<Self> {
        let committed = project.committed_config().await?;
        let draft = project.draft_config()?;
        Ok(Self { committed, draft })
    }

    /// Reads `text` as either a check's name or a command.
    ///
    /// `resolver` is `None` outside a repository. A single word that is neither a committed check nor a program is
    /// refused, since it is probably a misspelt name.
    pub fn resolve(resolver: Option<&Self>, text: Option<String>) -> Result<TaskCheck, Refusal> {
        let Some(text) = text else { return Ok(TaskCheck::default()) };

        if let Some(resolver) = resolver {
            if resolver.committed.check_command(&text).is_some() {
                return Ok(TaskCheck::named(text));
            }
            if resolver.draft.check_command(&text).is_some() {
                let problem = format!("{text} is in {}, but counts only once that is committed", config::PATH);
                return Err(Refusal::invalid("check", problem));
            }
        }
        if text.eq_ignore_ascii_case(NO_CHECK) {
            return Ok(TaskCheck::named(NO_CHECK.to_owned()));
        }

        let is_single_word = text.chars().all(|c| c.is_alphanumeric() || "_-.:".contains(c));
        if is_single_word && text != ":" && which::which(&text).is_err() {
            let problem = format!(
                "{text} is neither under [checks] in {} nor a program; to give the verdict yourself, use `{NO_CHECK}`",
                config::PATH
            );
            return Err(Refusal::invalid("check", problem));
        }
        Ok(TaskCheck::shell_command(text))
    }
}
