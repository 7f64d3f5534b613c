//! Writes a new git directory that borrows the objects of a source repository.
//!
//! Of the source's settings it inherits only those that affect the content of files. So the user's hooks, credentials,
//! sparse checkout, signing and commit settings play no part in a slot.

use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_exec::files;
use crewbus_protocol::task::Commit;

use super::{
    driver_sandbox::DriverSandbox,
    git_config::{ConfigEntry, GitConfig},
};
use crate::git::{Git, is_sha256};

/// The settings that are inherited, besides filters and merge drivers.
const INHERITED_KEYS: [&str; 15] = [
    "core.autocrlf",
    "core.eol",
    "core.ignorecase",
    "core.precomposeunicode",
    "core.sharedrepository",
    "diff.renamelimit",
    "lfs.fetchexclude",
    "lfs.fetchinclude",
    "lfs.skipdownloaderrors",
    "merge.conflictstyle",
    "merge.default",
    "merge.directoryrenames",
    "merge.renamelimit",
    "merge.renames",
    "merge.renormalize",
];

/// A repository whose objects are borrowed: the user's own, or one that has a submodule's commit.
pub struct SourceRepository {
    git_dir: PathBuf,
    pub config: GitConfig,
}

impl SourceRepository {
    /// Reads the settings that apply in this git directory, the user's global ones included.
    pub async fn read(git_dir: &Path) -> Result<Self> {
        let listing = Git::in_git_dir(git_dir).run(&["config", "--list", "-z"]).await?;
        Ok(Self { git_dir: git_dir.to_owned(), config: GitConfig::parse(&listing) })
    }

    /// A source from which no setting is inherited.
    pub fn without_config(git_dir: &Path) -> Self {
        Self { git_dir: git_dir.to_owned(), config: GitConfig::default() }
    }

    pub fn is_partial_clone(&self) -> bool {
        self.config
            .entries
            .iter()
            .any(|entry| entry.key.ends_with(".promisor") || entry.key == "extensions.partialclone")
    }

    pub fn uses_lfs(&self) -> bool {
        self.config.entries.iter().any(|entry| entry.key.starts_with("filter.lfs."))
    }

    /// Where Git LFS keeps this repository's large files.
    pub fn lfs_storage(&self) -> PathBuf {
        self.git_dir.join(self.config.get("lfs.storage").unwrap_or("lfs"))
    }

    /// Replaces `new_dir` with a git directory that borrows from this repository, with HEAD detached at `head`.
    ///
    /// Pass `driver_sandbox` if git will use the new directory on a working tree from outside the sandbox.
    pub fn write_git_directory(
        &self,
        new_dir: &Path,
        head: &Commit,
        extra_config: Vec<ConfigEntry>,
        driver_sandbox: Option<&DriverSandbox>,
    ) -> Result<()> {
        self.write_skeleton(new_dir, head)?;

        let mut config = vec![ConfigEntry::new("core.bare", "false"), ConfigEntry::new("gc.auto", "0")];
        if is_sha256(head) {
            config.push(ConfigEntry::new("core.repositoryformatversion", "1"));
            config.push(ConfigEntry::new("extensions.objectformat", "sha256"));
        }
        config.push(self.copy_global_file("core.excludesfile", "ignore", new_dir)?);
        config.push(self.copy_global_file("core.attributesfile", "attributes", new_dir)?);
        config.extend(self.inherited_config(driver_sandbox)?);
        config.extend(extra_config);

        let text: String = config.iter().map(ConfigEntry::to_file_text).collect();
        fs::write(new_dir.join("config"), text)?;
        Ok(())
    }

    /// Writes all of the git directory except its settings.
    fn write_skeleton(&self, new_dir: &Path, head: &Commit) -> Result<()> {
        files::make_empty_directory(new_dir)?;
        for folder in ["hooks", "info", "objects/info", "objects/pack", "refs/heads", "refs/tags"] {
            fs::create_dir_all(new_dir.join(folder))?;
        }
        fs::write(new_dir.join("HEAD"), format!("{head}\n"))?;

        let objects = self.git_dir.join("objects");
        fs::write(new_dir.join("objects/info/alternates"), [objects.as_os_str().as_encoded_bytes(), b"\n"].concat())?;
        for name in ["shallow", "info/exclude", "info/attributes"] {
            copy_if_present(&self.git_dir.join(name), &new_dir.join(name))?;
        }
        Ok(())
    }

    /// Copies the user's global `ignore` or `attributes` file into `new_dir`. Returns the setting that names the copy.
    fn copy_global_file(&self, key: &str, name: &str, new_dir: &Path) -> Result<ConfigEntry> {
        let copy = new_dir.join(format!("info/global-{name}"));
        copy_if_present(&self.global_file_path(key, name), &copy)?;
        Ok(ConfigEntry::new(key, copy.to_string_lossy()))
    }

    /// The path that the setting `key` gives, or else git's default for the file `name`.
    fn global_file_path(&self, key: &str, name: &str) -> PathBuf {
        let home = std::env::home_dir().unwrap_or_default();
        let Some(configured) = self.config.get(key) else {
            let config_home = std::env::var_os("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
            return config_home.join("git").join(name);
        };
        match configured.strip_prefix("~/") {
            Some(under_home) => home.join(under_home),
            None => configured.into(),
        }
    }

    fn inherited_config(&self, driver_sandbox: Option<&DriverSandbox>) -> Result<Vec<ConfigEntry>> {
        let mut inherited: Vec<_> =
            self.config.entries.iter().filter(|entry| is_inherited(&entry.key)).cloned().collect();
        if let Some(sandbox) = driver_sandbox {
            for entry in &mut inherited {
                sandbox.confine(entry)?;
            }
        }
        Ok(inherited)
    }
}

fn is_inherited(key: &str) -> bool {
    // A merge driver's settings have the form `merge.DRIVER.NAME`.
    let is_merge_driver = key.starts_with("merge.") && key.matches('.').count() > 1;
    INHERITED_KEYS.contains(&key) || key.starts_with("filter.") || is_merge_driver
}

/// Copies a file, unless it is missing or the user may not read it. Git also does without such a file.
fn copy_if_present(from: &Path, to: &Path) -> io::Result<()> {
    match fs::read(from) {
        Ok(bytes) => fs::write(to, bytes),
        Err(error) => match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied => Ok(()),
            _ => Err(error),
        },
    }
}
