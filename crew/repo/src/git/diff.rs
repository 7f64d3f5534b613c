//! Compares commits: as lists of files for the crew's own use, and as text of a limited size for people.

use std::{collections::BTreeMap, fs, process::Stdio};

use anyhow::{Context, Result, bail};
use crewbus_protocol::{limits::MAX_DIFF_BYTES, sanitize_line, task::Commit};

use super::{Git, parse_commit};

/// Lists every file that differs. A renamed file is listed under both its names.
const RAW_OPTIONS: [&str; 6] = ["-r", "-z", "--raw", "--no-abbrev", "--no-renames", "--ignore-submodules=none"];
/// The lines of a larger file are not shown. Git needs over ten times a file's size to compare it.
const MAX_SHOWN_FILE_BYTES: u64 = 4 * 1024 * 1024;
/// The first has git take such a file for binary. It then loads the file only if that is new or deleted.
const PATCH_SETTINGS: [&str; 6] =
    ["-c", "core.bigFileThreshold=4m", "-c", "core.quotePath=false", "-c", "diff.suppressBlankEmpty=false"];
/// This many paths fit on one command line.
const MAX_EXCLUDED_FILES: usize = 200;
/// The diff of a running attempt shows at most this many files that git does not track yet.
const MAX_UNTRACKED_FILES: usize = 256;
/// With these, a patch has the same form and the same files whatever the user's settings are.
const PLAIN_OPTIONS: [&str; 9] = [
    "--no-ext-diff",
    "--no-textconv",
    "--no-color",
    "--no-relative",
    "--find-renames",
    "--src-prefix=a/",
    "--dst-prefix=b/",
    "--submodule=short",
    "--ignore-submodules=none",
];

/// How one file differs between two commits.
#[derive(Clone, Debug, PartialEq)]
pub struct FileChange {
    pub path: String,
    /// It is `None` for a file that is new.
    pub old: Option<FileVersion>,
    /// It is `None` for a file that is deleted.
    pub new: Option<FileVersion>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileVersion {
    pub mode: String,
    /// The id of its content.
    pub blob: String,
}

/// The start of what a command has printed.
#[derive(Default)]
pub struct CappedText {
    pub text: String,
    /// Whether there was more.
    pub is_cut: bool,
}

impl FileVersion {
    fn new(mode: &str, blob: &str) -> Option<Self> {
        (mode != "000000").then(|| Self { mode: mode.to_owned(), blob: blob.to_owned() })
    }

    /// Whether it is a file with content, and not a symbolic link or a submodule.
    pub fn is_regular(&self) -> bool {
        self.mode.starts_with("100")
    }

    pub fn is_submodule(&self) -> bool {
        self.mode == "160000"
    }
}

impl FileChange {
    /// `details` is ":OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS".
    fn parse(details: &str, path: Option<&str>) -> Result<Self> {
        let fields: Vec<_> = details.trim_start_matches(':').split(' ').collect();
        let [old_mode, new_mode, old_blob, new_blob, _] = fields[..] else {
            bail!("git listed a change as {details:?}")
        };
        let path = path.context("git listed a change with no path")?;
        Ok(Self {
            path: path.to_owned(),
            old: FileVersion::new(old_mode, old_blob),
            new: FileVersion::new(new_mode, new_blob),
        })
    }
}

impl Git {
    /// The files that differ between two commits or git trees.
    pub async fn file_changes(&self, from: &str, to: &str) -> Result<Vec<FileChange>> {
        self.raw_diff(&["diff-tree"], &[from, to]).await
    }

    /// The files that differ between a commit and the index.
    pub(crate) async fn staged_changes(&self, from: &Commit) -> Result<Vec<FileChange>> {
        self.raw_diff(&["diff-index", "--cached"], &[from.as_str()]).await
    }

    async fn raw_diff(&self, command: &[&str], revisions: &[&str]) -> Result<Vec<FileChange>> {
        let listing = self.run(&[command, &RAW_OPTIONS, revisions, &["--"]].concat()).await?;
        let mut fields = listing.split_terminator('\0');
        let mut changes = Vec::new();
        while let Some(details) = fields.next() {
            changes.push(FileChange::parse(details, fields.next())?);
        }
        Ok(changes)
    }

    /// The paths that differ between two commits. A renamed file is listed under both its names.
    pub async fn changed_paths(&self, from: &Commit, to: &Commit) -> Result<Vec<String>> {
        let changes = self.file_changes(from.as_str(), to.as_str()).await?;
        Ok(changes.into_iter().map(|change| change.path).collect())
    }

    /// How each commit differs from its first parent.
    pub(crate) async fn changes_of_commits<'a>(
        &self,
        commits: impl IntoIterator<Item = &'a Commit>,
    ) -> Result<BTreeMap<Commit, Vec<FileChange>>> {
        let command = ["diff-tree", "--stdin", "--always", "--root", "--diff-merges=first-parent"];
        let listing = self.run_with_lines(&[&command[..], &RAW_OPTIONS].concat(), commits).await?;

        // Each commit's id comes before its changes.
        let mut by_commit = BTreeMap::new();
        let mut current = None;
        let mut fields = listing.split_terminator('\0');
        while let Some(field) = fields.next() {
            if field.starts_with(':') {
                let changes: &mut Vec<_> =
                    current.as_ref().and_then(|id| by_commit.get_mut(id)).context("git named no commit")?;
                changes.push(FileChange::parse(field, fields.next())?);
            } else {
                let commit = parse_commit(field)?;
                by_commit.insert(commit.clone(), Vec::new());
                current = Some(commit);
            }
        }
        Ok(by_commit)
    }

    /// The size of each of these blobs, by its id. One that a partial clone lacks is left out.
    pub(crate) async fn blob_sizes(&self, changes: &[&FileChange]) -> Result<BTreeMap<String, u64>> {
        let versions = changes.iter().flat_map(|change| [&change.old, &change.new]).flatten();
        let blobs = versions.filter(|version| version.is_regular()).map(|version| &version.blob);
        let listing = self.run_with_lines(&["cat-file", "--batch-check=%(objectname) %(objectsize)"], blobs).await?;
        let entries = listing.lines().filter_map(|line| line.split_once(' '));
        Ok(entries.filter_map(|(blob, size)| Some((blob.to_owned(), size.parse().ok()?))).collect())
    }

    /// The diff between two revisions, up to `max_bytes`. `format` is an option of `git diff`, such as `--patch`.
    ///
    /// A file that is too large to show is only named, at the top.
    pub async fn diff(&self, from: &str, to: &str, format: &str, max_bytes: usize) -> Result<CappedText> {
        let changes = self.file_changes(from, to).await?;
        let sizes = self.blob_sizes(&Vec::from_iter(&changes)).await?;
        let size_of =
            |version: &Option<FileVersion>| *version.as_ref().and_then(|file| sizes.get(&file.blob)).unwrap_or(&0);
        let is_large = |change: &&FileChange| size_of(&change.old).max(size_of(&change.new)) > MAX_SHOWN_FILE_BYTES;

        let mut text = String::new();
        let mut exclusions = Vec::new();
        for change in changes.iter().filter(is_large).take(MAX_EXCLUDED_FILES) {
            text += &describe_large_file(&change.path, size_of(&change.old), size_of(&change.new));
            exclusions.push(format!(":(top,literal,exclude){}", change.path));
        }
        let mut args = vec![format, from, to, "--"];
        args.extend(exclusions.iter().map(String::as_str));
        let patch = self.read_patch("diff", &args, max_bytes).await?;
        let is_cut = patch.is_cut || !exclusions.is_empty();
        Ok(CappedText { text: (text + &patch.text).trim_end_matches('\n').to_owned(), is_cut })
    }

    /// The patch of some files between two revisions, up to `max_bytes`.
    pub async fn diff_of_paths(&self, from: &str, to: &str, paths: &[String], max_bytes: usize) -> Result<CappedText> {
        let pathspecs: Vec<_> = paths.iter().map(|path| format!(":(top,literal){path}")).collect();
        let mut args = vec!["--patch", from, to, "--"];
        args.extend(pathspecs.iter().map(String::as_str));
        self.read_patch("diff", &args, max_bytes).await
    }

    /// The diff from a commit's first parent to the commit.
    pub async fn commit_diff(&self, commit: &Commit, format: &str, max_bytes: usize) -> Result<CappedText> {
        self.diff(&format!("{commit}^1"), commit.as_str(), format, max_bytes).await
    }

    /// All that has changed in the working tree since it forked from `start`, committed or not. Of the files that git
    /// does not track, it shows those that `is_shown` chooses.
    ///
    /// It uses only git commands that take no lock, since a lock would make an agent's own git commands fail.
    pub async fn worktree_diff(&self, start: &Commit, is_shown: impl Fn(&String) -> bool) -> Result<CappedText> {
        let fork_point = self.run(&["merge-base", start.as_str(), "HEAD"]).await?;
        let tracked_args = ["--patch", "--ignore-submodules=dirty", &fork_point, "--"];
        let mut diff = self.read_patch("diff-index", &tracked_args, MAX_DIFF_BYTES).await?;

        let mut untracked_paths = self.list(&["ls-files", "--others", "--exclude-standard"], &[]).await?;
        untracked_paths.retain(is_shown);
        for path in untracked_paths.iter().take(MAX_UNTRACKED_FILES) {
            if diff.is_cut {
                break;
            }
            let added = self.untracked_diff(path, MAX_DIFF_BYTES.saturating_sub(diff.text.len())).await?;
            if !diff.text.is_empty() && !added.text.is_empty() {
                diff.text.push('\n');
            }
            diff.text += &added.text;
            diff.is_cut = added.is_cut;
        }
        diff.is_cut |= untracked_paths.len() > MAX_UNTRACKED_FILES;
        Ok(diff)
    }

    /// The diff that adds a file of the working tree which git does not track.
    async fn untracked_diff(&self, path: &str, max_bytes: usize) -> Result<CappedText> {
        // An agent may have removed the file meanwhile, and git then prints nothing.
        let bytes = fs::symlink_metadata(self.directory.join(path)).map_or(0, |metadata| metadata.len());
        if bytes > MAX_SHOWN_FILE_BYTES {
            return Ok(CappedText { text: describe_large_file(path, 0, bytes).trim_end().to_owned(), is_cut: false });
        }
        self.read_patch("diff", &["--no-index", "--", "/dev/null", path], max_bytes).await
    }

    /// Runs one of git's diff commands, and stops it once it has printed `max_bytes`. The text ends with a whole line,
    /// unless it has only one.
    pub async fn read_patch(&self, command: &str, args: &[&str], max_bytes: usize) -> Result<CappedText> {
        let args = [&PATCH_SETTINGS[..], &[command], &PLAIN_OPTIONS, args].concat();
        let mut output = self.execute(&args, Stdio::null(), &[], max_bytes + 1).await?;

        let is_cut = output.stdout.len() > max_bytes;
        // With `--no-index`, git exits with 1 if the files differ.
        let found_difference = args.contains(&"--no-index") && output.status.code() == Some(1);
        if !(is_cut || found_difference || output.status.success()) {
            return Err(self.command_error(&args, &output));
        }
        if is_cut {
            let last_line_end = output.stdout[..max_bytes].iter().rposition(|byte| *byte == b'\n');
            output.stdout.truncate(last_line_end.unwrap_or(max_bytes));
        }
        Ok(CappedText { text: String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned(), is_cut })
    }
}

fn describe_large_file(path: &str, old_bytes: u64, new_bytes: u64) -> String {
    format!("{} goes from {old_bytes} to {new_bytes} bytes, which is too large to show\n", sanitize_line(path))
}
