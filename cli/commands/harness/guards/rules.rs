//! Which shell commands need the Chief's approval.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use crewbus_exec::shell::{self, file_name};
use crewbus_repo::{Project, block_on};

/// These move the branch that is checked out.
const MOVERS: [&str; 7] = ["commit", "merge", "rebase", "pull", "cherry-pick", "revert", "am"];
const HARMLESS: [&str; 5] = ["--abort", "--quit", "--dry-run", "--help", "-h"];
/// Options whose value is the next word.
const VALUED: [&str; 6] = ["-m", "--message", "-F", "-o", "--push-option", "--onto"];

pub const AS_CHIEF: &str = "uses the Chief's authority";

pub fn moving(branch: &str) -> String {
    format!("moves or pushes the branch {branch}, where only checked work goes (work on a branch of your own)")
}

/// A repository's guarded branches, and the branch that is checked out at this point of the script.
struct Checkout {
    guarded: Vec<String>,
    current: String,
    previous: String,
}

impl Checkout {
    /// Another repository than the session's is guarded only if it is attached. A slot's own has nothing to guard.
    async fn at(directory: &Path, start: &Path) -> Option<Self> {
        let at = async |directory| Project::containing(directory).await.ok().flatten();
        let project = at(directory).await.filter(|project| !project.is_slot())?;
        if !project.init_record_path().exists() && at(start).await?.common_dir != project.common_dir {
            return None;
        }
        let branch = async |name| project.git.run(&["rev-parse", "--abbrev-ref", name]).await.unwrap_or_default();
        Some(Self {
            guarded: project.guarded_branches().await,
            current: branch("HEAD").await,
            previous: branch("@{-1}").await,
        })
    }

    /// The branches that a git command may move, here or on a remote.
    fn moved_by(&mut self, verb: &str, args: &[String], directory: &Path) -> Vec<String> {
        let has = |flags: &[&str]| args.iter().any(|word| flags.contains(&word.as_str()));
        let is_value = |at: usize| verb != "branch" && at > 0 && VALUED.contains(&args[at - 1].as_str());
        let operands = args.iter().enumerate().take_while(|(_, word)| *word != "--");
        let operands: Vec<&str> = operands
            .filter(|(at, word)| !word.starts_with('-') && !is_value(*at))
            .map(|(_, word)| word.as_str())
            .collect();
        let is_path = |word: &&str| has(&["--"]) || directory.join(word).exists();
        let (current, first) = (self.current.clone(), operands.first().copied());
        let moved: Vec<&str> = match verb {
            _ if has(&HARMLESS) => Vec::new(),
            "push" if has(&["--all", "--branches", "--mirror"]) => return self.guarded.clone(),
            "push" if operands.len() < 2 => Vec::from_iter((!has(&["--tags"])).then_some("HEAD")),
            "push" => operands[1..].iter().filter_map(|refspec| refspec.rsplit([':', '+']).next()).collect(),
            "fetch" => operands.iter().skip(1).filter_map(|refspec| Some(refspec.split_once(':')?.1)).collect(),
            "update-ref" => Vec::from_iter(first),
            "branch" if has(&["-m", "-M", "--move"]) && operands.len() == 1 => vec!["HEAD", operands[0]],
            "branch" if has(&["-d", "-D", "--delete", "-m", "-M", "--move"]) => operands,
            "branch" if has(&["-C"]) => Vec::from_iter(operands.last().copied()),
            "branch" if has(&["-f", "--force"]) => Vec::from_iter(first),
            "checkout" | "switch" => {
                if has(&["--detach", "-d"]) {
                    self.previous = std::mem::take(&mut self.current);
                } else if has(&["-"]) {
                    std::mem::swap(&mut self.current, &mut self.previous);
                } else if let Some(branch) = first
                    .filter(|word| verb == "switch" || has(&["-b", "-B"]) || (operands.len() == 1 && !is_path(word)))
                {
                    self.previous = std::mem::replace(&mut self.current, branch.to_owned());
                }
                Vec::from_iter(first.filter(|_| has(&["-B", "-C", "--force-create"])))
            }
            "reset" => Vec::from_iter(
                first
                    .filter(|word| operands.len() == 1 && !is_path(word) && !["HEAD", "@"].contains(word))
                    .and(Some("HEAD")),
            ),
            "rebase" if operands.len() == 2 => vec![operands[1]],
            _ => Vec::from_iter(MOVERS.contains(&verb).then_some("HEAD")),
        };
        let short = |name: &str| {
            if ["HEAD", "@"].contains(&name) {
                current.clone()
            } else {
                name.trim_start_matches("refs/heads/").to_owned()
            }
        };
        moved.into_iter().map(short).collect()
    }
}

/// Looking at the repository takes a few processes, so it is done only for these.
fn may_move(verb: &str) -> bool {
    MOVERS.contains(&verb) || ["push", "fetch", "update-ref", "branch", "checkout", "switch", "reset"].contains(&verb)
}

fn of_git(
    words: &[String],
    mut directory: PathBuf,
    look: &mut impl FnMut(&Path) -> Option<Checkout>,
    seen: &mut HashMap<PathBuf, Option<Checkout>>,
) -> Option<String> {
    let (mut rest, mut skips_hooks) = (&words[1..], false);
    while let [option, after @ ..] = rest
        && option.starts_with('-')
    {
        rest = after;
        if let ("-C" | "-c", [value, after @ ..]) = (option.as_str(), after) {
            skips_hooks |= value.to_lowercase().starts_with("core.hookspath");
            directory.extend((option == "-C").then_some(value));
            rest = after;
        }
    }
    let (verb, args) = rest.split_first().filter(|(verb, _)| may_move(verb))?;
    let checkout = seen.entry(directory.clone()).or_insert_with(|| look(&directory)).as_mut()?;
    let moved = checkout.moved_by(verb, args, &directory).into_iter().find(|branch| checkout.guarded.contains(branch));
    let is_short_skip =
        |word: &String| verb == "commit" && ["-n", "-nm", "-an", "-na", "-anm"].contains(&word.as_str());
    skips_hooks |= args.iter().any(|word| word == "--no-verify" || is_short_skip(word));
    moved.map(|branch| moving(&branch)).or(skips_hooks.then(|| "skips git's hooks, and so the guards".to_owned()))
}

fn find(
    script: &str,
    directory: &Path,
    is_listed: &dyn Fn(&[String]) -> bool,
    mut look: impl FnMut(&Path) -> Option<Checkout>,
) -> Option<String> {
    let (mut directory, mut seen) = (directory.to_owned(), HashMap::new());
    let (mut previous, mut earlier) = (directory.clone(), Vec::new());
    shell::all_commands(script).iter().find_map(|words| match file_name(&words[0]) {
        _ if is_listed(words) => Some("is listed as irreversible in the project's settings".to_owned()),
        "crewbus" => {
            words.iter().take_while(|word| *word != "--").any(|word| word == "--chief").then(|| AS_CHIEF.to_owned())
        }
        "git" => of_git(words, directory.clone(), &mut look, &mut seen),
        verb @ ("cd" | "pushd" | "(") => {
            earlier.extend((verb != "cd").then(|| directory.clone()));
            let next = words.get(1).map(|to| if to == "-" { previous.clone() } else { directory.join(to) });
            next.into_iter().for_each(|next| previous = std::mem::replace(&mut directory, next));
            None
        }
        "popd" | ")" => {
            earlier.pop().into_iter().for_each(|back| directory = back);
            None
        }
        _ => None,
    })
}

/// What the script does that takes approval, as the end of "This command …".
pub fn offence(script: &str, directory: &Path, is_listed: &dyn Fn(&[String]) -> bool) -> Option<String> {
    find(script, directory, is_listed, |inside| block_on(async || Checkout::at(inside, directory).await))
}

#[cfg(test)]
mod tests {
    use crewbus_repo::config_values::CommandPattern;
    use proptest::prelude::*;

    use super::*;

    /// `/main` has the branch `main` checked out, and anywhere else has `topic`.
    fn offends(script: &str, directory: &str) -> bool {
        let listed =
            ["terraform apply", "./deploy.sh prod*"].map(|text| CommandPattern::try_from(text.to_owned()).unwrap());
        let look = |directory: &Path| {
            let current = if directory.ends_with("main") { "main" } else { "topic" }.to_owned();
            Some(Checkout {
                guarded: vec!["main".to_owned(), "crew/integration".to_owned()],
                current,
                previous: String::new(),
            })
        };
        find(script, Path::new(directory), &|words| listed.iter().any(|listed| listed.matches(words)), look).is_some()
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
            assert!(offends(script, "/topic"), "{script}");
        }
        assert!(["git push", "git pull", "git push -u origin HEAD"].iter().all(|script| offends(script, "/main")));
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
            assert!(!offends(script, "/topic"), "{script}");
        }
        for script in
            ["git switch -c fix && git commit -am x", "git reset --hard", "git reset HEAD a.rs", "git merge --abort"]
        {
            assert!(!offends(script, "/main"), "{script}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_listed_command_is_found_whatever_follows_it(rest in "( |git|push|-C|branch|-m|sh|-c|eval|env|é|'|\"|\\$\\(|\\)|<<|;|\n){0,12}") {
            offends(&rest, "/main");
            prop_assert!(offends(&format!("terraform apply\ntrue # {}", rest.replace('\n', " ")), "/topic"), "{}", rest);
        }
    }
}
