//! Writes and removes the agent's git directories: the `.git` of a slot's working tree, and that of each submodule.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
};

use anyhow::Result;
use crewbus_exec::files;
use walkdir::WalkDir;

use super::{
    Slot,
    agent_repository::{INITIAL_REFS_FILE, REF_FORMAT},
    checkout::{ConfigEntry, ignore_pattern},
    state::AttemptId,
};
use crate::{
    project::SlotMarker,
    refs::{self, ATTEMPT_REFS, LEFTOVER_REFS},
};

impl Slot {
    /// Writes them all afresh. During an attempt, the project's has the attempt's branch checked out.
    pub(super) async fn write_agent_git_directories(&self) -> Result<()> {
        self.write_submodule_git_directories().await?;

        let attempt = self.state().attempt;
        let git_dir = self.checkout.write_agent_git_directory(self.submodule_urls(Path::new(""))).await?;
        self.write_initial_refs(&git_dir, attempt.as_ref()).await?;
        if let Some(attempt) = &attempt {
            self.check_out_attempt_branch(&git_dir, attempt)?;
        }
        self.exclude_setup_files(&git_dir)?;

        let repository = self.project.repository().await?;
        let base_branch = self.project_on_base().base_branch().await?;
        SlotMarker { repository, repository_name: self.project.repository_name(), base_branch }.write(&git_dir)
    }

    pub(super) async fn write_submodule_git_directories(&self) -> Result<()> {
        for submodule in self.state().submodules {
            if let Some(checkout) = self.existing_submodule_checkout(&submodule) {
                checkout.write_agent_git_directory(self.submodule_urls(&submodule.path)).await?;
            }
        }
        Ok(())
    }

    /// Git settings that point each submodule of the repository at `parent` to its local source.
    ///
    /// With them, `git submodule update` finds the submodules ready and contacts no server.
    fn submodule_urls(&self, parent: &Path) -> Vec<ConfigEntry> {
        let mut entries = Vec::new();
        for submodule in self.state().submodules {
            if submodule.parent == parent
                && let Some(source) = submodule.source
            {
                entries.push(ConfigEntry::new(format!("submodule.{}.url", submodule.name), source.to_string_lossy()));
            }
        }
        entries
    }

    /// Gives the agent the user's branches and tags, and the leftovers of its own task, but no attempt's branch.
    async fn write_initial_refs(&self, git_dir: &Path, attempt: Option<&AttemptId>) -> Result<()> {
        let leftover_prefix = attempt.map(|attempt| format!("{LEFTOVER_REFS}/{}", refs::encode_task_id(&attempt.task)));
        let mut args = vec!["for-each-ref", REF_FORMAT, "refs/heads", "refs/tags", "refs/remotes"];
        if let Some(prefix) = &leftover_prefix {
            args.push(prefix);
        }
        let listing = self.project.git.run(&args).await?;

        let attempt_prefix = format!(" {ATTEMPT_REFS}/");
        let lines = listing.lines().filter(|line| !line.contains(&attempt_prefix));
        let packed_refs: String = lines.flat_map(|line| [line, "\n"]).collect();
        fs::write(git_dir.join("packed-refs"), &packed_refs)?;
        fs::write(self.checkout.private_dir.join(INITIAL_REFS_FILE), &packed_refs)?;
        Ok(())
    }

    fn check_out_attempt_branch(&self, git_dir: &Path, attempt: &AttemptId) -> Result<()> {
        let branch = attempt.branch();
        let ref_file = files::clear_path_under(git_dir, Path::new(&branch))?;
        fs::write(ref_file, format!("{}\n", self.head()?))?;
        fs::write(git_dir.join("HEAD"), format!("ref: {branch}\n"))?;
        Ok(())
    }

    /// Makes the agent's own `git add` skip what `setup` made.
    fn exclude_setup_files(&self, git_dir: &Path) -> Result<()> {
        let mut exclude_file = File::options().append(true).create(true).open(git_dir.join("info/exclude"))?;
        for path in self.setup_paths_to_exclude() {
            write!(exclude_file, "\n{}\n", ignore_pattern(&path))?;
        }
        Ok(())
    }

    /// Removes the git directories that we wrote, since a command may have changed them.
    ///
    /// Even with the private git directory, git would look into those of the submodules.
    pub(super) fn remove_agent_git_directories(&self) -> Result<()> {
        self.checkout.remove_git_directory(Path::new(""))?;
        for submodule in self.state().submodules {
            self.checkout.remove_git_directory(&submodule.path)?;
        }
        Ok(())
    }

    /// Removes every `.git` anywhere in the working tree, before the user gets the tree.
    ///
    /// Otherwise their settings and hooks would take effect as soon as the user ran git there.
    pub(super) fn remove_all_git_directories(&self) -> Result<()> {
        files::make_accessible(&self.checkout.tree)?;
        let mut entries = WalkDir::new(&self.checkout.tree).into_iter();
        while let Some(entry) = entries.next() {
            let entry = entry?;
            if entry.file_name().eq_ignore_ascii_case(".git") {
                if entry.file_type().is_dir() {
                    entries.skip_current_dir();
                }
                files::remove(entry.path())?;
            }
        }
        Ok(())
    }
}
