//! Checks out a slot's submodules, from the owner's copies of them or else from their servers.
//!
//! An address is used only if the owner has configured or committed it, since it is fetched with their credentials.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use crewbus_exec::files;
use crewbus_protocol::{sha256, task::Commit};
use serde::{Deserialize, Serialize};

use super::{
    Slot,
    checkout::{Checkout, GITLINK_MODE},
    git_directory::{Setting, Source, git_in},
};
use crate::{config::Config, git::Git};

const MAX_DEPTH: usize = 8;
/// How long a server that could not give a commit is left alone.
const RETRY_AFTER: Duration = Duration::from_secs(10 * 60);
static FAILED_FETCHES: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Submodule {
    pub name: String,
    /// From the top of the slot's tree, as is `parent`, the path of the repository that has it.
    pub path: PathBuf,
    pub parent: PathBuf,
    pub commit: Commit,
    /// The git directory that has its objects. Without one, its folder is left empty.
    pub source: Option<PathBuf>,
    /// Whether `.gitmodules` has it. If not, someone has committed a repository that was inside their tree.
    pub is_listed: bool,
    url: Option<String>,
}

/// A repository whose submodules are yet to be checked out.
struct Parent {
    checkout: Checkout,
    path: PathBuf,
    /// The commit whose `.gitmodules` may give addresses.
    trusted: Commit,
    depth: usize,
}

/// What `.gitmodules` says in a commit, or with an empty revision in the index.
pub async fn read_gitmodules(git: &Git, revision: &str) -> Result<Vec<Setting>> {
    let output = git.output(&["config", "--blob", &format!("{revision}:.gitmodules"), "--list", "-z"]).await?;
    // It fails, printing nothing, if there is no such file.
    ensure!(output.status.code().is_some(), "git was killed while it read .gitmodules");
    Ok(Setting::parse_all(&String::from_utf8_lossy(&output.stdout)))
}

pub fn name_at(gitmodules: &[Setting], path: &Path) -> Option<String> {
    let entry =
        gitmodules.iter().find(|setting| setting.key.ends_with(".path") && Path::new(&setting.value) == path)?;
    let name = entry.key.strip_prefix("submodule.")?.strip_suffix(".path")?;
    Path::new(name).components().all(|part| matches!(part, Component::Normal(_))).then(|| name.to_owned())
}

/// An address that begins with `./` or `../` is relative to the parent's.
fn resolve_url(url: &str, parent: &str) -> String {
    let mut base = parent.trim_end_matches('/').to_owned() + "/";
    let mut rest = url;
    loop {
        if let Some(after) = rest.strip_prefix("./") {
            rest = after;
        } else if let Some(after) = rest.strip_prefix("../") {
            base.pop();
            base.truncate(base.rfind(['/', ':']).map_or(0, |at| at + 1));
            rest = after;
        } else {
            return if rest.len() == url.len() { url.to_owned() } else { base + rest };
        }
    }
}

async fn has_commit(source: &Path, commit: &Commit) -> bool {
    source.join("HEAD").is_file() && git_in(source).commit(commit.as_str()).await.is_ok_and(|found| found.is_some())
}

impl Slot {
    pub(super) fn checkout_of(&self, submodule: &Submodule) -> Option<Checkout> {
        let private =
            self.paths.root.join("submodules").join(&sha256(submodule.path.as_os_str().as_encoded_bytes())[..16]);
        Some(Checkout::new(self.top.tree.join(&submodule.path), private, submodule.source.clone()?, &self.name))
    }

    async fn top_as_parent(&self) -> Result<Parent> {
        let checkout =
            Checkout::new(self.top.tree.clone(), self.top.private.clone(), self.top.source.clone(), &self.name);
        Ok(Parent { checkout, path: PathBuf::new(), trusted: self.project.base().await?, depth: 0 })
    }

    /// A submodule that has been added or moved since `base`, and whose files cannot be had.
    pub async fn missing_submodule(&self, base: &Commit) -> Result<Option<Submodule>> {
        let args = ["diff-tree", "-r", "--no-renames", "--ignore-submodules=none", base.as_str(), "HEAD"];
        let fields = self.top.git.list(&args, &[]).await?;
        let is_now_a_gitlink =
            |details: &str| details.split_once(' ').is_some_and(|(_, new)| new.starts_with(GITLINK_MODE));
        let entries = fields.as_chunks().0.iter();
        let changed: Vec<_> =
            entries.filter(|[details, _]| is_now_a_gitlink(details)).map(|[_, path]| Path::new(path)).collect();
        if changed.is_empty() {
            return Ok(None);
        }
        let submodules = self.submodules_of(&self.top_as_parent().await?).await?;
        Ok(submodules.into_iter().find(|one| one.source.is_none() && changed.contains(&one.path.as_path())))
    }

    pub(super) async fn check_out_submodules(&self, config: &Config) -> Result<()> {
        self.withdraw_git()?;
        let mut found = Vec::new();
        let mut parents = vec![self.top_as_parent().await?];
        while let Some(parent) = parents.pop() {
            for submodule in self.submodules_of(&parent).await? {
                ensure!(parent.depth < MAX_DEPTH, "submodules are nested over {MAX_DEPTH} deep");
                let folder = files::make_directory_under(&self.top.tree, &submodule.path)?;
                match self.checkout_of(&submodule) {
                    Some(checkout) => {
                        let drivers = self.driver_prefix(config).await?;
                        let kept = self.made_by_setup(&submodule.path);
                        if checkout.reset(&submodule.commit, &drivers, &kept).await.is_err() {
                            checkout.fetch_missing(&submodule.commit).await;
                            files::remove(&checkout.private)?;
                            checkout.reset(&submodule.commit, &drivers, &kept).await?;
                        }
                        let trusted = submodule.commit.clone();
                        parents.push(Parent {
                            checkout,
                            path: submodule.path.clone(),
                            trusted,
                            depth: parent.depth + 1,
                        });
                    }
                    None => files::make_empty_directory(&folder)?,
                }
                found.push(submodule);
            }
        }
        self.update(|state| state.submodules = found)
    }

    pub(super) async fn write_submodule_git_directories(&self) -> Result<()> {
        for submodule in self.state().submodules {
            if let Some(checkout) = self.checkout_of(&submodule)
                && files::is_directory_under(&self.top.tree, &submodule.path)
            {
                checkout.write_agent_git_directory(self.submodule_settings(&submodule.path)).await?;
            }
        }
        Ok(())
    }

    /// For the repository at `parent`, so that `git submodule update` finds its submodules ready and asks no server.
    pub(super) fn submodule_settings(&self, parent: &Path) -> Vec<Setting> {
        let own = self.state().submodules.into_iter().filter(|submodule| submodule.parent == parent);
        own.filter_map(|one| Some(Setting::new(format!("submodule.{}.url", one.name), one.source?.to_string_lossy())))
            .collect()
    }

    async fn submodules_of(&self, parent: &Parent) -> Result<Vec<Submodule>> {
        let gitlinks = parent.checkout.gitlinks().await?;
        if gitlinks.is_empty() {
            return Ok(Vec::new());
        }
        let current = read_gitmodules(&parent.checkout.git, "").await?;
        let trusted = read_gitmodules(&parent.checkout.git, parent.trusted.as_str()).await?;
        let configured = Source::read(&parent.checkout.source).await?.settings;
        let own_folder = self.project.own_tree().join(&parent.path);
        let origin = Setting::find(&configured, "remote.origin.url").map_or(own_folder.to_string_lossy(), Into::into);

        let mut submodules = Vec::new();
        for gitlink in gitlinks {
            let name = name_at(&current, &gitlink.path);
            let is_listed = name.is_some();
            let name = name.unwrap_or_else(|| gitlink.path.to_string_lossy().into_owned());
            let setting = |field: &str| {
                let key = format!("submodule.{name}.{field}");
                Setting::find(&configured, &key).or(Setting::find(&trusted, &key))
            };
            let url = setting("url").filter(|_| setting("update") != Some("none")).map(|url| resolve_url(url, &origin));
            let owners =
                [parent.checkout.source.join("modules").join(&name), own_folder.join(&gitlink.path).join(".git")];
            let path = parent.path.join(&gitlink.path);
            let source = self.find_source(&owners, url.as_deref(), &gitlink.commit).await;
            if let Err(error) = &source {
                tracing::warn!("the submodule {} is left empty: {error:#}", path.display());
            }
            let parent = parent.path.clone();
            submodules.push(Submodule {
                name,
                path,
                parent,
                commit: gitlink.commit,
                source: source.ok(),
                is_listed,
                url,
            });
        }
        Ok(submodules)
    }

    /// A git directory that has this other commit of a submodule, without the agent's help.
    pub(super) async fn source_with(&self, submodule: &Submodule, commit: &Commit) -> Option<PathBuf> {
        self.find_source(submodule.source.as_slice(), submodule.url.as_deref(), commit).await.ok()
    }

    async fn find_source(&self, candidates: &[PathBuf], url: Option<&str>, commit: &Commit) -> Result<PathBuf> {
        let cache = url.map(|url| self.project.common.join("crewbus/submodules").join(&sha256(url)[..16]));
        for candidate in candidates.iter().chain(&cache) {
            if has_commit(candidate, commit).await {
                return Ok(candidate.clone());
            }
        }
        let (url, cache) =
            url.zip(cache).context("you have not checked it out, and your branch gives no address for it")?;
        let key = format!("{url} {commit}");
        if FAILED_FETCHES.lock().expect("no holder panics").get(&key).is_some_and(|at| at.elapsed() < RETRY_AFTER) {
            bail!("its commit {} could not be fetched a short while ago", commit.short());
        }
        let fetched = fetch(&cache, url, commit).await;
        if fetched.is_err() {
            FAILED_FETCHES.lock().expect("no holder panics").insert(key, Instant::now());
        }
        fetched.map(|()| cache)
    }
}

async fn fetch(cache: &Path, url: &str, commit: &Commit) -> Result<()> {
    // Workers that start together would otherwise all make and fill the same repository.
    let lock = cache.with_added_extension("lock");
    let _turn = tokio::task::spawn_blocking(move || crewbus_local::home::locked(&lock)).await??;
    std::fs::create_dir_all(cache)?;
    let format = if commit.as_str().len() > 40 { "--object-format=sha256" } else { "--object-format=sha1" };
    Git::at(cache).run(&["init", "--quiet", "--bare", format, "."]).await?;
    let git = git_in(cache).with_env("GIT_PROTOCOL_FROM_USER", "0");
    git.run(&["config", "--end-of-options", "remote.origin.url", url]).await?;
    let by_id = format!("{commit}:refs/wanted/{commit}");
    for wanted in ["+refs/heads/*:refs/remotes/origin/*", &by_id] {
        if !has_commit(cache, commit).await {
            git.run(&["-c", "protocol.file.allow=always", "fetch", "--quiet", "--no-tags", "origin", wanted]).await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_address_starts_from_the_parents() {
        for (url, parent, expected) in [
            ("../lib.git", "https://host.example/team/app.git", "https://host.example/team/lib.git"),
            ("../../other/lib", "git@host.example:team/app/", "git@host.example:other/lib"),
            ("./lib", "/srv/app", "/srv/app/lib"),
            ("https://host.example/lib", "/srv/app", "https://host.example/lib"),
        ] {
            assert_eq!(resolve_url(url, parent), expected);
        }
    }
}
