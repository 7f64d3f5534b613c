//! The paths that an agent could change to weaken its own check.

use anyhow::Result;
use crewbus_exec::shell::INTERPRETERS;
use crewbus_protocol::task::Commit;
use serde_json::{Map, Value};

use crate::{
    config::{self, Config},
    git::Git,
};

const PACKAGE_RUNNERS: [&str; 4] = ["npm", "pnpm", "yarn", "bun"];
const PACKAGE: &str = "package.json";

/// The words of each simple command in a script, without the assignments before it.
fn commands(script: &str) -> impl Iterator<Item = Vec<&str>> {
    script.split([';', '&', '|', '(', ')', '\n']).map(|command| {
        let words = command.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
        words.skip_while(|word| word.contains('=') || ["exec", "env", "if", "then", "do", "!"].contains(word)).collect()
    })
}

/// The files that a command runs, as far as its words show. It does not look inside them.
pub fn scripts_of(script: &str) -> Vec<&str> {
    let run = commands(script).flat_map(|words| match &words[..] {
        ["make", ..] => vec!["Makefile", "makefile", "GNUmakefile"],
        ["just", ..] => vec!["justfile", "Justfile"],
        [program, rest @ ..] if INTERPRETERS.contains(program) => {
            Vec::from_iter(rest.iter().copied().find(|word| !word.starts_with('-')))
        }
        [program, ..] if program.contains('/') => vec![*program],
        _ => Vec::new(),
    });
    run.map(|path| path.trim_start_matches("./"))
        .filter(|path| !path.starts_with('/') && !path.contains(".."))
        .collect()
}

async fn package_scripts(git: &Git, commit: &Commit) -> Result<Map<String, Value>> {
    let package: Value =
        serde_json::from_slice(&git.file_at(commit, PACKAGE).await?.unwrap_or_default()).unwrap_or_default();
    Ok(package["scripts"].as_object().cloned().unwrap_or_default())
}

/// Whether a script of the package's has changed or gone, or a new one would run before or after another.
async fn changes_package_scripts(git: &Git, from: &Commit, to: &Commit) -> Result<bool> {
    let old = package_scripts(git, from).await?;
    let new = package_scripts(git, to).await?;
    let is_hook = |name: &String| {
        ["pre", "post"].iter().any(|when| name.strip_prefix(when).is_some_and(|own| old.contains_key(own)))
    };
    Ok(old.iter().any(|(name, command)| new.get(name) != Some(command))
        || new.keys().any(|name| !old.contains_key(name) && is_hook(name)))
}

/// The first of the paths changed between two commits that only the Chief may allow, as a person would be told it.
pub async fn protected(
    git: &Git,
    config: &Config,
    check: Option<&String>,
    changed: &[String],
    [from, to]: [&Commit; 2],
) -> Result<Option<String>> {
    let configured =
        config.checks.values().chain(config.generated.values()).chain(&config.ship).map(|script| &script.0);
    let all: Vec<_> = configured.chain(&config.setup).chain(check).collect();
    let scripts: Vec<_> = all.iter().flat_map(|script| scripts_of(script)).collect();
    let mut programs = all.iter().flat_map(|script| commands(script)).filter_map(|words| words.first().copied());
    let runs_package = programs.any(|program| PACKAGE_RUNNERS.contains(&program));
    for path in changed {
        if path == config::PATH || config.protected.iter().any(|pattern| pattern.matches(path)) {
            return Ok(Some(format!("{path}, which is protected")));
        }
        // A check may well run the very program that the task is to write.
        if scripts.contains(&path.as_str()) && git.file_at(from, path).await?.is_some() {
            return Ok(Some(format!("{path}, which a check or the setup runs")));
        }
        if path == PACKAGE && runs_package && changes_package_scripts(git, from, to).await? {
            return Ok(Some(format!("the scripts in {PACKAGE}, which a check or the setup runs")));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_what_a_command_runs_and_not_what_it_reads() {
        assert_eq!(scripts_of("CI=1 ./ci/test.sh unit && sh -e 'lint.sh' | tee log"), ["ci/test.sh", "lint.sh"]);
        assert_eq!(scripts_of(".ci/run; node test.js"), [".ci/run", "test.js"]);
        assert_eq!(scripts_of("grep -q done notes/a.txt && /bin/true && ../other"), [""; 0]);
    }
}
