//! Keeps a worktree's dependencies from task to task, and knows when `setup` must run again.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use crewbus_protocol::sha256;
use serde::{Deserialize, Serialize};

use super::{Project, config::Config, git::Git, settings::Pattern, worktree::Worktree};
use crate::home::write_private;

const COPIED_FILES: usize = 10_000;
/// Each of these becomes an argument of git's. With more ignored entries than this, all ignored files are kept.
const LISTED: usize = 1_000;

/// What a setup that succeeded was given, and what it left.
#[derive(Default, Serialize, Deserialize)]
struct Stamp {
    inputs: Inputs,
    /// A directory stands for all that is in it.
    ignored: Vec<String>,
    /// Files that git does not ignore. They are setup's, and are not committed, for as long as nobody changes them.
    loose: BTreeMap<String, Option<SystemTime>>,
}

/// Digests of all that a setup's result depends on.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    lockfiles: String,
    others: String,
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::symlink_metadata(path).and_then(|file| file.modified()).ok()
}

/// An ignore pattern for this one path.
fn exactly(path: &str) -> String {
    let escaped = path.chars().flat_map(|c| "\\*?[ ".contains(c).then_some('\\').into_iter().chain([c]));
    format!("--exclude=/{}", escaped.collect::<String>())
}

impl Project {
    /// The ignored files of the user's tree that `copy` names.
    pub fn to_copy(&self, config: &Config) -> Result<Vec<String>> {
        if config.copy.is_empty() {
            return Ok(Vec::new());
        }
        let pathspecs: Vec<_> = config.copy.iter().map(Pattern::pathspec).collect();
        let files =
            Git::at(self.own_tree()).list(&["ls-files", "--others", "--ignored", "--exclude-standard"], &pathspecs)?;
        ensure!(
            files.len() <= COPIED_FILES,
            "`copy` names over {COPIED_FILES} files; let `setup` install dependencies"
        );
        Ok(files.into_iter().filter(|path| self.own_tree().join(path).is_file()).collect())
    }
}

impl Worktree {
    fn stamp_file(&self) -> PathBuf {
        self.git.directory.with_added_extension("setup")
    }

    fn stamp(&self) -> Option<Stamp> {
        serde_json::from_slice(&fs::read(self.stamp_file()).ok()?).ok()
    }

    pub fn forget_setup(&self) {
        _ = fs::remove_file(self.stamp_file());
    }

    /// The files that git does not ignore, and that are still as setup made them.
    pub fn left_by_setup(&self) -> Vec<String> {
        let loose = self.stamp().unwrap_or_default().loose.into_iter();
        loose.filter(|(path, then)| modified(&self.git.directory.join(path)) == *then).map(|(path, _)| path).collect()
    }

    pub(super) fn clean(&self, keep_ignored: bool) -> Result<()> {
        let Stamp { ignored, loose, .. } = self.stamp().unwrap_or_default();
        let (flags, ignored) =
            if keep_ignored || ignored.len() > LISTED { ("-ffdq", &[][..]) } else { ("-ffdxq", &ignored[..]) };
        let kept = ignored.iter().chain(loose.keys()).map(|path| exactly(path));
        self.git.run(&Vec::from_iter(["clean", flags].map(str::to_owned).into_iter().chain(kept))).map(drop)
    }

    fn lockfiles(&self, config: &Config) -> Result<String> {
        let pathspecs = config.lockfiles();
        if config.setup.is_none() || pathspecs.is_empty() {
            return Ok(String::new());
        }
        Ok(sha256(self.git.list(&["ls-files", "--stage"], &pathspecs)?.join("\0")))
    }

    /// `None` if the worktree is ready. Otherwise it has the user's files, and waits for `setup` and [`Self::set_up`].
    pub fn begin_setup(&self, project: &Project, config: &Config, copies: &[String]) -> Result<Option<Inputs>> {
        if config.setup.is_none() && copies.is_empty() {
            return Ok(None);
        }
        let (here, theirs) = (&self.git.directory, project.own_tree());
        let versions: Vec<_> = copies.iter().map(|path| (path, modified(&theirs.join(path)))).collect();
        let others = sha256(serde_json::to_vec(&(&config.setup, self.slot, versions))?);
        let inputs = Inputs { lockfiles: self.lockfiles(config)?, others };
        let is_whole = |stamp: &Stamp| {
            stamp.ignored.iter().all(|path| modified(&here.join(path)).is_some())
                && stamp.loose.iter().all(|(path, then)| modified(&here.join(path)) == *then)
        };
        if self.stamp().is_some_and(|stamp| stamp.inputs == inputs && is_whole(&stamp)) {
            return Ok(None);
        }
        self.forget_setup();
        self.clean(true)?;
        for path in copies {
            let to = here.join(path);
            // It may be a link, which a copy would write through.
            _ = fs::remove_file(&to);
            fs::create_dir_all(to.parent().expect("a file is in a directory"))
                .and_then(|()| fs::copy(theirs.join(path), &to))
                .with_context(|| format!("cannot copy {path} into the worktree"))?;
        }
        Ok(Some(inputs))
    }

    /// Notes that setup has succeeded, or says what is wrong with its result.
    pub fn set_up(&self, inputs: Inputs) -> Result<Result<(), String>> {
        // What it did to tracked files, such as a lockfile, is no task's work.
        self.git.output(&["checkout", "--quiet", "--force", "--", "."])?;
        let others =
            |flags: &[&str]| self.git.list(&[&["ls-files", "--others", "--exclude-standard"], flags].concat(), &[]);
        let (ignored, loose) = (others(&["--ignored", "--directory"])?, others(&[])?);
        if loose.len() > LISTED {
            let (count, first) = (loose.len(), &loose[0]);
            return Ok(Err(format!(
                "left {count} files that git does not ignore, such as {first}; add them to .gitignore"
            )));
        }
        let loose = loose.into_iter().map(|path| (path.clone(), modified(&self.git.directory.join(path)))).collect();
        write_private(&self.stamp_file(), &serde_json::to_string(&Stamp { inputs, ignored, loose })?).map(Ok)
    }

    /// An attempt that changed a lockfile may have changed what is installed, and may never be merged.
    pub fn doubt_setup(&self, config: &Config) {
        if self.stamp().is_some_and(|stamp| !self.lockfiles(config).is_ok_and(|now| now == stamp.inputs.lockfiles)) {
            self.forget_setup();
        }
    }
}
