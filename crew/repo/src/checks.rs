//! Tells the name of one of the project's checks from a command.

use anyhow::Result;
use crewbus_protocol::{Refusal, task::NO_CHECK};

use crate::{
    Project,
    config::{Config, PATH},
};

pub struct Checks {
    committed: Config,
    draft: Config,
}

impl Checks {
    pub async fn of(project: &Project) -> Result<Self> {
        Ok(Self { committed: project.committed_config().await?, draft: project.draft_config()? })
    }

    /// Gives a name, or else a command.
    pub fn read(checks: Option<&Self>, text: Option<String>) -> Result<(Option<String>, Option<String>), Refusal> {
        let Some(text) = text else { return Ok((None, None)) };
        let is_word = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
        let problem = match checks {
            Some(checks) if checks.committed.check(&text).is_some() => return Ok((Some(text), None)),
            Some(checks) if checks.draft.check(&text).is_some() => {
                format!("{text} is in {PATH}, but counts only once that is committed")
            }
            _ if text.eq_ignore_ascii_case(NO_CHECK) => return Ok((Some(NO_CHECK.to_owned()), None)),
            _ if is_word && which::which(&text).is_err() => {
                format!(
                    "{text} is neither under [checks] in {PATH} nor a program; `{NO_CHECK}` leaves the verdict to you"
                )
            }
            _ => return Ok((None, Some(text))),
        };
        Err(Refusal::invalid("check", problem))
    }
}
