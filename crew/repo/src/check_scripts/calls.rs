//! Finds in the text of a shell script what it may run from the repository.
//!
//! The folder that a command runs in is not always known. So a path is tried from every folder that the script has
//! changed to so far, and the caller keeps those that exist.

use std::collections::BTreeSet;

use crewbus_exec::shell::{INTERPRETERS, all_commands, file_name, is_subshell_marker};

/// Further folders that a script changes to are not tried.
const MAX_FOLDERS: usize = 32;
pub const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];
const JUSTFILES: [&str; 3] = ["justfile", "Justfile", ".justfile"];
const TASKFILES: [&str; 2] = ["Taskfile.yml", "Taskfile.yaml"];
const PACKAGE_MANAGERS: [&str; 4] = ["npm", "pnpm", "yarn", "bun"];
/// The options by which `make`, `env` or a package manager is told to work in another folder.
const FOLDER_OPTIONS: [&str; 8] = ["-C", "--directory", "--chdir", "--prefix", "--cwd", "--dir", "--workspace", "-w"];
const MAKEFILE_OPTIONS: [&str; 4] = ["-f", "--file", "--makefile", "--justfile"];

/// How a file is used.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// It is started as a program, which works only if it is executable.
    Program,
    /// An interpreter reads it.
    Script,
    /// A shell reads it as a part of the script that is running.
    Sourced,
    /// It holds recipes, for `make` or a program like it.
    Recipes,
    /// It is a `package.json`, and these words may be the names of its scripts.
    PackageScripts(Vec<String>),
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    pub path: String,
    pub usage: Use,
}

#[derive(Default)]
pub struct Calls {
    pub files: BTreeSet<Call>,
    /// The names of the programs and of the Python modules that it runs.
    pub programs: BTreeSet<String>,
    /// The folders that it may run in.
    pub folders: BTreeSet<String>,
}

/// The path from the top of the repository, or `None` if it leads out of it.
pub fn join(folder: &str, path: &str) -> Option<String> {
    // In `"$(dirname "$0")/lib.sh"` or `$ROOT/lib.sh`, we take the unknown start for one of the folders.
    let unknown_end = path.rfind(['$', ')', '`']).map(|at| path[at..].split_once('/').map_or("", |(_, rest)| rest));
    let path = unknown_end.unwrap_or(path).trim_end_matches('"');
    if path.starts_with(['/', '~']) {
        return None;
    }
    let mut parts = Vec::new();
    for part in folder.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

/// The values of these options, whether they are written as `-C x`, `-Cx` or `--dir=x`.
fn option_values<'a>(arguments: &'a [String], options: &[&str]) -> Vec<&'a str> {
    let mut values = Vec::new();
    for (index, word) in arguments.iter().enumerate() {
        for option in options {
            match word.strip_prefix(option) {
                Some("") => values.extend(arguments.get(index + 1).map(String::as_str)),
                Some(rest) if rest.starts_with('=') || option.len() == 2 => values.push(rest.trim_start_matches('=')),
                _ => {}
            }
        }
    }
    values
}

impl Calls {
    pub fn in_script(script: &str, folders: BTreeSet<String>) -> Self {
        let mut calls = Self { folders, ..Self::default() };
        for words in all_commands(script) {
            if !is_subshell_marker(&words) {
                calls.add_command(&words[0], &words[1..]);
            }
        }
        calls
    }

    fn add_command(&mut self, first_word: &str, arguments: &[String]) {
        let program = file_name(first_word);
        self.programs.insert(program.to_owned());
        if first_word.contains('/') {
            self.add_files(&[first_word], &Use::Program);
        }

        let is_package_manager = PACKAGE_MANAGERS.contains(&program);
        if is_package_manager || matches!(program, "make" | "gmake" | "env" | "uv" | "poetry") {
            for folder in option_values(arguments, &FOLDER_OPTIONS) {
                self.add_folder(folder);
            }
        }
        let named_recipes = option_values(arguments, &MAKEFILE_OPTIONS);
        match program {
            "cd" | "pushd" => self.add_folder(arguments.last().map_or("", String::as_str)),
            "." | "source" => self.add_files(arguments.first().map(String::as_str).as_slice(), &Use::Sourced),
            "make" | "gmake" | "just" if !named_recipes.is_empty() => self.add_files(&named_recipes, &Use::Recipes),
            "make" | "gmake" => self.add_files(&MAKEFILES, &Use::Recipes),
            "just" => self.add_files(&JUSTFILES, &Use::Recipes),
            "task" => self.add_files(&TASKFILES, &Use::Recipes),
            "rake" => self.add_files(&["Rakefile"], &Use::Recipes),
            _ if is_package_manager => self.add_files(&["package.json"], &Use::PackageScripts(arguments.to_vec())),
            _ if INTERPRETERS.contains(&program) || program.starts_with("python3.") => self.add_interpreted(arguments),
            _ => {}
        }
    }

    fn add_interpreted(&mut self, arguments: &[String]) {
        let mut previous = "";
        for word in arguments {
            match previous {
                "-c" | "--eval" | "--test" => return,
                "-m" => {
                    self.programs.insert(word.clone());
                    // Any other module may be the very program that the tasks work on.
                    if looks_like_a_check(word) {
                        let path = word.replace('.', "/");
                        self.add_files(&[&format!("{path}.py"), &format!("{path}/__main__.py")], &Use::Script);
                    }
                    return;
                }
                _ if word.starts_with(['-', '+']) => {}
                // This is an option's value, as in `bash -eo pipefail ci.sh` or `node -r ./setup.js test.js`.
                "-r" | "--require" | "--import" | "-W" | "-X" | "-I" => self.add_files(&[word], &Use::Script),
                _ if previous.starts_with('-') && previous.ends_with('o') => {}
                _ => return self.add_files(&[word], &Use::Script),
            }
            previous = word;
        }
    }

    fn add_folder(&mut self, path: &str) {
        let reached: Vec<_> = self.folders.iter().filter_map(|folder| join(folder, path)).collect();
        let room = MAX_FOLDERS.saturating_sub(self.folders.len());
        self.folders.extend(reached.into_iter().take(room));
    }

    fn add_files(&mut self, paths: &[&str], usage: &Use) {
        for folder in &self.folders {
            let joined = paths.iter().filter_map(|path| join(folder, path)).filter(|path| !path.is_empty());
            self.files.extend(joined.map(|path| Call { path, usage: usage.clone() }));
        }
    }
}

/// Whether a path has a word such as `test` or `lint` in it.
pub fn looks_like_a_check(path: &str) -> bool {
    const WORDS: [&str; 10] = ["test", "tests", "runtests", "check", "checks", "ci", "lint", "verify", "spec", "e2e"];
    has_word(path, &WORDS)
}

/// Whether a file that a script sources is one of that script's helpers. A shell project's tests source its code too.
pub fn looks_like_a_helper(path: &str) -> bool {
    has_word(path, &["scripts", "tools", "common", "helper", "helpers", "env"])
}

fn has_word(path: &str, words: &[&str]) -> bool {
    path.to_lowercase().split(|c: char| !c.is_alphanumeric()).any(|word| words.contains(&word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths_called_by(script: &str) -> Vec<String> {
        Calls::in_script(script, BTreeSet::from([String::new()])).files.into_iter().map(|call| call.path).collect()
    }

    #[test]
    fn a_script_is_found_wherever_and_however_it_is_started() {
        for (script, expected) in [
            ("CI=1 ./ci/test.sh unit | tee log", "ci/test.sh"),
            ("cd app && sh ./test.sh", "app/test.sh"),
            ("(cd a/b; cd ..; bash -eo pipefail 'my test.sh')", "a/my test.sh"),
            ("timeout 60 ./ci.sh", "ci.sh"),
            ("if true; then env -C app nice -n 5 ./ci.sh; fi", "app/ci.sh"),
            ("bash -c 'cd app && . ./test.sh'", "app/test.sh"),
            ("make -C app check", "app/Makefile"),
            ("make -j4 --directory=app -f ci.mk", "app/ci.mk"),
            ("npm --prefix web test", "web/package.json"),
            ("poetry run .venv/bin/python3.12 -u run.py", "run.py"),
            ("python -m tools.check", "tools/check.py"),
            (r#"sh "$(dirname "$0")/lib/run.sh""#, "lib/run.sh"),
        ] {
            let paths = paths_called_by(script);
            assert!(paths.iter().any(|path| path == expected), "{script}: {paths:?}");
        }
    }

    #[test]
    fn what_a_command_only_reads_is_not_a_script() {
        for script in [
            "grep -q done notes/a.txt && /bin/true && ../other",
            "python -m mypy src/app.py",
            "echo './ci.sh; make'",
            "node --test src/a.js",
        ] {
            assert_eq!(paths_called_by(script), Vec::<String>::new(), "{script}");
        }
    }
}
