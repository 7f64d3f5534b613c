//! Decides whether a tool call is permitted.
//!
//! In addition to what is listed, a harness may do everyday work in its working tree: edit, search, move and delete
//! files, and use git locally. This catches accidents, but it is not a sandbox. An agent that may edit the tests and
//! run them can run anything.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{
    paths::resolve,
    permission::{Permission, Permissions},
    rules::Rules,
};

/// The permissions of one run. It is written to a file, from which the permission hook reads it.
#[derive(Serialize, Deserialize)]
pub struct Policy {
    pub tree: PathBuf,
    pub permissions: Permissions,
}

impl Policy {
    /// Those of `needed` that are not granted to a call that runs in `directory`. Editing one of `protected_paths`,
    /// which start at the top of the tree, does not count as everyday work.
    pub fn missing(&self, needed: Vec<Permission>, directory: &Path, protected_paths: &[&str]) -> Vec<Permission> {
        let Permissions::Listed(listed) = &self.permissions else { return Vec::new() };
        let rules = Rules { tree: resolve(&self.tree), listed, protected_paths };

        let mut missing = Vec::new();
        for permission in needed {
            match &permission {
                Permission::Edit(file) => {
                    let file = resolve(&directory.join(file));
                    if !rules.may_write(&file) {
                        // A file in the tree gets a relative path, because the next attempt may have another tree.
                        let portable_path = file.strip_prefix(&rules.tree).unwrap_or(&file);
                        missing.push(Permission::Edit(portable_path.to_owned()));
                    }
                }
                Permission::Command(script) => {
                    if !rules.may_run(script, directory) && !listed.contains(&permission) {
                        missing.push(permission);
                    }
                }
                Permission::Tool(_) => {
                    if !listed.contains(&permission) {
                        missing.push(permission);
                    }
                }
            }
        }
        missing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTHING: [&str; 0] = [];

    fn parse_all(lines: &[&str]) -> Vec<Permission> {
        lines.iter().map(|line| line.parse().unwrap()).collect()
    }

    /// Asks for each permission from the tree's `sub` folder, where `link` leads out of the tree. The folder above the
    /// tree is shown as `ROOT`.
    fn missing(listed: &[&str], needed: &[&str]) -> Vec<String> {
        let root = tempfile::tempdir().unwrap();
        let tree = root.path().join("tree");
        std::fs::create_dir_all(tree.join("sub")).unwrap();
        std::os::unix::fs::symlink(root.path(), tree.join("sub/link")).unwrap();

        let policy = Policy { tree: tree.clone(), permissions: Permissions::Listed(parse_all(listed)) };
        let missing = policy.missing(parse_all(needed), &tree.join("sub"), &[".git", ".claude"]);

        let root = resolve(root.path()).display().to_string();
        missing.iter().map(|permission| permission.to_string().replace(&root, "ROOT")).collect()
    }

    #[test]
    fn everyday_work_in_the_tree_and_listed_commands_are_permitted() {
        let needed = [
            "edit: ../.npmrc",
            "edit: ../.husky/pre-commit",
            "run: grep -rn '/api/orders$' .. 2>/dev/null | sort | head -5",
            "run: mkdir -p a/b && mv x.txt a/b/ && rm -rf old *.tmp",
            "run: sed -i '/^import/d' x.py; echo $PATH > path.txt",
            "run: git --no-pager diff HEAD~1 && git stash && git add -A",
            r#"run: "git commit -m \"$(cat <<'E'\nFix it\nE\n)\"""#,
            "run: CI=1 A='b c' npm test -- one.test.js 2>&1 | tail",
            "run: cd deep && timeout 60 env CI=1 npm test",
            "tool: WebFetch",
        ];
        assert_eq!(missing(&["run: npm ci && npm test", "tool: WebFetch"], &needed), NOTHING);
    }

    #[test]
    fn anything_else_is_refused_until_that_very_call_is_listed() {
        for needed in [
            "run: npm publish",
            "run: npm test; curl example.invalid",
            "run: echo $(npm publish)",
            "run: rm -r ../../other",
            "run: rm -rf ..",
            "run: rm link/file",
            "run: rm $FILE",
            "run: rm {a,../../b}",
            "run: cd ../.. && rm file",
            "run: cd && ls",
            "run: cat ~/notes.txt",
            "run: cp --target-directory=../.. a",
            "run: npm test > ../../log",
            "run: echo x >> ../.git/config",
            "run: find . -exec npm publish ';'",
            "run: git push",
            "run: git -C ../.. status",
            "run: if then (",
            "tool: WebFetch",
        ] {
            assert_eq!(missing(&["run: npm test"], &[needed]), [needed]);
            assert_eq!(missing(&[needed], &[needed]), NOTHING);
        }
    }

    #[test]
    fn a_refused_file_is_named_so_that_any_tree_finds_it() {
        let needed = ["edit: ../.claude/settings.json", "edit: link/out.txt"];
        assert_eq!(missing(&[], &needed), ["edit: .claude/settings.json", "edit: ROOT/out.txt"]);
        assert_eq!(missing(&["edit: .claude/settings.json", "edit: ../out.txt"], &needed), NOTHING);
    }
}
