//! Reads and writes commits, many at a time where that saves starting git for each.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use crewbus_protocol::task::Commit;

use super::{Git, parse_commit};

/// Prints a commit's parts on a line each, and then its message.
const COMMIT_FORMAT: &str = "--format=%H%n%P%n%an%n%ae%n%ad%n%B";

/// What a commit says, apart from its files.
#[derive(Clone)]
pub struct StoredCommit {
    pub id: Commit,
    pub parents: Vec<Commit>,
    author_name: String,
    author_email: String,
    author_date: String,
    pub message: String,
}

/// A commit that is about to be written.
pub struct CommitDraft<'a> {
    /// The id of a git tree, or a revision that names one.
    pub tree: &'a str,
    pub parents: &'a [&'a Commit],
    pub message: &'a str,
    /// The commit whose author and date it keeps. Without one, they are this git's own.
    pub author_of: Option<&'a StoredCommit>,
    /// Whether to sign it with the user's key.
    pub is_signed: bool,
}

impl<'a> CommitDraft<'a> {
    pub fn new(tree: &'a str, parents: &'a [&'a Commit], message: &'a str) -> Self {
        Self { tree, parents, message, author_of: None, is_signed: false }
    }

    /// Another version of `original`, with its message and its author.
    pub fn version_of(original: &'a StoredCommit, tree: &'a str, parents: &'a [&'a Commit]) -> Self {
        Self { author_of: Some(original), ..Self::new(tree, parents, &original.message) }
    }
}

impl StoredCommit {
    pub fn first_parent(&self) -> Result<&Commit> {
        self.parents.first().with_context(|| format!("{} has no parent", self.id.short()))
    }

    fn parse(text: &str) -> Result<Self> {
        let mut parts = text.splitn(6, '\n');
        let mut next_part = || parts.next().context("git did not describe a commit");
        Ok(Self {
            id: parse_commit(next_part()?)?,
            parents: next_part()?.split_whitespace().map(parse_commit).collect::<Result<_>>()?,
            author_name: next_part()?.to_owned(),
            author_email: next_part()?.to_owned(),
            author_date: next_part()?.to_owned(),
            message: next_part()?.to_owned(),
        })
    }
}

impl Git {
    /// Makes a commit without moving any branch.
    pub async fn commit_tree(&self, tree: &str, parents: &[&Commit], message: &str) -> Result<Commit> {
        self.write_commit(&CommitDraft::new(tree, parents, message)).await
    }

    /// The message is used as it is, whatever `commit.cleanup` says.
    pub async fn write_commit(&self, draft: &CommitDraft<'_>) -> Result<Commit> {
        let mut args = vec!["-c", "i18n.commitEncoding=UTF-8", "commit-tree"];
        if draft.is_signed {
            args.push("--gpg-sign");
        }
        for parent in draft.parents {
            args.extend(["-p", parent.as_str()]);
        }
        args.push(draft.tree);

        let mut git = self.clone();
        if let Some(original) = draft.author_of {
            git = git
                .with_env("GIT_AUTHOR_NAME", &original.author_name)
                .with_env("GIT_AUTHOR_EMAIL", &original.author_email)
                .with_env("GIT_AUTHOR_DATE", format!("@{}", original.author_date));
        }
        parse_commit(&git.run_with_lines(&args, [draft.message.trim_end()]).await?)
    }

    pub async fn read_commit(&self, commit: &Commit) -> Result<StoredCommit> {
        self.read_commits([commit]).await?.pop().context("git did not describe a commit")
    }

    /// The commits in the given order, once each. It is an error if one is missing.
    pub async fn read_commits<'a>(&self, commits: impl IntoIterator<Item = &'a Commit>) -> Result<Vec<StoredCommit>> {
        let revisions: Vec<String> = commits.into_iter().map(Commit::to_string).collect();
        self.log(&["--no-walk=unsorted"], &revisions).await
    }

    /// The commits that `git log` lists for these options and revisions. It lists none if there is no revision.
    pub(crate) async fn log(&self, options: &[&str], revisions: &[String]) -> Result<Vec<StoredCommit>> {
        if revisions.is_empty() {
            return Ok(Vec::new());
        }
        let format = ["log", "-z", "--no-show-signature", "--encoding=UTF-8", "--date=raw", COMMIT_FORMAT];
        let listing = self.run_with_lines(&[&format, options, &["--stdin"]].concat(), revisions).await?;
        listing.split_terminator('\0').map(StoredCommit::parse).collect()
    }

    /// The commits that `git rev-list` lists for these options and revisions.
    pub(crate) async fn list_commits(&self, options: &[&str], revisions: &[String]) -> Result<Vec<Commit>> {
        let listing = self.run_with_lines(&[&["rev-list", "--stdin"], options].concat(), revisions).await?;
        listing.lines().map(parse_commit).collect()
    }

    /// Those of `commits` that this repository has.
    pub(crate) async fn existing_commits<'a>(
        &self,
        commits: impl IntoIterator<Item = &'a Commit>,
    ) -> Result<BTreeSet<Commit>> {
        let listing = self.run_with_lines(&["cat-file", "--batch-check=%(objectname) %(objecttype)"], commits).await?;
        listing.lines().filter_map(|line| line.strip_suffix(" commit")).map(parse_commit).collect()
    }
}
