//! Finds changes to protected paths: those that an agent could edit to weaken its own check.

use anyhow::Result;
use crewbus_exec::shell::INTERPRETERS;
use crewbus_protocol::task::Commit;
use serde_json::{Map, Value};

use crate::{
    config::{self, Config},
    git::Git,
};

const PACKAGE_JSON: &str = "package.json";
/// The programs that run the scripts in `package.json`.
const PACKAGE_MANAGERS: [&str; 4] = ["npm", "pnpm", "yarn", "bun"];
/// Words that can come before the name of the program in a shell command.
const COMMAND_PREFIXES: [&str; 6] = ["exec", "env", "if", "then", "do", "!"];

/// Describes the first of `changed_paths` that needs the Chief's approval, or returns `None` if none does.
///
/// The paths are those that differ between the commits `from` and `to`. `check` is the command of the task's own check.
pub async fn find_protected_change(
    git: &Git,
    config: &Config,
    check: Option<&String>,
    changed_paths: &[String],
    from: &Commit,
    to: &Commit,
) -> Result<Option<String>> {
    let mut commands = configured_commands(config);
    if let Some(check) = check {
        commands.push(check);
    }
    let script_paths: Vec<_> = commands.iter().flat_map(|command| scripts_run_by(command)).collect();
    let runs_package_scripts = commands.iter().any(|command| runs_package_manager(command));

    for path in changed_paths {
        if path == config::PATH || config.protected.iter().any(|pattern| pattern.matches(path)) {
            return Ok(Some(format!("{path}, which is protected")));
        }
        // A new file is not protected, since a check may well run the very program that the task is to write.
        if script_paths.contains(&path.as_str()) && git.file_at(from, path).await?.is_some() {
            return Ok(Some(format!("{path}, which a check or the setup runs")));
        }
        if path == PACKAGE_JSON && runs_package_scripts && changes_package_scripts(git, from, to).await? {
            return Ok(Some(format!("the scripts in {PACKAGE_JSON}, which a check or the setup runs")));
        }
    }
    Ok(None)
}

/// The commands of the checks, the generators, `ship` and `setup`.
fn configured_commands(config: &Config) -> Vec<&str> {
    let scripts = config.checks.values().chain(config.generated.values()).chain(&config.ship);
    let mut commands: Vec<_> = scripts.map(|script| script.0.as_str()).collect();
    if let Some(setup) = &config.setup {
        commands.push(setup);
    }
    commands
}

/// The files of the repository that a shell command runs, as far as its own words show. It does not look inside them.
pub fn scripts_run_by(command: &str) -> Vec<&str> {
    let mut paths = Vec::new();
    for words in simple_commands(command) {
        match &words[..] {
            ["make", ..] => paths.extend(["Makefile", "makefile", "GNUmakefile"]),
            ["just", ..] => paths.extend(["justfile", "Justfile"]),
            [program, arguments @ ..] if INTERPRETERS.contains(program) => {
                if let Some(script) = arguments.iter().find(|word| !word.starts_with('-')) {
                    paths.push(*script);
                }
            }
            [program, ..] if program.contains('/') => paths.push(*program),
            _ => {}
        }
    }

    let is_in_repository = |path: &&str| !path.starts_with('/') && !path.contains("..");
    paths.into_iter().map(|path| path.trim_start_matches("./")).filter(is_in_repository).collect()
}

fn runs_package_manager(command: &str) -> bool {
    simple_commands(command).any(|words| words.first().is_some_and(|program| PACKAGE_MANAGERS.contains(program)))
}

/// Splits a shell command at its operators, and gives the words of each part from the program's name on.
fn simple_commands(command: &str) -> impl Iterator<Item = Vec<&str>> {
    command.split([';', '&', '|', '(', ')', '\n']).map(|part| {
        let words = part.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
        words.skip_while(|word| word.contains('=') || COMMAND_PREFIXES.contains(word)).collect()
    })
}

/// Whether a script in `package.json` is changed or removed, or a new one would run before or after an existing one.
async fn changes_package_scripts(git: &Git, from: &Commit, to: &Commit) -> Result<bool> {
    let old = package_scripts(git, from).await?;
    let new = package_scripts(git, to).await?;
    if old.iter().any(|(name, command)| new.get(name) != Some(command)) {
        return Ok(true);
    }

    // For example, `npm test` also runs `pretest` and `posttest`.
    let runs_with_old_script = |name: &str| {
        let main_script = name.strip_prefix("pre").or(name.strip_prefix("post"));
        main_script.is_some_and(|main_script| old.contains_key(main_script))
    };
    Ok(new.keys().any(|name| !old.contains_key(name) && runs_with_old_script(name)))
}

/// The scripts in `package.json` at a commit. A file that is missing or malformed has none.
async fn package_scripts(git: &Git, commit: &Commit) -> Result<Map<String, Value>> {
    let bytes = git.file_at(commit, PACKAGE_JSON).await?.unwrap_or_default();
    let package: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    Ok(package["scripts"].as_object().cloned().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_what_a_command_runs_and_not_what_it_reads() {
        assert_eq!(scripts_run_by("CI=1 ./ci/test.sh unit && sh -e 'lint.sh' | tee log"), ["ci/test.sh", "lint.sh"]);
        assert_eq!(scripts_run_by(".ci/run; node test.js"), [".ci/run", "test.js"]);
        assert_eq!(scripts_run_by("grep -q done notes/a.txt && /bin/true && ../other"), Vec::<&str>::new());
    }
}
