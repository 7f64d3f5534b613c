//! Finds changes to protected paths: those that an agent could edit to weaken its own check.

use anyhow::Result;
use crewbus_protocol::task::Commit;

use crate::{
    check_scripts::{CheckScripts, MAKEFILES, package_scripts},
    config::{self, Config},
    git::Git,
    pre_commit::{PACKAGE_FILE, PreCommitHook, settings_in_package},
};

/// A change, and all that decides whether it needs the Chief's approval.
pub struct ChangeToProtect<'a> {
    pub git: &'a Git,
    pub config: &'a Config,
    /// The command of the task's own check.
    pub check: Option<&'a String>,
    pub hook: Option<&'a PreCommitHook>,
    pub from: &'a Commit,
    pub to: &'a Commit,
}

impl ChangeToProtect<'_> {
    /// Describes each of the changed paths that needs the Chief's approval.
    ///
    /// A new script is not protected, since a check may well run the very program that the task is to write.
    pub async fn find_protected(&self, changed_paths: &[String]) -> Result<Vec<String>> {
        let scripts = CheckScripts::find(self.git, self.from, &self.commands()).await?;
        let hook_commands = match self.hook {
            Some(hook) => hook.all_commands(self.git, self.from).await?,
            None => Vec::new(),
        };
        let hook_commands = Vec::from_iter(hook_commands.iter().map(String::as_str));
        let hook_scripts = CheckScripts::find(self.git, self.from, &hook_commands).await?;

        let mut descriptions = Vec::new();
        for path in changed_paths {
            if path == config::PATH || self.config.protected.iter().any(|pattern| pattern.matches(path)) {
                descriptions.push(format!("{path}, which is protected"));
            } else if self.hook.is_some() && self.changes_hook_settings(path).await? {
                descriptions.push(format!("{path}, which configures the pre-commit hook"));
            } else if let Some(script) = self.changed_script(path, &scripts).await? {
                descriptions.push(format!("{script}, which a check or the setup runs"));
            } else if let Some(script) = self.changed_script(path, &hook_scripts).await? {
                descriptions.push(format!("{script}, which the pre-commit hook runs"));
            }
        }
        Ok(descriptions)
    }

    /// The commands of the checks, the generators, `ship` and `setup`.
    fn commands(&self) -> Vec<&str> {
        let config = self.config;
        let scripts = config.checks.values().chain(config.generated.values()).chain(&config.ship);
        scripts.map(|script| &script.0).chain(&config.setup).chain(self.check).map(String::as_str).collect()
    }

    async fn changes_hook_settings(&self, path: &str) -> Result<bool> {
        if path != PACKAGE_FILE {
            return Ok(PreCommitHook::is_settings_file(path));
        }
        let old = settings_in_package(&self.text_at(self.from, path).await?);
        Ok(old != settings_in_package(&self.text_at(self.to, path).await?))
    }

    /// Names what a changed path alters among `scripts`, if anything.
    async fn changed_script(&self, path: &str, scripts: &CheckScripts) -> Result<Option<String>> {
        if scripts.packages.contains(path) && self.changes_package_scripts(path).await? {
            return Ok(Some(format!("the scripts in {path}")));
        }
        // `make` prefers some names to others, so a new file can take the place of the Makefile beside it.
        let folder = MAKEFILES.iter().find_map(|name| path.strip_suffix(name));
        let replaces_makefile = folder
            .is_some_and(|folder| MAKEFILES.iter().any(|name| scripts.files.contains(&format!("{folder}{name}"))));
        let is_script = scripts.files.contains(path) && !self.is_file_of_tests(path).await?;
        Ok((is_script || replaces_makefile).then(|| path.to_owned()))
    }

    /// A file whose single tests we can read is compared test by test instead, so that adding one asks nobody.
    async fn is_file_of_tests(&self, path: &str) -> Result<bool> {
        Ok(self.config.is_test_file(path) && crewbus_suite::defines_tests(path, &self.text_at(self.from, path).await?))
    }

    /// Whether a script in a `package.json` is changed or removed, or a new one would run before or after an old one.
    async fn changes_package_scripts(&self, path: &str) -> Result<bool> {
        let old = package_scripts(&self.text_at(self.from, path).await?);
        let new = package_scripts(&self.text_at(self.to, path).await?);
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

    async fn text_at(&self, commit: &Commit, path: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.git.file_at(commit, path).await?.unwrap_or_default()).into_owned())
    }
}
