//! Proposes the commands for a JavaScript project, which uses npm, pnpm, Yarn or Bun.

use super::{LanguageCommands, folder::Folder};

#[derive(Clone, Copy)]
struct PackageManager {
    /// Its name in the `packageManager` field of `package.json`.
    name: &'static str,
    lockfiles: &'static [&'static str],
    /// The command that installs exactly what the lockfile says.
    install_locked: &'static str,
    /// The command for a project that has no lockfile.
    install_unlocked: &'static str,
    test: &'static str,
}

const PNPM: PackageManager = PackageManager {
    name: "pnpm",
    lockfiles: &["pnpm-lock.yaml"],
    install_locked: "pnpm install --frozen-lockfile",
    install_unlocked: "pnpm install --no-lockfile",
    test: "pnpm test",
};
const YARN_CLASSIC: PackageManager = PackageManager {
    name: "yarn",
    lockfiles: &["yarn.lock"],
    install_locked: "yarn install --frozen-lockfile",
    install_unlocked: "yarn install --no-lockfile",
    test: "yarn test",
};
/// Yarn 2 and later are called Berry.
const YARN_BERRY: PackageManager = PackageManager {
    install_locked: "yarn install --immutable",
    install_unlocked: "yarn install --no-immutable",
    ..YARN_CLASSIC
};
const BUN: PackageManager = PackageManager {
    name: "bun",
    lockfiles: &["bun.lock", "bun.lockb"],
    install_locked: "bun install --frozen-lockfile",
    install_unlocked: "bun install --no-save",
    test: "bun run test",
};
const NPM: PackageManager = PackageManager {
    name: "npm",
    lockfiles: &["package-lock.json", "npm-shrinkwrap.json"],
    install_locked: "npm ci",
    install_unlocked: "npm install --no-package-lock",
    test: "npm test",
};

impl PackageManager {
    fn has_lockfile(&self, folder: &Folder) -> bool {
        self.lockfiles.iter().any(|file| folder.has(file))
    }
}

/// `declared` is the `packageManager` field, such as `yarn@4.1.0`. It counts for more than a stray lockfile.
fn find_package_manager(folder: &Folder, declared: &str) -> PackageManager {
    let is_berry = uses_yarn_berry(folder, declared);
    let yarn = if is_berry { YARN_BERRY } else { YARN_CLASSIC };
    let managers = [PNPM, yarn, BUN, NPM];

    let declared_name = declared.split('@').next();
    if let Some(manager) = managers.iter().find(|manager| declared_name == Some(manager.name)) {
        *manager
    } else if let Some(manager) = managers.iter().find(|manager| manager.has_lockfile(folder)) {
        *manager
    } else if folder.has("pnpm-workspace.yaml") {
        PNPM
    } else if is_berry {
        YARN_BERRY
    } else {
        NPM
    }
}

fn uses_yarn_berry(folder: &Folder, declared: &str) -> bool {
    if let Some(version) = declared.strip_prefix("yarn@") {
        return !version.starts_with("1.");
    }
    folder.has(".yarnrc.yml") || folder.read_text("yarn.lock").lines().any(|line| line.trim_end() == "__metadata:")
}

pub fn commands(folder: &Folder) -> Option<LanguageCommands> {
    if !folder.has("package.json") {
        return None;
    }
    let package = folder.read_json("package.json");
    let manager = find_package_manager(folder, package["packageManager"].as_str().unwrap_or_default());
    let setup = if manager.has_lockfile(folder) { manager.install_locked } else { manager.install_unlocked };

    // `npm init` writes a test script that only fails.
    let has_tests = package["scripts"]["test"].as_str().is_some_and(|script| !script.contains("no test specified"));
    Some(LanguageCommands { setup: setup.to_owned(), check: has_tests.then(|| manager.test.to_owned()) })
}
