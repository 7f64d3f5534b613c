//! Reads `.gitmodules`, the file in which a repository lists its submodules.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};

use crate::{git::Git, slot::checkout::GitConfig};

/// One version of `.gitmodules`. A missing file lists nothing.
pub struct Gitmodules {
    pub config: GitConfig,
}

impl Gitmodules {
    pub async fn in_index(git: &Git) -> Result<Self> {
        // In git's syntax, a path with no revision before its colon is in the index.
        Self::at(git, "").await
    }

    pub async fn at(git: &Git, revision: &str) -> Result<Self> {
        let output = git.output(&["config", "--blob", &format!("{revision}:.gitmodules"), "--list", "-z"]).await?;
        // Any exit code will do, since git fails and lists nothing if there is no such file.
        ensure!(output.status.code().is_some(), "git was killed while it read .gitmodules");
        Ok(Self { config: GitConfig::parse(&String::from_utf8_lossy(&output.stdout)) })
    }

    /// The path of each submodule that it lists.
    pub fn paths(&self) -> Vec<PathBuf> {
        let path_entries = self.config.entries.iter().filter(|entry| entry.key.ends_with(".path"));
        path_entries.map(|entry| PathBuf::from(&entry.value)).collect()
    }

    /// The name of the submodule at `path`.
    ///
    /// The name becomes part of a path in the git directory. So one that could lead out of that counts as not listed.
    pub fn name_at(&self, path: &Path) -> Option<String> {
        let mut entries = self.config.entries.iter();
        let entry = entries.find(|entry| entry.key.ends_with(".path") && Path::new(&entry.value) == path)?;
        let name = entry.key.strip_prefix("submodule.")?.strip_suffix(".path")?;
        let is_safe = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        if is_safe { Some(name.to_owned()) } else { None }
    }
}

/// Resolves a submodule's URL. One that begins with `./` or `../` is relative to that of the repository which has it.
pub fn resolve_url(url: &str, parent_url: &str) -> String {
    if !url.starts_with("./") && !url.starts_with("../") {
        return url.to_owned();
    }

    let mut base = format!("{}/", parent_url.trim_end_matches('/'));
    let mut rest = url;
    loop {
        if let Some(after) = rest.strip_prefix("./") {
            rest = after;
        } else if let Some(after) = rest.strip_prefix("../") {
            // Remove the last part. In an SSH address such as `host:team/app`, a colon separates parts too.
            base.pop();
            base.truncate(base.rfind(['/', ':']).map_or(0, |separator| separator + 1));
            rest = after;
        } else {
            return base + rest;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_url_is_resolved_against_the_parent_url() {
        for (url, parent_url, expected) in [
            ("../lib.git", "https://host.example/team/app.git", "https://host.example/team/lib.git"),
            ("../../other/lib", "git@host.example:team/app/", "git@host.example:other/lib"),
            ("./lib", "/srv/app", "/srv/app/lib"),
            ("https://host.example/lib", "/srv/app", "https://host.example/lib"),
        ] {
            assert_eq!(resolve_url(url, parent_url), expected);
        }
    }
}
