//! The git directory that a command gets, and how its commits are read back without trusting it.
//!
//! Its refs, index and objects are copied into a new directory that has our settings and no hooks. Git runs only there.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::{self, File},
    io::{Read, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_exec::files;
use crewbus_protocol::task::Commit;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use walkdir::WalkDir;

use super::{
    AttemptId, Slot,
    checkout::{Checkout, copy_index, ignore_pattern},
    git_directory::{Setting, Source, git_in},
};
use crate::{
    git::{Git, parse_commit},
    project::SlotMarker,
    refs::{self, ATTEMPTS, LEFTOVERS, attempt_branch},
};

/// The folder of a slot in which the copies are made.
pub const COPY: &str = "copies";
/// All that is data, and nothing that is a setting or a program.
const COPIED: [&str; 7] = ["HEAD", "MERGE_HEAD", "index", "packed-refs", "refs", "logs/refs/stash", "objects"];
/// During a rebase, one of these names the commit that HEAD was at before it.
const REBASE_ORIGINS: [&str; 2] = ["rebase-merge/orig-head", "rebase-apply/orig-head"];
const REF_FORMAT: &str = "--format=%(objectname) %(refname)";
/// In our git directory: the refs that the command was given.
const GIVEN_REFS: &str = "given-refs";

impl Slot {
    pub(super) async fn write_agent_git_directory(&self) -> Result<()> {
        let state = self.state();
        let directory = self.top.write_agent_git_directory(self.submodule_settings(Path::new(""))).await?;

        let leftovers = state.attempt.as_ref().map(|attempt| format!("{LEFTOVERS}/{}", refs::leaf(&attempt.task)));
        let mut list = vec!["for-each-ref", REF_FORMAT, "refs/heads", "refs/tags", "refs/remotes"];
        list.extend(leftovers.as_deref());
        let listed = self.project.git.run(&list).await?;
        let other_attempts = format!(" {ATTEMPTS}/");
        let given: String =
            listed.lines().filter(|line| !line.contains(&other_attempts)).flat_map(|line| [line, "\n"]).collect();
        fs::write(directory.join("packed-refs"), &given)?;
        fs::write(self.top.private.join(GIVEN_REFS), &given)?;
        if let Some(AttemptId { task, fence }) = &state.attempt {
            let branch = attempt_branch(task, *fence);
            fs::write(files::make_room_under(&directory, Path::new(&branch))?, format!("{}\n", self.top.head()?))?;
            fs::write(directory.join("HEAD"), format!("ref: {branch}\n"))?;
        }

        let mut excluded = File::options().append(true).create(true).open(directory.join("info/exclude"))?;
        for path in self.not_for_commits() {
            write!(excluded, "\n{}\n", ignore_pattern(&path))?;
        }
        let marker = SlotMarker { repository: self.project.repository().await?, base: self.project.base_name()? };
        Ok(fs::write(directory.join(SlotMarker::FILE), serde_json::to_vec(&marker)?)?)
    }
}

impl Checkout {
    /// Gives the tree a `.git` that is in the state of our own.
    pub async fn write_agent_git_directory(&self, settings: Vec<Setting>) -> Result<PathBuf> {
        let directory = self.tree.join(".git");
        Source::read(&self.source).await?.write_git_directory(&directory, &self.head()?, settings, None)?;
        copy_index(&self.private, &directory)?;
        if let Some(commit) = self.merge_head() {
            fs::write(directory.join("MERGE_HEAD"), format!("{commit}\n"))?;
            fs::write(directory.join("MERGE_MSG"), "Merge the base branch\n")?;
        }
        Ok(directory)
    }
}

/// A safe copy of what a command has left in its git directory.
pub struct AgentRepository<'a> {
    checkout: &'a Checkout,
    copy: TempDir,
    git: Git,
}

impl<'a> AgentRepository<'a> {
    /// `None` if the command has removed it. The command may still be running.
    pub async fn copy(checkout: &'a Checkout, slot: &Path) -> Result<Option<Self>> {
        let original = checkout.tree.join(".git");
        if !files::is_directory_under(&checkout.tree, Path::new(".git")) || !original.join("HEAD").exists() {
            return Ok(None);
        }
        fs::create_dir_all(slot.join(COPY))?;
        let copy = tempfile::tempdir_in(slot.join(COPY))?;
        let source = Source { directory: checkout.source.clone(), settings: Vec::new() };
        source.write_git_directory(copy.path(), &checkout.head()?, Vec::new(), None)?;
        let is_copied = |path: &Path| {
            COPIED.iter().chain(&REBASE_ORIGINS).any(|name| path.starts_with(name) || Path::new(name).starts_with(path))
                && !path.starts_with("objects/info")
        };
        let relative = |path: &Path| path.strip_prefix(&original).expect("it was found there").to_owned();
        let entries = WalkDir::new(&original).follow_root_links(false).into_iter();
        for entry in entries.filter_entry(|entry| is_copied(&relative(entry.path()))).flatten() {
            if entry.file_type().is_file() {
                let target = files::make_room_under(copy.path(), &relative(entry.path()))?;
                // A hard link costs nothing, and is not made through a symbolic one. The file may just have gone.
                if fs::hard_link(entry.path(), &target).is_ok() && !fs::symlink_metadata(&target)?.is_file() {
                    fs::remove_file(target)?;
                }
            }
        }
        let git = git_in(copy.path()).with_env("GIT_CONFIG_GLOBAL", "/dev/null").with_env("GIT_CONFIG_NOSYSTEM", "1");
        Ok(Some(Self { checkout, copy, git: git.interruptible() }))
    }

    pub async fn commit(&self, revision: &str) -> Result<Option<Commit>> {
        self.git.commit(revision).await
    }

    pub async fn merge_head(&self) -> Result<Option<Commit>> {
        if self.copy.path().join("MERGE_HEAD").exists() { self.commit("MERGE_HEAD").await } else { Ok(None) }
    }

    /// Where HEAD was before a rebase that is not finished.
    pub async fn rebase_origin(&self) -> Result<Option<Commit>> {
        let named = REBASE_ORIGINS.iter().find_map(|name| fs::read_to_string(self.copy.path().join(name)).ok());
        match named {
            Some(revision) => self.commit(revision.trim()).await,
            None => Ok(None),
        }
    }

    /// The files that a sparse checkout of its own has taken out of the tree.
    pub async fn skipped_files(&self) -> Result<BTreeSet<PathBuf>> {
        if !self.checkout.tree.join(".git/info/sparse-checkout").exists() {
            return Ok(BTreeSet::new());
        }
        let entries = self.git.list_paths(&["ls-files", "-t", "-z"]).await?;
        let skipped = entries.iter().filter_map(|entry| entry.as_os_str().as_bytes().strip_prefix(b"S "));
        Ok(skipped.map(|name| OsStr::from_bytes(name).into()).collect())
    }

    /// The worktrees that it has added inside the tree, from the top of that.
    pub fn worktrees(&self) -> Vec<PathBuf> {
        let tree = &self.checkout.tree;
        let records = Path::new(".git/worktrees");
        if !files::is_directory_under(tree, records) {
            return Vec::new();
        }
        let mut worktrees = Vec::new();
        for entry in WalkDir::new(tree.join(records)).min_depth(2).max_depth(2).into_iter().flatten() {
            if entry.file_name() == "gitdir"
                && entry.file_type().is_file()
                && let Ok(link) = fs::read_to_string(entry.path())
                && let Ok(link) = entry.path().with_file_name("").join(link.trim_end()).canonicalize()
                && let Some(folder) = link.strip_prefix(tree).ok().and_then(Path::parent)
                && folder.file_name().is_some()
            {
                worktrees.push(folder.to_owned());
            }
        }
        worktrees
    }

    /// The tips of the branches that it made or moved, and its stashes.
    pub async fn own_tips(&self) -> Result<BTreeSet<Commit>> {
        let given = fs::read_to_string(self.checkout.private.join(GIVEN_REFS)).unwrap_or_default();
        let given: BTreeSet<_> = given.lines().collect();
        let listed = self.git.run(&["for-each-ref", REF_FORMAT, "refs/heads", "refs/stash"]).await?;
        let own = listed.lines().filter(|line| !given.contains(line)).filter_map(|line| line.split(' ').next());
        let mut tips = own.map(parse_commit).collect::<Result<BTreeSet<_>>>()?;
        if listed.ends_with(" refs/stash") {
            let stashes = self.git.run(&["rev-list", "--walk-reflogs", "refs/stash"]).await?;
            tips.extend(stashes.lines().flat_map(parse_commit));
        }
        Ok(tips)
    }

    /// The files that it has added to its index since `head`. Some may be ignored ones, which it added by force.
    pub async fn added_files(&self, head: &Commit) -> Result<Vec<PathBuf>> {
        let stamp = |directory: &Path| directory.join("index").metadata().and_then(|index| index.modified()).ok();
        if stamp(self.copy.path()) == stamp(&self.checkout.private) {
            return Ok(Vec::new());
        }
        let args = ["diff-index", "--cached", "--name-only", "--no-renames", "--diff-filter=A", "-z", head.as_str()];
        self.git.list_paths(&args).await
    }

    /// Stores these commits, and all that they need, in the repository that lends the objects.
    pub async fn import(&self, commits: &BTreeSet<Commit>) -> Result<()> {
        let given = self.checkout.head()?;
        if commits.iter().all(|commit| *commit == given) {
            return Ok(());
        }
        let wanted: String =
            commits.iter().map(|commit| format!("{commit}\n")).chain([format!("^{given}\n")]).collect();
        let name =
            self.git.run_with_input(&["pack-objects", "--revs", "--local", "-q", "new"], wanted.as_bytes()).await?;
        let pack = self.copy.path().join(format!("new-{}.pack", String::from_utf8_lossy(&name).trim()));
        // This works out each object's name from its content, and checks that nothing it refers to is missing.
        self.checkout.git.run_on_file(&["unpack-objects", "--strict", "-q"], &pack).await?;
        for commit in commits {
            self.checkout.git.run(&["cat-file", "-e", commit.as_str()]).await?;
        }
        self.import_large_files().await
    }

    /// A commit has only pointers to the files that Git LFS keeps. Each is stored under the hash that it really has.
    async fn import_large_files(&self) -> Result<()> {
        let own = Path::new(".git/lfs/objects");
        if !files::is_directory_under(&self.checkout.tree, own) {
            return Ok(());
        }
        let store = Source::read(&self.checkout.source).await?.lfs_storage().join("objects");
        let place = |hash: &str| store.join(&hash[..2]).join(&hash[2..4]).join(hash);
        for entry in WalkDir::new(self.checkout.tree.join(own)).into_iter().flatten() {
            let claimed = entry.file_name().to_string_lossy();
            let is_a_hash = claimed.len() == 64 && claimed.bytes().all(|byte| byte.is_ascii_hexdigit());
            if entry.file_type().is_file() && is_a_hash && !place(&claimed).exists() {
                fs::create_dir_all(&store)?;
                let mut copy = tempfile::NamedTempFile::new_in(&store)?;
                if copy_and_hash(File::open(entry.path())?, copy.as_file_mut())? == claimed {
                    fs::create_dir_all(place(&claimed).parent().expect("it is in the store"))?;
                    copy.persist(place(&claimed))?;
                }
            }
        }
        Ok(())
    }
}

fn copy_and_hash(mut from: File, to: &mut File) -> std::io::Result<String> {
    let mut hash = Sha256::new();
    let mut buffer = vec![0; 1 << 16];
    loop {
        let count = from.read(&mut buffer)?;
        if count == 0 {
            return Ok(hex::encode(hash.finalize()));
        }
        hash.update(&buffer[..count]);
        to.write_all(&buffer[..count])?;
    }
}
