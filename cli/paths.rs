//! Reads the paths and revisions that are typed on a command line, against the repository that it is run in.

use std::path::{Path, PathBuf};

use anyhow::Result;
use crewbus_local::files::{ResolvedPath, resolve};
use crewbus_protocol::{Refusal, Repository, Resource, task::Commit};
use crewbus_repo::{Project, block_on};

/// [`Project::here`], for code that is not asynchronous.
pub fn here() -> Result<Option<Project>> {
    block_on(async || Project::current().await)
}

/// The repository that we are in, if we are in one.
pub fn current_repository() -> Result<Option<Repository>> {
    block_on(async || match Project::current().await? {
        Some(project) => project.repository().await.map(Some),
        None => Ok(None),
    })
}

/// The commit that a revision names here. A full id needs no repository.
pub fn commit(revision: &str) -> Result<Commit> {
    let found = match revision.parse() {
        Ok(full) => Some(full),
        Err(_) => block_on(async || Project::require_current().await?.git.resolve_commit(revision).await)?,
    };
    Ok(found.ok_or_else(|| Refusal::invalid("commit", format!("{revision} is no commit of this repository")))?)
}

/// Reads resources as they are typed: `class:id`, or a path or glob from the current directory.
pub fn resources(words: &[String]) -> Result<Vec<Resource>> {
    let mut known: Option<(PathBuf, Repository)> = None;
    let mut read = |word: &String| -> Result<Resource> {
        if Resource::has_class(word) {
            return Ok(word.parse().map_err(|why| Refusal::invalid("resources", why))?);
        }
        if word.contains(',') && !word.contains('{') && !Path::new(word).exists() {
            return Err(Refusal::invalid(
                "resources",
                format!("{word} looks like a list; give each path on its own, or write a real comma as ?"),
            )
            .into());
        }
        let ResolvedPath { existing, missing: rest } = resolve(Path::new(word))?;
        let (top, repository) = match &known {
            Some((top, repository)) if existing.starts_with(top) => (top, repository),
            _ => {
                let directory = existing.ancestors().find(|path| path.is_dir()).expect("the root is a directory");
                let outside = format!(
                    "{word} is not in a git repository; a resource that is not a file is written class:id, such as \
                     port:8080"
                );
                let project = block_on(async || Project::containing(directory).await)?;
                let project = project.ok_or_else(|| Refusal::invalid("resources", outside))?;
                let repository = block_on(async || project.repository().await)?;
                let (top, repository) = known.insert((project.git.directory.canonicalize()?, repository));
                (&*top, &*repository)
            }
        };
        let is_directory = word.ends_with(['/', '\\']) || (rest.as_os_str().is_empty() && existing.is_dir());
        let path: PathBuf = existing.strip_prefix(top)?.components().chain(rest.components()).collect();
        let path = format!("{}{}", path.display(), if is_directory { "/" } else { "" });
        Ok(Resource::file(repository, &path).map_err(|why| Refusal::invalid("resources", why))?)
    };
    words.iter().map(&mut read).collect()
}

/// As [`resources`], without the files that the project marks as generated.
pub fn leasable(words: &[String]) -> Result<Vec<Resource>> {
    let mut all = resources(words)?;
    if all.iter().any(Resource::is_file)
        && let Some(project) = here()?
    {
        let config = project.draft_config()?;
        for file in all.extract_if(.., |resource| resource.is_file() && config.is_generated(resource.short())) {
            crate::output::note(format!("{} is generated, so it is not leased.", crate::output::sanitize_line(&file)));
        }
    }
    Ok(all)
}

/// As [`leasable`], for a lease, which must be on something.
pub fn to_lease(words: &[String]) -> Result<Vec<Resource>> {
    match leasable(words)? {
        none if none.is_empty() && !words.is_empty() => {
            Err(Refusal::invalid("resources", "a generated file needs no lease; the judge rebuilds it").into())
        }
        some => Ok(some),
    }
}
