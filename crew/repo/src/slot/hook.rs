//! Prepares a slot to run a copy of the user's `pre-commit` hook, as git would for a commit that is about to be made.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use crewbus_exec::{Launch, Relocation, files};
use crewbus_protocol::task::Commit;
use walkdir::WalkDir;

use super::Slot;
use crate::{
    config::Config,
    pre_commit::{HOOK_NAME, PreCommitHook, without_guard},
    sandbox_settings::Purpose,
};

const MAX_HOOK_FILES: usize = 1_000;
const HARMLESS_FILE: &str = "crewbus-trial.txt";

impl Slot {
    /// What is checked out is staged on top of `parent`. Call [`Self::prepare_agent_git`] first, and reset the slot
    /// afterwards. If `parent` itself is checked out, the run shows whether the hook can pass at all.
    pub async fn launch_hook(&self, hook: &PreCommitHook, parent: &Commit, config: &Config) -> Result<Launch> {
        let mut launch = self.launch(Purpose::Check, config).await?;
        let tree = &self.checkout.tree;
        let git_hooks = Path::new(".git/hooks");
        let is_in_git_dir = hook.top_folder.starts_with(&self.project.common_dir);
        let in_project = hook.top_folder.strip_prefix(self.project.users_worktree()).ok().filter(|_| !is_in_git_dir);
        let top_folder = in_project.unwrap_or(git_hooks);
        self.copy_hook_files(hook, top_folder, parent, &launch.confinement.relocation).await?;
        fs::write(files::clear_path_under(tree, Path::new(".git/HEAD"))?, format!("{parent}\n"))?;

        let program = tree.join(top_folder).join(hook.folder.strip_prefix(&hook.top_folder)?).join(HOOK_NAME);
        let program = shlex::try_quote(&program.to_string_lossy())?.into_owned();
        if self.head()? == *parent {
            // Git seldom runs a hook with nothing staged, and some hooks fail then.
            let stage_file = format!("echo crewbus > {HARMLESS_FILE} && git add --force {HARMLESS_FILE}");
            launch.set_script(&format!("{program} || {{ {stage_file} && {program}; }}"));
        } else {
            launch.set_script(&program);
        }
        launch.set_env("GIT_INDEX_FILE", tree.join(".git/index"));
        launch.set_env("GIT_EDITOR", ":");
        if launch.confinement.sandbox.is_enabled() {
            self.lend_installed_hooks(&mut launch)?;
        }
        Ok(launch)
    }

    /// Copies the hook's folder to `destination` in the working tree. A file that `parent` tracks is there already.
    async fn copy_hook_files(
        &self,
        hook: &PreCommitHook,
        destination: &Path,
        parent: &Commit,
        relocation: &Relocation,
    ) -> Result<()> {
        let list_tracked = ["--literal-pathspecs", "ls-tree", "-r", "--name-only", parent.as_str()];
        let tracked = self.git().list(&list_tracked, &[format!("./{}", destination.display())]).await?;
        let tracked: BTreeSet<PathBuf> = tracked.into_iter().map(PathBuf::from).collect();

        let entries = WalkDir::new(&hook.top_folder).into_iter().filter_entry(|entry| entry.file_name() != ".git");
        for (index, entry) in entries.enumerate() {
            ensure!(index < MAX_HOOK_FILES, "{} has over {MAX_HOOK_FILES} files", hook.top_folder.display());
            let source = entry?.into_path();
            let relative = destination.join(source.strip_prefix(&hook.top_folder)?);
            if source.is_file() && !tracked.contains(&relative) {
                let copy = files::clear_path_under(&self.checkout.tree, &relative)?;
                copy_hook_file(&source, &copy, relocation)
                    .with_context(|| format!("cannot copy {}", source.display()))?;
            }
        }
        Ok(())
    }

    /// The `pre-commit` program keeps a list of the hooks that it has installed. With a copy of that it uses the
    /// user's, and need not download and install them for each submission.
    fn lend_installed_hooks(&self, launch: &mut Launch) -> Result<()> {
        let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let usual_store =
            cache.or_else(|| Some(std::env::home_dir()?.join(".cache"))).map(|path| path.join("pre-commit"));
        let store = std::env::var_os("PRE_COMMIT_HOME").map(PathBuf::from).or(usual_store);
        let Some(store) = store.filter(|store| store.join("db.db").is_file()) else { return Ok(()) };

        let own_store = files::make_directory_under(&self.paths.scratch(), Path::new("pre-commit"))?;
        fs::copy(store.join("db.db"), own_store.join("db.db"))?;
        launch.set_env("PRE_COMMIT_HOME", own_store);
        // The store also has patches of the user's uncommitted work, from any repository.
        let entries = fs::read_dir(&store)?.flatten().map(|entry| entry.path());
        launch.confinement.access.read.extend(entries.filter(|path| path.is_dir()));
        Ok(())
    }
}

fn copy_hook_file(source: &Path, copy: &Path, relocation: &Relocation) -> Result<()> {
    // A link to one of the project's scripts leads to the slot's version of that.
    if source.is_symlink()
        && let Some(in_slot) = relocation.path(&source.canonicalize()?).filter(|path| path.is_file() && path != copy)
    {
        return Ok(symlink(in_slot, copy)?);
    }
    match String::from_utf8(fs::read(source)?) {
        Ok(text) => fs::write(copy, relocation.text(&without_guard(&text)))?,
        Err(binary) => fs::write(copy, binary.into_bytes())?,
    }
    Ok(fs::set_permissions(copy, source.metadata()?.permissions())?)
}
