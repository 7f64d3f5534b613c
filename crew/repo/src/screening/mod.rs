//! Looks for what must not be in a task's commit: copied files, conflict markers, secrets, and files that are too many
//! or too large.
//!
//! A worker screens a result before it commits it, and the judge screens every submission again.

mod excess;
mod paths;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use crewbus_protocol::{sanitize_line, secret, task::Commit};

pub(crate) use self::excess::{SizedFile, find_excess};
pub use self::paths::list_paths;
use crate::{
    config::{self, SubmissionRules},
    git::{FileChange, Git},
};

/// Files are read in groups of about this size. One that is larger by itself is not searched.
const MAX_READ_BYTES: u64 = 32 * 1024 * 1024;
/// A shorter value of a variable such as `DB_PASSWORD` may be an ordinary word.
const MIN_KNOWN_SECRET_BYTES: usize = 20;
/// Each secret is looked up in the rest of the repository, up to this many. Any further one counts as new.
const MAX_SECRETS_LOOKED_UP: usize = 50;

/// What a result is held against.
pub struct Screening<'a> {
    pub rules: &'a SubmissionRules,
    /// The user's files that are copied into slots.
    pub copied_files: &'a [String],
    /// Values that are known to be secret, such as those in a copied `.env`.
    pub known_secrets: &'a [String],
}

/// What is wrong with a result.
pub struct Objections {
    pub problems: Vec<String>,
    /// The files that have a new secret in them.
    pub leaking_paths: Vec<String>,
}

impl Screening<'_> {
    /// Looks at `changes`, which lead from the commit `from` to the result.
    pub async fn objections(&self, git: &Git, from: &Commit, changes: &[FileChange]) -> Result<Objections> {
        let mut problems = Vec::new();
        let is_copy = |change: &&FileChange| change.old.is_none() && self.copied_files.contains(&change.path);
        let copies: Vec<&str> = changes.iter().filter(is_copy).map(|change| change.path.as_str()).collect();
        if !copies.is_empty() {
            problems.push(format!("it commits the user's own {}, which git must not track", list_paths(&copies)));
        }

        let has_content = |change: &&FileChange| change.new.as_ref().is_some_and(|new| new.is_regular());
        let files: Vec<&FileChange> =
            changes.iter().filter(has_content).filter(|file| !self.rules.allows(&file.path)).collect();
        if files.is_empty() {
            return Ok(Objections { problems, leaking_paths: Vec::new() });
        }
        let sizes = blob_sizes(git, &files).await?;
        let deleted_count = changes.iter().filter(|change| change.new.is_none()).count();
        if let Some(excess) = find_excess(&self.sized_files(&files, changes, &sizes), deleted_count, self.rules) {
            problems.push(excess.problem);
            return Ok(Objections { problems, leaking_paths: Vec::new() });
        }

        let findings = self.search(git, &files, &sizes).await?;
        let marked = with_new_markers(git, &findings.marker_counts, changes).await?;
        if !marked.is_empty() {
            problems.push(format!("it leaves conflict markers in {}", list_paths(&marked)));
        }
        let leaking = with_new_secrets(git, from, &findings.secrets).await?;
        if !leaking.is_empty() {
            problems.push(format!(
                "it has what looks like a secret in {}; remove it, or put a placeholder there. The Chief can exempt test \
                 data with `allow` under [submissions] in {}",
                list_paths(&leaking),
                config::PATH
            ));
        }
        Ok(Objections { problems, leaking_paths: leaking.into_iter().map(str::to_owned).collect() })
    }

    /// A file that was only moved, or that was over the limit already, adds nothing.
    fn sized_files(
        &self,
        files: &[&FileChange],
        changes: &[FileChange],
        sizes: &BTreeMap<String, u64>,
    ) -> Vec<SizedFile> {
        let old_blobs: BTreeSet<&String> =
            changes.iter().filter_map(|change| Some(&change.old.as_ref()?.blob)).collect();
        let mut sized = Vec::new();
        for file in files {
            let old_bytes = file.old.as_ref().and_then(|old| sizes.get(&old.blob));
            let was_too_large = old_bytes.is_some_and(|bytes| *bytes > self.rules.max_file_bytes());
            let blob = new_blob(file);
            let bytes = if was_too_large || old_blobs.contains(blob) { 0 } else { sizes[blob] };
            sized.push(SizedFile { path: file.path.clone(), bytes, is_new: file.old.is_none() });
        }
        sized
    }

    async fn search<'a>(
        &self,
        git: &Git,
        files: &[&'a FileChange],
        sizes: &BTreeMap<String, u64>,
    ) -> Result<Findings<'a>> {
        let mut findings = Findings::default();
        let mut unread = files.iter().filter(|file| sizes[new_blob(file)] <= MAX_READ_BYTES).peekable();
        while unread.peek().is_some() {
            let mut group = Vec::new();
            let mut group_bytes = 0;
            while let Some(file) = unread.next_if(|_| group_bytes < MAX_READ_BYTES) {
                group_bytes += sizes[new_blob(file)];
                group.push(*file);
            }

            let contents = read_blobs(git, group.iter().map(|file| new_blob(file))).await?;
            for (file, content) in group.into_iter().zip(contents) {
                let marker_count = count_conflicts(&content);
                if marker_count > 0 {
                    findings.marker_counts.push((file, marker_count));
                }
                for found in self.secrets_in(&content) {
                    findings.secrets.entry(found).or_default().insert(file.path.as_str());
                }
            }
        }
        Ok(findings)
    }

    fn secrets_in(&self, content: &[u8]) -> Vec<String> {
        let text = String::from_utf8_lossy(content);
        let known = self.known_secrets.iter().filter(|value| looks_random(value) && text.contains(*value)).cloned();
        secret::find_in_file(content).map(|found| String::from_utf8_lossy(found).into_owned()).chain(known).collect()
    }
}

/// What a search of the files' content has found, whether or not it was there before.
#[derive(Default)]
struct Findings<'a> {
    /// The files with conflict markers, each with its number of conflicts.
    marker_counts: Vec<(&'a FileChange, usize)>,
    /// Each secret, with the files that hold it.
    secrets: BTreeMap<String, BTreeSet<&'a str>>,
}

fn new_blob(file: &FileChange) -> &String {
    &file.new.as_ref().expect("only files with content are screened").blob
}

/// A variable such as `SSH_KEY_PATH` holds no secret, whatever its name suggests.
fn looks_random(value: &str) -> bool {
    value.len() >= MIN_KNOWN_SECRET_BYTES
        && !value.starts_with(['/', '~', '.'])
        && value.contains(|c: char| c.is_ascii_digit())
}

/// Counts the conflicts that have both their first and their last marker.
fn count_conflicts(content: &[u8]) -> usize {
    let count = |marker: &[u8]| content.split(|byte| *byte == b'\n').filter(|line| line.starts_with(marker)).count();
    count(b"<<<<<<< ").min(count(b">>>>>>> "))
}

/// The files that have more conflicts than they had. A file that was only moved has no new ones.
async fn with_new_markers<'a>(
    git: &Git,
    counts: &[(&'a FileChange, usize)],
    changes: &[FileChange],
) -> Result<Vec<&'a str>> {
    let mut paths = Vec::new();
    for (file, count) in counts {
        let old_count = match file.old.as_ref().filter(|old| old.is_regular()) {
            Some(old) => count_conflicts(&read_blobs(git, [&old.blob]).await?[0]),
            None if changes.iter().any(|other| other.old == file.new) => *count,
            None => 0,
        };
        if *count > old_count {
            paths.push(file.path.as_str());
        }
    }
    Ok(paths)
}

/// The files with a secret that the repository did not have anywhere at `from`.
async fn with_new_secrets<'a>(
    git: &Git,
    from: &Commit,
    secrets: &BTreeMap<String, BTreeSet<&'a str>>,
) -> Result<Vec<&'a str>> {
    let mut paths = BTreeSet::new();
    for (index, (secret, files)) in secrets.iter().enumerate() {
        if index >= MAX_SECRETS_LOOKED_UP || !git.commit_has_text(from, secret).await? {
            paths.extend(files);
        }
    }
    Ok(Vec::from_iter(paths))
}

/// The sizes of the old and the new content of these files, by its id.
async fn blob_sizes(git: &Git, files: &[&FileChange]) -> Result<BTreeMap<String, u64>> {
    let sizes = git.blob_sizes(files).await?;
    for file in files {
        ensure!(sizes.contains_key(new_blob(file)), "git cannot read {}", sanitize_line(&file.path));
    }
    Ok(sizes)
}

async fn read_blobs(git: &Git, blobs: impl IntoIterator<Item = &String>) -> Result<Vec<Vec<u8>>> {
    let request: String = blobs.into_iter().map(|blob| format!("{blob}\n")).collect();
    let reply = git.run_with_input(&["cat-file", "--batch=%(objectsize)"], request.as_bytes()).await?.stdout;

    // Each answer is "SIZE\nCONTENT\n".
    let mut contents = Vec::new();
    let mut rest = &reply[..];
    while let Some(header_end) = rest.iter().position(|byte| *byte == b'\n') {
        let size: usize = String::from_utf8_lossy(&rest[..header_end]).parse().context("git cannot read a file")?;
        let content = rest.get(header_end + 1..header_end + 1 + size).context("git gave only a part of a file")?;
        contents.push(content.to_vec());
        rest = rest.get(header_end + size + 2..).unwrap_or_default();
    }
    Ok(contents)
}
