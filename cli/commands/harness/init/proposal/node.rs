//! npm, pnpm, Yarn and Bun.

use super::{Commands, Folder};

struct Manager {
    /// As in the `packageManager` field of `package.json`.
    name: &'static str,
    lockfiles: &'static [&'static str],
    install_locked: &'static str,
    install_unlocked: &'static str,
    test: &'static str,
}

const PNPM: Manager = Manager {
    name: "pnpm",
    lockfiles: &["pnpm-lock.yaml"],
    install_locked: "pnpm install --frozen-lockfile",
    install_unlocked: "pnpm install --no-lockfile",
    test: "pnpm test",
};
const YARN_CLASSIC: Manager = Manager {
    name: "yarn",
    lockfiles: &["yarn.lock"],
    install_locked: "yarn install --frozen-lockfile",
    install_unlocked: "yarn install --no-lockfile",
    test: "yarn test",
};
/// Yarn 2 and later.
const YARN_BERRY: Manager = Manager {
    install_locked: "yarn install --immutable",
    install_unlocked: "yarn install --no-immutable",
    ..YARN_CLASSIC
};
const BUN: Manager = Manager {
    name: "bun",
    lockfiles: &["bun.lock", "bun.lockb"],
    install_locked: "bun install --frozen-lockfile",
    install_unlocked: "bun install --no-save",
    test: "bun run test",
};
const NPM: Manager = Manager {
    name: "npm",
    lockfiles: &["package-lock.json", "npm-shrinkwrap.json"],
    install_locked: "npm ci",
    install_unlocked: "npm install --no-package-lock",
    test: "npm test",
};

impl Manager {
    fn has_lockfile(&self, folder: &Folder) -> bool {
        self.lockfiles.iter().any(|file| folder.has(file))
    }
}

/// `declared` is the `packageManager` field, such as `yarn@4.1.0`. It counts for more than a stray lockfile.
fn manager(folder: &Folder, declared: &str) -> Manager {
    let is_berry = match declared.strip_prefix("yarn@") {
        Some(version) => !version.starts_with("1."),
        None => {
            folder.has(".yarnrc.yml") || folder.text("yarn.lock").lines().any(|line| line.trim_end() == "__metadata:")
        }
    };
    let known = || [PNPM, if is_berry { YARN_BERRY } else { YARN_CLASSIC }, BUN, NPM].into_iter();
    let by_name = known().find(|manager| declared.split('@').next() == Some(manager.name));
    match by_name.or_else(|| known().find(|manager| manager.has_lockfile(folder))) {
        Some(manager) => manager,
        None if folder.has("pnpm-workspace.yaml") => PNPM,
        None if is_berry => YARN_BERRY,
        None => NPM,
    }
}

pub(super) fn commands(folder: &Folder) -> Option<Commands> {
    if !folder.has("package.json") {
        return None;
    }
    let package = folder.json("package.json");
    let manager = manager(folder, package["packageManager"].as_str().unwrap_or_default());
    let setup = if manager.has_lockfile(folder) { manager.install_locked } else { manager.install_unlocked };
    // `npm init` writes a test script that only fails.
    let has_tests = package["scripts"]["test"].as_str().is_some_and(|script| !script.contains("no test specified"));
    Some(Commands { setup: setup.to_owned(), check: has_tests.then(|| manager.test.to_owned()) })
}
