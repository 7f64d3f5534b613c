//! Reads an agent's commits back from its git directory, without trusting that directory.
//!
//! Its refs, index and objects are copied into a new git directory that has our settings and no hooks. Git runs only
//! in the copy.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::Result;
use crewbus_exec::files;
use crewbus_protocol::task::Commit;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::{
    checkout::{Checkout, SourceRepository},
    lfs,
};
use crate::git::{Git, parse_commit};

/// The folder of a slot in which the copies are made.
pub const COPIES_FOLDER: &str = "copies";
/// A file in the private git directory that lists the refs which the agent started with, in [`REF_FORMAT`].
pub const INITIAL_REFS_FILE: &str = "given-refs";
/// Makes `git for-each-ref` print the lines of a `packed-refs` file.
pub const REF_FORMAT: &str = "--format=%(objectname) %(refname)";

/// The parts of a git directory that are copied. All are data, and none is a setting or a program.
const DATA_PATHS: [&str; 7] = ["HEAD", "MERGE_HEAD", "index", "packed-refs", "refs", "logs/refs/stash", "objects"];
/// During a rebase, one of these files names the commit that HEAD was at before it. They are copied too.
const REBASE_ORIGIN_FILES: [&str; 2] = ["rebase-merge/orig-head", "rebase-apply/orig-head"];

/// A safe copy of an agent's git directory. The copy is deleted when this is dropped.
pub struct AgentRepository<'a> {
    checkout: &'a Checkout,
    copy: TempDir,
    git: Git,
}

impl<'a> AgentRepository<'a> {
    /// Copies the `.git` in the checkout's working tree. Returns `None` if the agent has removed it.
    ///
    /// The agent may still be running.
    pub async fn copy(checkout: &'a Checkout, slot_root: &Path) -> Result<Option<Self>> {
        let original = checkout.tree.join(".git");
        if !files::is_directory_under(&checkout.tree, Path::new(".git")) || !original.join("HEAD").exists() {
            return Ok(None);
        }

        let copies = slot_root.join(COPIES_FOLDER);
        fs::create_dir_all(&copies)?;
        let copy = tempfile::tempdir_in(copies)?;
        let source = SourceRepository::without_config(&checkout.source_dir);
        source.write_git_directory(copy.path(), &checkout.head()?, Vec::new(), None)?;
        link_data_files(&original, copy.path())?;

        let git = Git::in_git_dir(copy.path()).without_global_config().kill_on_drop();
        Ok(Some(Self { checkout, copy, git }))
    }

    pub async fn resolve_commit(&self, revision: &str) -> Result<Option<Commit>> {
        self.git.resolve_commit(revision).await
    }

    /// The other side of an unfinished merge.
    pub async fn merge_head(&self) -> Result<Option<Commit>> {
        if !self.copy.path().join("MERGE_HEAD").exists() {
            return Ok(None);
        }
        self.resolve_commit("MERGE_HEAD").await
    }

    /// Where HEAD was before an unfinished rebase.
    pub async fn rebase_origin(&self) -> Result<Option<Commit>> {
        for name in REBASE_ORIGIN_FILES {
            if let Ok(revision) = fs::read_to_string(self.copy.path().join(name)) {
                return self.resolve_commit(revision.trim()).await;
            }
        }
        Ok(None)
    }

    /// The files that the agent's own sparse checkout has taken out of the working tree.
    pub async fn sparse_excluded_files(&self) -> Result<BTreeSet<PathBuf>> {
        if !self.checkout.tree.join(".git/info/sparse-checkout").exists() {
            return Ok(BTreeSet::new());
        }
        let entries = self.git.list_paths(&["ls-files", "-t", "-z"]).await?;
        // The tag `S` marks a file that git skips in the working tree.
        let names = entries.iter().filter_map(|entry| entry.as_os_str().as_bytes().strip_prefix(b"S "));
        Ok(names.map(|name| OsStr::from_bytes(name).into()).collect())
    }

    /// The git worktrees that the agent has added inside the working tree, as paths from its top.
    pub fn nested_worktrees(&self) -> Vec<PathBuf> {
        let tree = &self.checkout.tree;
        let records = Path::new(".git/worktrees");
        if !files::is_directory_under(tree, records) {
            return Vec::new();
        }

        // Each worktree has a file `worktrees/NAME/gitdir`, which holds the path of its `.git`.
        let mut worktrees = Vec::new();
        for entry in WalkDir::new(tree.join(records)).min_depth(2).max_depth(2).into_iter().flatten() {
            if entry.file_name() == "gitdir"
                && entry.file_type().is_file()
                && let Some(worktree) = worktree_named_by(entry.path(), tree)
            {
                worktrees.push(worktree);
            }
        }
        worktrees
    }

    /// The agent's stashes, and the tips of the branches that it has made or moved.
    pub async fn new_tips(&self) -> Result<BTreeSet<Commit>> {
        // A submodule starts with no refs, and has no such file.
        let initial_refs = fs::read_to_string(self.checkout.private_dir.join(INITIAL_REFS_FILE)).unwrap_or_default();
        let initial_refs: BTreeSet<_> = initial_refs.lines().collect();
        let listing = self.git.run(&["for-each-ref", REF_FORMAT, "refs/heads", "refs/stash"]).await?;

        let mut tips = BTreeSet::new();
        for line in listing.lines() {
            if !initial_refs.contains(line) {
                let commit = line.split_once(' ').map_or(line, |(commit, _)| commit);
                tips.insert(parse_commit(commit)?);
            }
        }
        // The ref names only the newest stash. The others are in its reflog.
        if listing.ends_with(" refs/stash") {
            let stashes = self.git.run(&["rev-list", "--walk-reflogs", "refs/stash"]).await?;
            tips.extend(stashes.lines().filter_map(|line| parse_commit(line).ok()));
        }
        Ok(tips)
    }

    /// The files in the agent's index that `head` lacks. Some may be ignored files, which it has added by force.
    pub async fn added_files(&self, head: &Commit) -> Result<Vec<PathBuf>> {
        let is_index_untouched = index_modified_at(self.copy.path()) == index_modified_at(&self.checkout.private_dir);
        if is_index_untouched {
            return Ok(Vec::new());
        }
        let args = ["diff-index", "--cached", "--name-only", "--no-renames", "--diff-filter=A", "-z", head.as_str()];
        self.git.list_paths(&args).await
    }

    /// Stores these commits, and all the objects that they need, in the checkout's source repository.
    pub async fn import(&self, commits: &BTreeSet<Commit>) -> Result<()> {
        let start = self.checkout.head()?;
        if commits.iter().all(|commit| *commit == start) {
            return Ok(());
        }

        let mut revisions: String = commits.iter().map(|commit| format!("{commit}\n")).collect();
        revisions.push_str(&format!("^{start}\n"));
        let args = ["pack-objects", "--revs", "--local", "-q", "new"];
        let pack_hash = self.git.run_with_input(&args, revisions.as_bytes()).await?.stdout;
        let pack = self.copy.path().join(format!("new-{}.pack", String::from_utf8_lossy(&pack_hash).trim()));

        // This works out each object's id from its content, and checks that nothing which it refers to is missing.
        self.checkout.git.run_with_input_file(&["unpack-objects", "--strict", "-q"], &pack).await?;
        for commit in commits {
            self.checkout.git.run(&["cat-file", "-e", commit.as_str()]).await?;
        }
        lfs::import_objects(self.checkout).await
    }
}

/// Hard-links the data files of the git directory `original` into `copy`. That costs nothing, and follows no symlink.
fn link_data_files(original: &Path, copy: &Path) -> Result<()> {
    let relative_path = |path: &Path| path.strip_prefix(original).expect("it was found there").to_owned();
    let entries = WalkDir::new(original).follow_root_links(false).into_iter();

    for entry in entries.filter_entry(|entry| should_copy(&relative_path(entry.path()))).flatten() {
        if !entry.file_type().is_file() {
            continue;
        }
        let link = files::clear_path_under(copy, &relative_path(entry.path()))?;
        // A running agent may have removed the file since it was listed, or replaced it with a symbolic link.
        let is_linked = fs::hard_link(entry.path(), &link).is_ok();
        if is_linked && !fs::symlink_metadata(&link)?.is_file() {
            fs::remove_file(link)?;
        }
    }
    Ok(())
}

/// Whether a path in a git directory is one that we copy, is inside one, or is a folder on the way to one.
fn should_copy(path: &Path) -> bool {
    // This has the list of alternates, with which the agent could make git read any other repository.
    if path.starts_with("objects/info") {
        return false;
    }
    let mut wanted_paths = DATA_PATHS.iter().chain(&REBASE_ORIGIN_FILES).map(Path::new);
    wanted_paths.any(|wanted| path.starts_with(wanted) || wanted.starts_with(path))
}

/// The worktree that a `gitdir` file names, as a path from the top of `tree`. Returns `None` unless it is inside that.
fn worktree_named_by(gitdir_file: &Path, tree: &Path) -> Option<PathBuf> {
    let text = fs::read_to_string(gitdir_file).ok()?;
    let dot_git = gitdir_file.with_file_name("").join(text.trim_end()).canonicalize().ok()?;
    let worktree = dot_git.strip_prefix(tree).ok()?.parent()?;
    let is_tree_itself = worktree.file_name().is_none();
    if is_tree_itself { None } else { Some(worktree.to_owned()) }
}

fn index_modified_at(git_dir: &Path) -> Option<SystemTime> {
    git_dir.join("index").metadata().and_then(|index| index.modified()).ok()
}
