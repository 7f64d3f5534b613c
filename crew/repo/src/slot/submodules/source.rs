//! Finds a git directory that has a submodule's commit. If the user has none, the commit is fetched into a cache.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use crewbus_local::files::acquire_lock;
use crewbus_protocol::{sha256, task::Commit};

use crate::{
    Project,
    git::{Git, Interrupted, is_sha256},
    slot::state::Submodule,
};

/// The folder, in the user's git directory, that has a bare repository for each URL that we have fetched from.
const CACHE_FOLDER: &str = "crewbus/submodules";
/// How long to wait before a server is asked again for a commit that it could not give.
const FETCH_RETRY_DELAY: Duration = Duration::from_secs(10 * 60);

/// When each fetch last failed, by its URL and commit.
static FAILED_FETCHES: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

impl Project {
    /// A git directory that has another commit of a submodule. Returns `None` if only the agent has the commit.
    pub(crate) async fn submodule_source_with(
        &self,
        submodule: &Submodule,
        commit: &Commit,
    ) -> Result<Option<PathBuf>> {
        match self.find_submodule_source(submodule.source.as_slice(), submodule.url.as_deref(), commit).await {
            Ok(source) => Ok(Some(source)),
            Err(error) if error.is::<Interrupted>() => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// The first of the git directories `candidates` that has the commit, or else the cache for `url`.
    pub(super) async fn find_submodule_source(
        &self,
        candidates: &[PathBuf],
        url: Option<&str>,
        commit: &Commit,
    ) -> Result<PathBuf> {
        for candidate in candidates {
            if has_commit(candidate, commit).await? {
                return Ok(candidate.clone());
            }
        }

        let Some(url) = url else { bail!("you have not checked it out, and your branch gives no URL for it") };
        let cache = self.common_dir.join(CACHE_FOLDER).join(&sha256(url)[..16]);
        if !has_commit(&cache, commit).await? {
            fetch_unless_failed_recently(&cache, url, commit).await?;
        }
        Ok(cache)
    }
}

/// A git directory that is missing or damaged has no commit, and another one may have it.
async fn has_commit(git_dir: &Path, commit: &Commit) -> Result<bool> {
    if !git_dir.join("HEAD").is_file() {
        return Ok(false);
    }
    match Git::in_git_dir(git_dir).resolve_commit(commit.as_str()).await {
        Err(error) if error.is::<Interrupted>() => Err(error),
        resolved => Ok(matches!(resolved, Ok(Some(_)))),
    }
}

async fn fetch_unless_failed_recently(cache: &Path, url: &str, commit: &Commit) -> Result<()> {
    let key = format!("{url} {commit}");
    let last_failure = FAILED_FETCHES.lock().expect("no holder panics").get(&key).copied();
    if last_failure.is_some_and(|failed_at| failed_at.elapsed() < FETCH_RETRY_DELAY) {
        bail!("fetching its commit {} failed a short while ago", commit.short());
    }

    let result = fetch(cache, url, commit).await;
    if result.is_err() {
        FAILED_FETCHES.lock().expect("no holder panics").insert(key, Instant::now());
    }
    result
}

async fn fetch(cache: &Path, url: &str, commit: &Commit) -> Result<()> {
    // Without the lock, workers that start together would all create and fill the same repository at once.
    let lock_path = cache.with_added_extension("lock");
    let _lock = tokio::task::spawn_blocking(move || acquire_lock(&lock_path)).await??;

    std::fs::create_dir_all(cache)?;
    let object_format = if is_sha256(commit) { "--object-format=sha256" } else { "--object-format=sha1" };
    Git::at(cache).run(&["init", "--quiet", "--bare", object_format, "."]).await?;
    let git = Git::in_git_dir(cache).with_env("GIT_PROTOCOL_FROM_USER", "0");
    git.run(&["config", "--end-of-options", "remote.origin.url", url]).await?;

    // The commit is asked for by its id only if it is on none of the server's branches.
    let all_branches = "+refs/heads/*:refs/remotes/origin/*";
    let only_the_commit = format!("{commit}:refs/wanted/{commit}");
    for refspec in [all_branches, &only_the_commit] {
        if !has_commit(cache, commit).await? {
            git.run(&["-c", "protocol.file.allow=always", "fetch", "--quiet", "--no-tags", "origin", refspec]).await?;
        }
    }
    Ok(())
}
