//! Checks out a slot's submodules, from the user's copies of them or else from their servers.
//!
//! A URL is used only if the user has configured or committed it, since it is fetched with their credentials.

mod gitmodules;
mod source;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use crewbus_exec::files;
use crewbus_protocol::task::Commit;

pub use self::gitmodules::Gitmodules;
use self::gitmodules::resolve_url;
use super::{
    Slot,
    checkout::{Checkout, GITLINK_MODE, GitConfig, SourceRepository},
    state::Submodule,
};
use crate::config::Config;

const MAX_NESTING_DEPTH: usize = 8;

/// A repository whose submodules are yet to be checked out: the project, or a submodule itself.
struct ParentRepository {
    checkout: Checkout,
    /// Its path from the top of the slot's working tree.
    path: PathBuf,
    /// The commit whose `.gitmodules` may give URLs. No agent has written it.
    trusted_commit: Commit,
    depth: usize,
}

/// The settings from which the URLs of one repository's submodules may be taken.
struct TrustedUrls {
    /// The user's git settings for the repository. They override `gitmodules`.
    config: GitConfig,
    gitmodules: Gitmodules,
    /// The repository's folder in the user's own working tree.
    user_folder: PathBuf,
}

impl TrustedUrls {
    /// The URL of the submodule with this name. Returns `None` if it has none, or is set never to be updated.
    fn url_of(&self, name: &str) -> Option<String> {
        if self.setting(name, "update") == Some("none") {
            return None;
        }
        let url = self.setting(name, "url")?;
        let user_folder = self.user_folder.to_string_lossy();
        let parent_url = self.config.get("remote.origin.url").unwrap_or(&user_folder);
        Some(resolve_url(url, parent_url))
    }

    fn setting(&self, name: &str, field: &str) -> Option<&str> {
        let key = format!("submodule.{name}.{field}");
        self.config.get(&key).or(self.gitmodules.config.get(&key))
    }
}

impl Slot {
    /// Checks out every submodule, nested ones included, and records them in the slot's state.
    pub(super) async fn check_out_submodules(&self, config: &Config) -> Result<()> {
        self.remove_agent_git_directories()?;
        let mut all_submodules = Vec::new();
        let mut pending = vec![self.project_as_parent().await?];
        while let Some(parent) = pending.pop() {
            for submodule in self.submodules_of(&parent).await? {
                ensure!(parent.depth < MAX_NESTING_DEPTH, "submodules are nested over {MAX_NESTING_DEPTH} deep");
                if let Some(checkout) = self.check_out_submodule(&submodule, config).await? {
                    pending.push(ParentRepository {
                        checkout,
                        path: submodule.path.clone(),
                        trusted_commit: submodule.commit.clone(),
                        depth: parent.depth + 1,
                    });
                }
                all_submodules.push(submodule);
            }
        }
        self.update_state(|state| state.submodules = all_submodules)
    }

    /// Checks out one submodule. If it has no source, its folder is emptied and this returns `None`.
    async fn check_out_submodule(&self, submodule: &Submodule, config: &Config) -> Result<Option<Checkout>> {
        let folder = files::make_directory_under(&self.checkout.tree, &submodule.path)?;
        let Some(checkout) = self.submodule_checkout(submodule) else {
            files::make_empty_directory(&folder)?;
            return Ok(None);
        };

        let driver_sandbox = self.driver_sandbox(config).await?;
        let keep = self.setup_paths_in(&submodule.path);
        if checkout.reset(&submodule.commit, &driver_sandbox, &keep).await.is_err() {
            // The cause may be files that are still on the server, or a damaged index. Any other error comes up again.
            checkout.fetch_missing(&submodule.commit).await;
            files::remove(&checkout.private_dir)?;
            checkout.reset(&submodule.commit, &driver_sandbox, &keep).await?;
        }
        Ok(Some(checkout))
    }

    /// Finds a submodule that has been added or moved to another commit since `base`, and whose commit cannot be had.
    pub async fn missing_submodule(&self, base: &Commit) -> Result<Option<Submodule>> {
        let args = ["diff-tree", "-r", "--no-renames", "--ignore-submodules=none", base.as_str(), "HEAD"];
        let fields = self.git().list(&args, &[]).await?;

        // Each change has two fields: ":OLD-MODE NEW-MODE OLD-ID NEW-ID STATUS" and the path.
        let (changes, _) = fields.as_chunks();
        let mut changed_gitlinks = Vec::new();
        for [details, path] in changes {
            if details.split_once(' ').is_some_and(|(_, after_old_mode)| after_old_mode.starts_with(GITLINK_MODE)) {
                changed_gitlinks.push(Path::new(path));
            }
        }
        if changed_gitlinks.is_empty() {
            return Ok(None);
        }

        let project = self.project_as_parent().await?;
        let submodules = self.submodules_of(&project).await?;
        Ok(submodules
            .into_iter()
            .find(|submodule| submodule.source.is_none() && changed_gitlinks.contains(&submodule.path.as_path())))
    }

    async fn project_as_parent(&self) -> Result<ParentRepository> {
        let trusted_commit = self.project_on_base().base_commit().await?;
        Ok(ParentRepository { checkout: self.checkout.clone(), path: PathBuf::new(), trusted_commit, depth: 0 })
    }

    /// Lists the submodules in a repository's index, and finds a source for each.
    async fn submodules_of(&self, parent: &ParentRepository) -> Result<Vec<Submodule>> {
        let gitlinks = parent.checkout.gitlinks().await?;
        if gitlinks.is_empty() {
            return Ok(Vec::new());
        }
        let staged_gitmodules = Gitmodules::in_index(&parent.checkout.git).await?;
        let urls = self.trusted_urls(parent).await?;

        let mut submodules = Vec::new();
        for gitlink in gitlinks {
            let listed_name = staged_gitmodules.name_at(&gitlink.path);
            let is_in_gitmodules = listed_name.is_some();
            let name = listed_name.unwrap_or_else(|| gitlink.path.to_string_lossy().into_owned());
            let path = parent.path.join(&gitlink.path);
            let url = urls.url_of(&name);

            let user_copies = [
                parent.checkout.source_dir.join("modules").join(&name),
                urls.user_folder.join(&gitlink.path).join(".git"),
            ];
            let source = match self.project.find_submodule_source(&user_copies, url.as_deref(), &gitlink.commit).await {
                Ok(source) => Some(source),
                Err(error) if error.is::<crate::git::Interrupted>() => return Err(error),
                Err(error) => {
                    tracing::warn!("the submodule {} is left empty: {error:#}", path.display());
                    None
                }
            };
            submodules.push(Submodule {
                name,
                path,
                parent: parent.path.clone(),
                commit: gitlink.commit,
                source,
                is_in_gitmodules,
                url,
            });
        }
        Ok(submodules)
    }

    async fn trusted_urls(&self, parent: &ParentRepository) -> Result<TrustedUrls> {
        let gitmodules = Gitmodules::at(&parent.checkout.git, parent.trusted_commit.as_str()).await?;
        let config = SourceRepository::read(&parent.checkout.source_dir).await?.config;
        Ok(TrustedUrls { config, gitmodules, user_folder: self.project.main_worktree().join(&parent.path) })
    }
}
