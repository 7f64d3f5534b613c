//! Writes a git directory that borrows another's objects, and has only those of its settings that shape files.
//!
//! So the owner's hooks, credentials, sparse checkout, signing and commit settings play no part in a slot.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_exec::files;
use crewbus_protocol::task::Commit;

use super::confinement::DriverPrefix;
use crate::git::Git;

const INHERITED: [&str; 15] = [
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
/// The letters that git replaces in the command of a filter or of a merge driver.
const FILTER_PLACEHOLDERS: &str = "f";
const MERGE_PLACEHOLDERS: &str = "OABLP";

#[derive(Clone)]
pub struct Setting {
    pub key: String,
    pub value: String,
}

impl Setting {
    pub fn new(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self { key: key.into(), value: value.into() }
    }

    /// Reads what `git config --list -z` prints.
    pub fn parse_all(listed: &str) -> Vec<Self> {
        let entries = listed.split_terminator('\0').map(|entry| entry.split_once('\n').unwrap_or((entry, "true")));
        entries.map(|(key, value)| Self::new(key, value)).collect()
    }

    /// The last one counts, as in git.
    pub fn find<'a>(all: &'a [Self], key: &str) -> Option<&'a str> {
        all.iter().rfind(|setting| setting.key == key).map(|setting| setting.value.as_str())
    }

    fn is_inherited(&self) -> bool {
        let is_of_a_driver = self.key.starts_with("merge.") && self.key.matches('.').count() > 1;
        INHERITED.contains(&self.key.as_str()) || self.key.starts_with("filter.") || is_of_a_driver
    }

    fn as_text(&self) -> String {
        let quote =
            |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
        let (section, name) = self.key.rsplit_once('.').expect("a key has a section");
        let header = match section.split_once('.') {
            Some((section, subsection)) => format!("{section} {}", quote(subsection)),
            None => section.to_owned(),
        };
        format!("[{header}]\n\t{name} = {}\n", quote(&self.value))
    }

    /// Has a filter or a merge driver run in the sandbox. Git LFS is trusted, and has to reach the owner's store.
    fn confine(&mut self, prefix: &DriverPrefix) -> Result<()> {
        let placeholders = match self.key.rsplit('.').next() {
            _ if self.value.is_empty() || self.value.starts_with("git-lfs ") || self.value.starts_with("git lfs ") => {
                return Ok(());
            }
            Some("clean" | "smudge") => FILTER_PLACEHOLDERS,
            Some("driver") => MERGE_PLACEHOLDERS,
            Some("process") => "",
            _ => return Ok(()),
        };
        let words = prefix.words()?;
        if words.is_empty() {
            return Ok(());
        }
        // What git fills in is the agent's text, so it goes to the script as arguments.
        let mut script = self.value.clone();
        let mut arguments = String::new();
        for (index, letter) in placeholders.chars().enumerate() {
            let argument = format!("\"${}\"", index + 1);
            script = script.replace(&format!("'%{letter}'"), &argument).replace(&format!("%{letter}"), &argument);
            arguments += &format!(" %{letter}");
        }
        let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
        let mut launcher = shlex::try_join(words.iter().map(AsRef::as_ref))?;
        if !placeholders.is_empty() {
            launcher = launcher.replace('%', "%%");
        }
        self.value = format!("{launcher} /bin/sh -c {} sh{arguments}", shlex::try_quote(&script)?);
        Ok(())
    }
}

/// A repository whose objects are borrowed: the owner's, or a submodule's.
pub struct Source {
    pub directory: PathBuf,
    pub settings: Vec<Setting>,
}

/// For commands in a git directory, with no working tree.
pub fn git_in(directory: &Path) -> Git {
    // A submodule's directory names a working tree, which may be gone.
    Git::at(directory).with_env("GIT_DIR", directory).with_env("GIT_WORK_TREE", directory)
}

impl Source {
    pub async fn read(directory: &Path) -> Result<Self> {
        let listed = git_in(directory).run(&["config", "--list", "-z"]).await?;
        Ok(Self { directory: directory.to_owned(), settings: Setting::parse_all(&listed) })
    }

    /// The owner's global file of ignore patterns or of attributes.
    fn global_file(&self, key: &str, default: &str) -> PathBuf {
        let home = std::env::home_dir().unwrap_or_default();
        match Setting::find(&self.settings, key) {
            Some(path) => path.strip_prefix("~/").map_or_else(|| path.into(), |rest| home.join(rest)),
            None => std::env::var_os("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from).join(default),
        }
    }

    /// Makes `directory` anew, with HEAD detached at `head`. With `drivers`, it is for our own git.
    pub fn write_git_directory(
        &self,
        directory: &Path,
        head: &Commit,
        extra: Vec<Setting>,
        drivers: Option<&DriverPrefix>,
    ) -> Result<()> {
        files::make_empty_directory(directory)?;
        for folder in ["hooks", "info", "objects/info", "objects/pack", "refs/heads", "refs/tags"] {
            fs::create_dir_all(directory.join(folder))?;
        }
        fs::write(directory.join("HEAD"), format!("{head}\n"))?;
        let objects = self.directory.join("objects");
        fs::write(directory.join("objects/info/alternates"), [objects.as_os_str().as_encoded_bytes(), b"\n"].concat())?;
        for name in ["shallow", "info/exclude", "info/attributes"] {
            copy_if_present(&self.directory.join(name), &directory.join(name))?;
        }

        let mut settings = vec![Setting::new("core.bare", "false"), Setting::new("gc.auto", "0")];
        if head.as_str().len() > 40 {
            settings.push(Setting::new("core.repositoryformatversion", "1"));
            settings.push(Setting::new("extensions.objectformat", "sha256"));
        }
        for (key, name) in [("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")] {
            let copy = directory.join(format!("info/global-{name}"));
            copy_if_present(&self.global_file(key, &format!("git/{name}")), &copy)?;
            settings.push(Setting::new(key, copy.to_string_lossy()));
        }
        for mut setting in self.settings.iter().filter(|setting| setting.is_inherited()).cloned() {
            if let Some(prefix) = drivers {
                setting.confine(prefix)?;
            }
            settings.push(setting);
        }
        settings.extend(extra);
        Ok(fs::write(directory.join("config"), settings.iter().map(Setting::as_text).collect::<String>())?)
    }

    /// Where Git LFS keeps this repository's large files.
    pub fn lfs_storage(&self) -> PathBuf {
        self.directory.join(Setting::find(&self.settings, "lfs.storage").unwrap_or("lfs"))
    }
}

fn copy_if_present(from: &Path, to: &Path) -> std::io::Result<()> {
    match fs::read(from) {
        // Git also does without a file of the user's that it may not read.
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied) =>
        {
            Ok(())
        }
        bytes => fs::write(to, bytes?),
    }
}
