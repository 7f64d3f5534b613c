//! Finds which of the project's files `setup` reads.
//!
//! A `setup` such as `pip install .` or `npm run build` copies or compiles the project's code. A check that used its
//! result for another commit would test the wrong code. So those files are inputs of `setup`, as lockfiles are.
//!
//! The files' access times show which were read. On a disk that does not keep those, all files count as read.

use std::{
    collections::BTreeSet,
    fs::{self, File, FileTimes},
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use crewbus_exec::shell::all_commands;
use crewbus_protocol::{sha256, task::Commit};

use super::{Slot, checkout::ConfigEntry};
use crate::{check_scripts::CheckScripts, config::Config};

/// Each of these programs rebuilds by itself what has changed among the files with this extension.
const BUILD_TOOLS: [BuildTool; 4] = [
    BuildTool { program: "cargo", extension: ".rs" },
    BuildTool { program: "go", extension: ".go" },
    BuildTool { program: "mvn", extension: ".java" },
    BuildTool { program: "gradlew", extension: ".java" },
];
/// Git reads these for its own purposes, and so do tools that list a project's files.
const IGNORED_NAMES: [&str; 2] = [".gitignore", ".gitattributes"];

struct BuildTool {
    program: &'static str,
    extension: &'static str,
}

fn mark_unread(path: &Path) -> io::Result<()> {
    File::open(path)?.set_times(FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH))
}

/// A file that `setup` has replaced or removed counts as read.
fn was_read(path: &Path) -> bool {
    fs::symlink_metadata(path).and_then(|file| file.accessed()).ok() != Some(SystemTime::UNIX_EPOCH)
}

/// A file's folder and extension. A new file that has both in common with a source would have been read too.
fn kind_of(path: &str) -> PathBuf {
    Path::new(path).with_file_name("any").with_extension(Path::new(path).extension().unwrap_or_default())
}

impl Slot {
    /// Marks the tracked files as unread, and returns those whose reading matters.
    pub(super) async fn watch_sources(&self, config: &Config) -> Result<Vec<String>> {
        let Some(setup) = config.setup.as_ref().filter(|_| !config.lists_lockfiles()) else { return Ok(Vec::new()) };
        let lockfiles = BTreeSet::from_iter(self.git().list(&["ls-files"], &config.lockfile_pathspecs()).await?);
        let rebuilt_extensions = self.extensions_rebuilt_by_checks(setup, config).await?;

        let tree = &self.checkout.tree;
        let mut paths = self.git().list(&["ls-files"], &[]).await?;
        paths.retain(|path| {
            !lockfiles.contains(path)
                && !IGNORED_NAMES.iter().chain(&rebuilt_extensions).any(|ending| path.ends_with(ending))
                && fs::symlink_metadata(tree.join(path)).is_ok_and(|file| file.is_file())
        });
        if self.keeps_access_times()? {
            for path in &paths {
                mark_unread(&tree.join(path))?;
            }
            self.keep_git_from_reading_files()?;
        }
        Ok(paths)
    }

    /// A `setup` may build the project only to make the checks quicker, which then build it again themselves.
    async fn extensions_rebuilt_by_checks(&self, setup: &str, config: &Config) -> Result<Vec<&'static str>> {
        let setup_commands = all_commands(setup);
        let is_in_setup = |tool: &&BuildTool| setup_commands.iter().any(|words| words[0].ends_with(tool.program));
        let mut tools = Vec::from_iter(BUILD_TOOLS.iter().filter(is_in_setup));
        if !tools.is_empty() {
            let checks = Vec::from_iter(config.checks.values().map(|script| script.0.as_str()));
            let programs = CheckScripts::find(self.git(), &self.head()?, &checks).await?.programs;
            tools.retain(|tool| programs.contains(tool.program));
        }
        Ok(tools.iter().map(|tool| tool.extension).collect())
    }

    fn keeps_access_times(&self) -> io::Result<bool> {
        let mut probe = tempfile::NamedTempFile::new_in(&self.paths.root)?;
        probe.write_all(b"probe")?;
        mark_unread(probe.path())?;
        fs::read(probe.path())?;
        Ok(was_read(probe.path()))
    }

    /// Some builds ask git whether the working tree is clean. To answer, git reads each file whose change time has
    /// moved, as it has by [`mark_unread`], or that is as new as the index.
    fn keep_git_from_reading_files(&self) -> io::Result<()> {
        let git_dir = self.checkout.tree.join(".git");
        let setting = ConfigEntry::new("core.trustctime", "false").to_file_text();
        File::options().append(true).open(git_dir.join("config"))?.write_all(setting.as_bytes())?;
        File::open(git_dir.join("index"))?.set_modified(SystemTime::now() + Duration::from_secs(2))
    }

    /// Those of the files from [`Self::watch_sources`] that have been read since.
    pub(super) fn sources_read(&self, watched: Vec<String>) -> BTreeSet<String> {
        watched.into_iter().filter(|path| was_read(&self.checkout.tree.join(path))).collect()
    }

    /// A hash of the sources' content in a commit, and of the names of the files like them.
    pub(super) async fn sources_digest(&self, sources: &BTreeSet<String>, commit: &Commit) -> Result<String> {
        if sources.is_empty() {
            return Ok(String::new());
        }
        let kinds: BTreeSet<_> = sources.iter().map(|path| kind_of(path)).collect();
        let mut relevant = String::new();
        for entry in self.git().list(&["ls-tree", "-r", commit.as_str()], &[]).await? {
            let path = entry.split_once('\t').map_or("", |(_, path)| path);
            if sources.contains(path) {
                relevant += &entry;
            } else if kinds.contains(&kind_of(path)) {
                relevant += path;
            }
        }
        Ok(sha256(relevant))
    }
}
