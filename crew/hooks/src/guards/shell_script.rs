//! Reads a shell script before it runs, to find whether it needs the Chief's approval.

use std::{
    collections::HashMap,
    mem,
    path::{Path, PathBuf},
};

use crewbus_exec::shell::{all_commands, file_name};
use crewbus_repo::block_on;

use super::{approval::GuardedAction, checkout::Checkout, git_command::GitCommand};

/// The first thing that the script does which needs approval, if it runs in `directory`.
///
/// `is_irreversible` says whether the project's settings list a command, given its words.
pub fn find_guarded_action(
    script: &str,
    directory: &Path,
    is_irreversible: &dyn Fn(&[String]) -> bool,
) -> Option<GuardedAction> {
    let read_checkout = |git_directory: &Path| block_on(async || Checkout::read(git_directory, directory).await);
    ScriptReader::new(directory, is_irreversible, &read_checkout).read(script)
}

/// Goes through a script's commands in order, and follows its changes of directory and of branch.
struct ScriptReader<'a> {
    is_irreversible: &'a dyn Fn(&[String]) -> bool,
    read_checkout: &'a dyn Fn(&Path) -> Option<Checkout>,
    /// The state of each directory in which the script has run git. It is `None` where nothing is guarded.
    checkouts: HashMap<PathBuf, Option<Checkout>>,
    directory: PathBuf,
    /// The directory that `cd -` goes back to.
    previous_directory: PathBuf,
    /// The directories that `popd` and the ends of subshells go back to.
    directory_stack: Vec<PathBuf>,
}

impl<'a> ScriptReader<'a> {
    fn new(
        directory: &Path,
        is_irreversible: &'a dyn Fn(&[String]) -> bool,
        read_checkout: &'a dyn Fn(&Path) -> Option<Checkout>,
    ) -> Self {
        Self {
            is_irreversible,
            read_checkout,
            checkouts: HashMap::new(),
            directory: directory.to_owned(),
            previous_directory: directory.to_owned(),
            directory_stack: Vec::new(),
        }
    }

    fn read(mut self, script: &str) -> Option<GuardedAction> {
        all_commands(script).iter().find_map(|words| self.read_command(words))
    }

    fn read_command(&mut self, words: &[String]) -> Option<GuardedAction> {
        if (self.is_irreversible)(words) {
            return Some(GuardedAction::Irreversible);
        }
        match file_name(&words[0]) {
            "crewbus" if has_chief_flag(words) => return Some(GuardedAction::UsesChiefFlag),
            "git" => return self.read_git_command(words),
            "cd" => self.change_directory(words),
            "pushd" | "(" => {
                self.directory_stack.push(self.directory.clone());
                self.change_directory(words);
            }
            "popd" | ")" => {
                if let Some(directory) = self.directory_stack.pop() {
                    self.directory = directory;
                }
            }
            _ => {}
        }
        None
    }

    /// Goes to the directory that the command's first argument names, if it has one.
    fn change_directory(&mut self, words: &[String]) {
        let Some(target) = words.get(1) else { return };
        let next = if target == "-" { self.previous_directory.clone() } else { self.directory.join(target) };
        self.previous_directory = mem::replace(&mut self.directory, next);
    }

    fn read_git_command(&mut self, words: &[String]) -> Option<GuardedAction> {
        // Reading a checkout takes several processes, so it is done only for a command that concerns branches.
        let command = GitCommand::parse(words, &self.directory)?;
        let entry = self.checkouts.entry(command.directory.clone());
        let checkout = entry.or_insert_with(|| (self.read_checkout)(&command.directory)).as_mut()?;

        if let Some(branch) = checkout.guarded_branch_moved_by(&command) {
            return Some(GuardedAction::MovesBranch(branch));
        }
        checkout.apply(&command);
        command.skips_hooks().then_some(GuardedAction::SkipsGitHooks)
    }
}

fn has_chief_flag(words: &[String]) -> bool {
    words.iter().take_while(|word| *word != "--").any(|word| word == "--chief")
}

#[cfg(test)]
mod tests {
    use crewbus_repo::config_values::CommandPattern;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// `/main` has the branch `main` checked out, and anywhere else has `topic`.
    fn checkout_at(directory: &Path) -> Option<Checkout> {
        let current_branch = if directory.ends_with("main") { "main" } else { "topic" };
        Some(Checkout {
            guarded_branches: vec!["main".to_owned(), "crew/integration".to_owned()],
            current_branch: current_branch.to_owned(),
            previous_branch: String::new(),
        })
    }

    fn is_irreversible(words: &[String]) -> bool {
        let patterns = ["terraform apply", "./deploy.sh prod*"];
        patterns.into_iter().any(|text| CommandPattern::try_from(text.to_owned()).unwrap().matches(words))
    }

    fn needs_approval(script: &str, directory: &str) -> bool {
        ScriptReader::new(Path::new(directory), &is_irreversible, &checkout_at).read(script).is_some()
    }

    #[test]
    fn a_guarded_command_is_found_however_it_is_run() {
        for script in [
            "git push origin main",
            "git push -f origin +HEAD:refs/heads/main",
            "git push origin :crew/integration",
            "git push --all",
            "git branch -f main HEAD",
            "git branch -D crew/integration",
            "git fetch . topic:main",
            "git update-ref refs/heads/main HEAD",
            "git checkout main && git merge topic",
            "git checkout -B main",
            "cd /main; git commit -m x",
            "git -C /main reset --hard HEAD~1",
            "git commit --no-verify -m x",
            "git -c core.hooksPath=/dev/null commit -m x",
            "git rebase topic main",
            "crewbus decide 12 yes --chief",
            "make && TF_LOG=1 /usr/bin/terraform -chdir=x apply",
            "echo $(sudo -u ops terraform apply)",
            "bash -lc 'cd x && ./deploy.sh production'",
            "if true; then eval terraform apply; fi",
        ] {
            assert!(needs_approval(script, "/topic"), "{script}");
        }
        for script in ["git push", "git pull", "git push -u origin HEAD"] {
            assert!(needs_approval(script, "/main"), "{script}");
        }
    }

    #[test]
    fn ordinary_work_and_quoted_words_are_left_alone() {
        for script in [
            "git push -u origin topic",
            "git push",
            "git merge main",
            "git rebase main",
            "git log main",
            "git fetch origin main",
            "git checkout main -- a.rs && git commit -m main",
            "git branch fix main",
            "terraform plan",
            "./deploy.sh staging",
            "echo 'git push origin main'",
            "git commit -m \"$(cat <<'END'\ngit push origin main\nterraform apply\nEND\n)\"",
            "(cd /main && git status); git commit -m x",
            "pushd /main; popd; git commit -m x",
            "git checkout main && make; git checkout - && git commit",
            "grep -- --chief README.md",
            "",
            "'",
            "git",
        ] {
            assert!(!needs_approval(script, "/topic"), "{script}");
        }
        for script in
            ["git switch -c fix && git commit -am x", "git reset --hard", "git reset HEAD a.rs", "git merge --abort"]
        {
            assert!(!needs_approval(script, "/main"), "{script}");
        }
    }

    /// A regular expression for scripts that are mostly not valid.
    const JUMBLED_SCRIPT: &str = "( |git|push|-C|branch|-m|sh|-c|eval|env|é|'|\"|\\$\\(|\\)|<<|;|\n){0,12}";

    fn proptest_config() -> ProptestConfig {
        ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() }
    }

    proptest! {
        #![proptest_config(proptest_config())]

        #[test]
        fn a_listed_command_is_found_whatever_follows_it(jumble in JUMBLED_SCRIPT) {
            // Either answer will do here, as long as there is no panic.
            needs_approval(&jumble, "/main");

            let script = format!("terraform apply\ntrue # {}", jumble.replace('\n', " "));
            prop_assert!(needs_approval(&script, "/topic"), "{}", jumble);
        }
    }
}
