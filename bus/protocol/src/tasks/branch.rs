//! The branch, and the repository, that a piece of work is for.

use std::fmt;

use crate::{Repository, limits, shorten};

/// How much of a root commit's id stands for a repository that has no name.
const SHORT_REPOSITORY_CHARS: usize = 12;

checked_string! {
    /// The short name of a git branch, such as `main` or `origin/main`.
    Branch,
    |text| {
        let name = text.strip_prefix("refs/heads/").unwrap_or(text);
        if !is_branch_name(name) {
            return Err(format!("{:?} is not the name of a branch", shorten(text, 70)));
        }
        Ok(name.into())
    }
}

/// The rules of `git check-ref-format --branch`. They also keep a name from being read as an option or a revision.
fn is_branch_name(name: &str) -> bool {
    let is_bad_part = |part: &str| part.is_empty() || part.starts_with('.') || part.ends_with(".lock");
    let is_bad_character = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
    name.len() <= limits::MAX_BRANCH_BYTES
        && !matches!(name, "HEAD" | "@")
        && !name.starts_with('-')
        && !name.ends_with('.')
        && !name.contains("..")
        && !name.contains("@{")
        && !name.contains(is_bad_character)
        && !name.split('/').any(is_bad_part)
}

data! {
    /// Identifies a stack: the unshipped work for one branch of one repository.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct StackId {
        pub repository: Repository,
        /// The branch that the work is built on, and is shipped to.
        pub base: Branch,
    }

    /// The repository and the branch that a task or a question is about.
    pub struct Target {
        pub repository: Repository,
        /// What people call the repository, which is usually the name of its folder.
        #[schemars(length(max = limits::MAX_REPOSITORY_NAME_CHARS))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub repository_name: Option<String>,
        /// If absent, the branch that the repository's crew was started on.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub base: Option<Branch>,
    }
}

impl Target {
    /// The repository's name, or else the start of its id.
    pub fn repository_label(&self) -> String {
        match &self.repository_name {
            Some(name) => name.clone(),
            None => format!("{:.SHORT_REPOSITORY_CHARS$}", self.repository),
        }
    }
}

/// Reads as "main in shop", or as "shop" if the branch is not known.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.base {
            Some(base) => write!(f, "{base} in {}", self.repository_label()),
            None => f.write_str(&self.repository_label()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_branch_name_cannot_be_an_option_or_a_revision() {
        for text in ["main", "origin/main", "feature/größe", "fix#12"] {
            assert_eq!(text.parse::<Branch>().unwrap().as_str(), text);
        }
        assert_eq!("refs/heads/main".parse::<Branch>().unwrap().as_str(), "main");
        for text in ["", "HEAD", "--force", "main~1", "main@{1}", "a..b", "a b", "a/", "a.lock", ".a", "a\nb"] {
            assert!(text.parse::<Branch>().is_err(), "{text:?}");
        }
    }
}
