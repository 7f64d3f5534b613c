//! The last step of `crewbus init`: it tries the project's check as a judge would, and says what it found.

use anyhow::Result;
use crewbus_protocol::{pluralize, sanitize_line, text_tail};
use crewbus_repo::{Project, config};
use crewbus_worker::judge::trial::{Trial, try_check};

use crate::output::{BAD, GOOD, note, paint};

const MAX_OUTPUT_BYTES: usize = 2_000;

/// Returns `None` if the project has no default check, or no commit to try it on.
pub async fn run() -> Result<Option<Trial>> {
    let project = Project::require_current().await?;
    let config = project.draft_config()?;
    let Some(check) = config.check_command("default").cloned() else { return Ok(None) };
    if project.git.resolve_commit("HEAD").await?.is_none() {
        return Ok(None);
    }
    note(format!("Trying `{}` on a clean copy of your last commit, as a judge will…", sanitize_line(&check)));
    Ok(Some(try_check(&project, config, &check).await?))
}

pub fn describe(trial: &Trial) -> String {
    let commit = trial.commit.short();
    if trial.passed {
        let tests = match trial.tests_ran {
            Some(0) => "It ran no tests, so it would pass broken code too.".to_owned(),
            Some(count) => format!("{} ran.", pluralize(count, "test")),
            None => "Its runner does not report on single tests, so judges go by its exit code.".to_owned(),
        };
        let hook = if trial.tried_hook { " Your pre-commit hook works there too." } else { "" };
        return format!("{} on {commit}, in {} s. {tests}{hook}", paint(GOOD, "The check passes"), trial.seconds);
    }

    let (how, output) = trial.evidence.split_once('\n').unwrap_or((&trial.evidence, ""));
    let mut lines = vec![format!("{} On {commit}, {}", paint(BAD, "No work would be merged."), sanitize_line(how))];
    lines.extend(text_tail(output, MAX_OUTPUT_BYTES).lines().map(|line| format!("    {}", sanitize_line(line))));
    lines.push(format!(
        "If the same command fails in your own tree, mend that first. If it works there, the judge lacks something: it has \
         only your committed files, and what `setup` and `copy` in {} add. Then run `crewbus init` to try again.",
        config::PATH
    ));
    lines.join("\n")
}
