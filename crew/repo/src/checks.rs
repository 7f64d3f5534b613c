//! Decides whether the check given for a task is a name from the project's `[checks]` or a shell command.

use anyhow::Result;
use crewbus_protocol::{Refusal, task::NO_CHECK};

use crate::{
    Project,
    config::{self, Config},
};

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

    /// Returns `text` either as a check's name (the first value) or as a command (the second).
    ///
    /// `resolver` is `None` outside a repository. A single word that is neither a committed check nor a program is
    /// refused, since it is probably a misspelt name.
    pub fn resolve(resolver: Option<&Self>, text: Option<String>) -> Result<(Option<String>, Option<String>), Refusal> {
        let Some(text) = text else { return Ok((None, None)) };

        if let Some(resolver) = resolver {
            if resolver.committed.check_command(&text).is_some() {
                return Ok((Some(text), None));
            }
            if resolver.draft.check_command(&text).is_some() {
                let problem = format!("{text} is in {}, but counts only once that is committed", config::PATH);
                return Err(Refusal::invalid("check", problem));
            }
        }
        if text.eq_ignore_ascii_case(NO_CHECK) {
            return Ok((Some(NO_CHECK.to_owned()), None));
        }

        let is_single_word = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
        if is_single_word && which::which(&text).is_err() {
            let problem = format!(
                "{text} is neither under [checks] in {} nor a program; to give the verdict yourself, use `{NO_CHECK}`",
                config::PATH
            );
            return Err(Refusal::invalid("check", problem));
        }
        Ok((None, Some(text)))
    }
}
