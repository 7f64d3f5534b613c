//! Stages the files that an agent has changed, whether it has committed them or not.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_exec::files;

use super::{TaskRules, commits::AgentGitState};
use crate::{
    config_values::PathPattern,
    git::{join_nul_terminated, split_nul_terminated},
    screening::{SizedFile, find_excess},
    slot::{Slot, checkout::Changes},
};

/// The folder of a slot that keeps the files which were too many or too large, until that happens again.
const OVERSIZED_FOLDER: &str = "oversized";
/// Naming a folder that git ignores does not make these a part of the work.
const CACHE_FOLDERS: [&str; 2] = ["__pycache__", "node_modules"];

pub struct StagedFiles {
    /// The folders that were repositories of their own.
    pub nested_repositories: Vec<PathBuf>,
    /// Describes the new files that were too many or too large to stage.
    pub excess: Option<String>,
}

impl Slot {
    /// Stages every change except what `setup` made.
    pub(super) async fn stage_changes(
        &self,
        git_state: &AgentGitState,
        rules: Option<&TaskRules<'_>>,
    ) -> Result<StagedFiles> {
        let never_committed = self.never_committed_paths_in(Path::new(""));
        let changes = self.flatten_nested_repositories(&never_committed).await?;

        let mut new_files = BTreeSet::from_iter(changes.untracked);
        if let Some(rules) = rules {
            new_files.extend(self.named_ignored_files(rules.named_files).await?);
        }
        // What `setup` made shows up here if the agent has changed what git ignores.
        new_files.retain(|path| !self.is_as_setup_made_it(path));
        new_files.extend(git_state.added_files.iter().filter(|path| !self.has_folder(path)).cloned());
        let unchanged_setup_files = self.unchanged_setup_files();
        let copies = self.setup_record().copies;
        new_files.retain(|path| {
            !unchanged_setup_files.contains(path)
                && !copies.contains(path)
                && !path.ancestors().any(|ancestor| never_committed.contains(ancestor))
        });

        let excess = match rules {
            Some(rules) => self.set_excess_aside(&mut new_files, &changes.tracked, rules).await?,
            None => None,
        };
        let mut paths: Vec<_> = changes.tracked.into_iter().chain(new_files).collect();
        paths.retain(|path| !self.is_hidden_by_sparse_checkout(path, git_state));
        self.stage_even_if_unreadable(paths).await?;
        Ok(StagedFiles { nested_repositories: changes.nested_repositories, excess })
    }

    /// The new files that the task names although git ignores them.
    ///
    /// A folder or a glob counts only if git ignores the folder itself. So `src/**` does not bring in `src/a.o`.
    async fn named_ignored_files(&self, named_files: &[PathPattern]) -> Result<Vec<PathBuf>> {
        let exists = |named: &&PathPattern| {
            !named.fixed_part().is_empty() && self.checkout.tree.join(named.fixed_part()).exists()
        };
        let existing: Vec<&PathPattern> = named_files.iter().filter(exists).collect();
        if existing.is_empty() {
            return Ok(Vec::new());
        }
        // This lists a folder, and not what is in it, if git ignores it whole.
        let list_ignored = [
            "--no-optional-locks",
            "status",
            "--porcelain",
            "--no-renames",
            "--ignored=matching",
            "--untracked-files=all",
            "--ignore-submodules=all",
        ];
        let ignored = self.git().list(&list_ignored, &[]).await?;
        let ignored: Vec<&Path> = ignored.iter().filter_map(|entry| entry.strip_prefix("!! ")).map(Path::new).collect();
        let is_ignored =
            |named: &&PathPattern| ignored.iter().any(|path| Path::new(named.fixed_part()).starts_with(path));

        let mut files = Vec::new();
        for named in existing.into_iter().filter(is_ignored) {
            let pathspec = format!(":(literal){}", named.fixed_part());
            let is_cache = |path: &Path| {
                let below_named = path.strip_prefix(named.fixed_part()).unwrap_or(path);
                below_named.iter().any(|part| CACHE_FOLDERS.iter().any(|cache| part == *cache))
            };
            let found = self.git().list_paths(&["ls-files", "--others", "-z", "--", &pathspec]).await?;
            files.extend(found.into_iter().filter(|path| named.matches(&path.to_string_lossy()) && !is_cache(path)));
        }
        Ok(files)
    }

    /// Moves the new files that break the limits out of the working tree, so that they never reach the user's
    /// repository. Returns the description of the problem.
    async fn set_excess_aside(
        &self,
        new_files: &mut BTreeSet<PathBuf>,
        tracked_changes: &BTreeSet<PathBuf>,
        rules: &TaskRules<'_>,
    ) -> Result<Option<String>> {
        let tree = &self.checkout.tree;
        let deleted_count =
            tracked_changes.iter().filter(|path| fs::symlink_metadata(tree.join(path)).is_err()).count();
        let mut sized = Vec::new();
        for path in new_files.iter().filter(|path| !rules.limits.allows(&path.to_string_lossy())) {
            // A file that may only have been moved is weighed once it is staged, when that is known.
            let bytes = if deleted_count >= new_files.len() {
                0
            } else {
                fs::symlink_metadata(tree.join(path)).map_or(0, |file| file.len())
            };
            sized.push(SizedFile { path: path.to_string_lossy().into_owned(), bytes, is_new: true });
        }
        if find_excess(&sized, deleted_count, rules.limits).is_none() {
            return Ok(None);
        }

        let in_lfs = self.stored_in_lfs(&Vec::from_iter(new_files.iter().cloned())).await?;
        for file in sized.iter_mut().filter(|file| in_lfs.contains(Path::new(&file.path))) {
            file.bytes = 0;
        }
        let Some(excess) = find_excess(&sized, deleted_count, rules.limits) else { return Ok(None) };

        let folder = self.paths.root.join(OVERSIZED_FOLDER);
        files::make_accessible(tree)?;
        files::make_empty_directory(&folder)?;
        let excess_paths = BTreeSet::from_iter(excess.paths);
        for path in new_files.extract_if(.., |path| excess_paths.contains(&*path.to_string_lossy())) {
            if files::is_directory_under(tree, path.parent().unwrap_or(&path))
                && fs::symlink_metadata(tree.join(&path)).is_ok()
            {
                fs::rename(tree.join(&path), files::clear_path_under(&folder, &path)?)?;
            }
        }
        Ok(Some(format!("{}. Those files are not committed, and are in {} for now", excess.problem, folder.display())))
    }

    /// Those of `paths` of which git stores only a pointer.
    async fn stored_in_lfs(&self, paths: &[PathBuf]) -> Result<BTreeSet<PathBuf>> {
        let args = ["check-attr", "-z", "--stdin", "filter"];
        let listing = self.git().run_with_input(&args, &join_nul_terminated(paths)).await?.stdout;
        // Each answer is a path, the attribute's name and its value.
        let fields = split_nul_terminated(&listing);
        Ok(fields
            .chunks_exact(3)
            .filter(|answer| answer[2] == Path::new("lfs"))
            .map(|answer| answer[0].clone())
            .collect())
    }

    /// Removes the `.git` of each nested repository, so that git sees plain files there, and then lists the changes.
    ///
    /// The result has all the folders that were nested repositories.
    async fn flatten_nested_repositories(&self, excluded: &BTreeSet<PathBuf>) -> Result<Changes> {
        let mut flattened = Vec::new();
        // One nested repository can hide another, so this repeats until it finds no new one.
        loop {
            let mut changes = self.checkout.final_changes(excluded).await?;
            if changes.nested_repositories.iter().all(|folder| flattened.contains(folder)) {
                changes.nested_repositories = flattened;
                return Ok(changes);
            }
            for folder in changes.nested_repositories {
                self.checkout.remove_git_directory(&folder)?;
                flattened.push(folder);
            }
        }
    }

    fn is_hidden_by_sparse_checkout(&self, path: &Path, git_state: &AgentGitState) -> bool {
        git_state.sparse_excluded_files.contains(path) && fs::symlink_metadata(self.checkout.tree.join(path)).is_err()
    }

    /// Stages the paths. If that fails, it restores the permissions in the working tree and tries once more.
    async fn stage_even_if_unreadable(&self, paths: Vec<PathBuf>) -> Result<()> {
        if self.checkout.stage(paths.clone()).await.is_ok() {
            return Ok(());
        }
        files::make_accessible(&self.checkout.tree)?;
        self.checkout.stage(paths).await
    }

    /// Describes each of the agent's nested worktrees that has staged files. One in an ignored folder does no harm.
    pub(super) async fn nested_worktree_problems(&self, worktrees: &[PathBuf]) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        for worktree in worktrees {
            let path = worktree.display().to_string();
            let staged = self.git().list(&["--literal-pathspecs", "ls-files"], std::slice::from_ref(&path)).await?;
            if !staged.is_empty() {
                problems.push(format!(
                    "it has left the git worktree {path}, which would be submitted as a copy of the project; merge its \
                     work and remove it"
                ));
            }
        }
        Ok(problems)
    }
}
