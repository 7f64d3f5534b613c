//! Parses the paths and revisions on a command line, relative to the repository that the command is run in.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_local::files::{ResolvedPath, resolve};
use crewbus_protocol::{Refusal, Repository, Resource, sanitize_line, task::Commit};
use crewbus_repo::{Project, block_on};

use crate::output;

/// [`Project::current`], for code that is not asynchronous.
pub fn here() -> Result<Option<Project>> {
    block_on(Project::current)
}

/// The bus's name for the repository that the current directory is in, if it is in one.
pub fn current_repository() -> Result<Option<Repository>> {
    block_on(async || {
        let Some(project) = Project::current().await? else { return Ok(None) };
        Ok(Some(project.repository().await?))
    })
}

/// The commit that a revision names in the current repository. A full commit id needs no repository.
pub fn commit(revision: &str) -> Result<Commit> {
    if let Ok(full_id) = revision.parse() {
        return Ok(full_id);
    }
    let commit = block_on(async || Project::require_current().await?.git.resolve_commit(revision).await)?;
    commit.ok_or_else(|| Refusal::invalid("commit", format!("{revision} is not a commit of this repository")).into())
}

/// Refuses to submit a commit from which git has left out one of the task's files, because it ignores that file.
pub fn require_named_files(commit: &Commit, task_files: &[Resource]) -> Result<()> {
    if task_files.is_empty() {
        return Ok(());
    }
    let Some(project) = here()? else { return Ok(()) };
    block_on(async || project.require_named_files(commit, task_files).await)
}

/// Parses resources as they are typed. Each is either `class:id`, or a path or a glob from the current directory.
pub fn resources(words: &[String]) -> Result<Vec<Resource>> {
    let mut parser = ResourceParser::default();
    words.iter().map(|word| parser.parse(word)).collect()
}

/// Parses resources, and leaves out the files that the project marks as generated. It prints a note about each.
pub fn leasable(words: &[String]) -> Result<Vec<Resource>> {
    let mut resources = resources(words)?;
    if resources.iter().any(Resource::is_file)
        && let Some(project) = here()?
    {
        let config = project.draft_config()?;
        let is_generated = |resource: &mut Resource| resource.is_file() && config.is_generated(resource.short());
        for file in resources.extract_if(.., is_generated) {
            output::note(format!("{} is generated, so it is not leased.", sanitize_line(&file)));
        }
    }
    Ok(resources)
}

/// Parses the resources of one lease. It leaves out generated files too, but fails if that leaves nothing.
pub fn to_lease(words: &[String]) -> Result<Vec<Resource>> {
    let resources = leasable(words)?;
    if resources.is_empty() && !words.is_empty() {
        return Err(invalid_resource("a generated file needs no lease; the judge rebuilds it").into());
    }
    Ok(resources)
}

fn invalid_resource(problem: impl Display) -> Refusal {
    Refusal::invalid("resources", problem)
}

#[derive(Default)]
struct ResourceParser {
    /// The worktree of the latest path. The next path is usually in the same one, and asking git is slow.
    last_worktree: Option<Worktree>,
}

struct Worktree {
    /// Its top directory, with symbolic links resolved.
    top: PathBuf,
    repository: Repository,
}

impl ResourceParser {
    fn parse(&mut self, word: &str) -> Result<Resource> {
        if Resource::has_class(word) {
            return Ok(word.parse().map_err(invalid_resource)?);
        }
        if word.contains(',') && !word.contains('{') && !Path::new(word).exists() {
            let problem = format!("{word} looks like a list; give each path on its own, or write a real comma as ?");
            return Err(invalid_resource(problem).into());
        }

        let ResolvedPath { existing, missing } = resolve(Path::new(word))?;
        let Some(worktree) = self.worktree_containing(&existing)? else {
            let problem = format!(
                "{word} is not in a git repository; a resource that is not a file is written class:id, such as \
                 port:8080"
            );
            return Err(invalid_resource(problem).into());
        };

        let from_top: PathBuf =
            existing.strip_prefix(&worktree.top)?.components().chain(missing.components()).collect();
        let mut path = from_top.display().to_string();
        let is_directory = word.ends_with(['/', '\\']) || (missing.as_os_str().is_empty() && existing.is_dir());
        if is_directory {
            path.push('/');
        }
        Ok(Resource::file(&worktree.repository, &path).map_err(invalid_resource)?)
    }

    /// `path` must exist.
    fn worktree_containing(&mut self, path: &Path) -> Result<Option<&Worktree>> {
        let is_in_last = self.last_worktree.as_ref().is_some_and(|worktree| path.starts_with(&worktree.top));
        if !is_in_last {
            let directory = path.ancestors().find(|ancestor| ancestor.is_dir()).expect("the root is a directory");
            let Some(project) = block_on(async || Project::containing(directory).await)? else { return Ok(None) };
            let repository = block_on(async || project.repository().await)?;
            self.last_worktree = Some(Worktree { top: project.git.directory.canonicalize()?, repository });
        }
        Ok(self.last_worktree.as_ref())
    }
}
