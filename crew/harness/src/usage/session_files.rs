//! Finds the session files of one run, and reads their lines as they are written.
//!
//! The agent can write in these folders while we read. So no link in them is followed, only regular files are read,
//! and every size has a limit.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use crewbus_exec::files::is_directory_under;
use crewbus_protocol::{Timestamp, limits::MIB};
use nix::{
    fcntl::{OFlag, openat},
    sys::stat::Mode,
};
use walkdir::WalkDir;

use super::tally::Tally;
use crate::{harnesses::Harness, usage_record::SessionParser};

const MAX_DEPTH: usize = 8;
/// A search looks at no more files and folders than this.
const MAX_ENTRIES: usize = 500_000;
/// The files that may change during one run.
const MAX_FILES: usize = 5_000;
/// A longer line, which would be a tool's result or an image, is skipped.
const MAX_LINE_BYTES: usize = 16 * MIB;
/// What is read from one folder during one run.
const MAX_READ_BYTES: u64 = 2_048 * MIB as u64;
/// The pause after a search for new files is this many times as long as the search took.
const SEARCH_PAUSE_FACTOR: u32 = 50;
/// Some file systems round a file's time down by as much as this.
const FILE_TIME_PRECISION: Duration = Duration::from_secs(2);

/// A folder in which a harness keeps its sessions.
#[derive(Clone, Debug, PartialEq)]
pub enum SessionFolder {
    /// Only this run writes sessions there. `path` is relative to `root`, which the run cannot replace.
    Private { root: PathBuf, path: PathBuf },
    /// It is in the user's home. A session there counts only if it was started in the run's directory.
    Shared(PathBuf),
}

pub struct SessionFiles {
    harness: Harness,
    folder: SessionFolder,
    /// The run's working directory.
    directory: PathBuf,
    started_at: Timestamp,
    next_search_at: Instant,
    /// The files that have changed, by their paths from the folder's root. Another run's session is `None`.
    files: BTreeMap<PathBuf, Option<SessionFile>>,
    read_bytes: u64,
    /// The first thing that has kept a file from being read.
    pub problem: Option<String>,
}

/// How far one file has been read.
struct SessionFile {
    parser: Box<dyn SessionParser>,
    inode: u64,
    offset: u64,
    /// The start of a line whose end has not been written yet.
    partial_line: Vec<u8>,
}

/// Whose session a file is, as far as it has been read.
#[derive(PartialEq)]
enum Owner {
    ThisRun,
    AnotherRun,
}

impl SessionFolder {
    /// The folder from which no link is followed.
    fn root(&self) -> &Path {
        match self {
            Self::Private { root, .. } | Self::Shared(root) => root,
        }
    }

    fn path_from_root(&self) -> &Path {
        match self {
            Self::Private { path, .. } => path,
            Self::Shared(_) => Path::new(""),
        }
    }
}

impl SessionFiles {
    pub fn new(harness: Harness, folder: SessionFolder, directory: PathBuf, started_at: Timestamp) -> Self {
        Self {
            harness,
            folder,
            directory,
            started_at,
            next_search_at: Instant::now(),
            files: BTreeMap::new(),
            read_bytes: 0,
            problem: None,
        }
    }

    pub fn folder(&self) -> &SessionFolder {
        &self.folder
    }

    pub fn poll(&mut self, tally: &mut Tally) {
        let now = Instant::now();
        if now >= self.next_search_at {
            self.search();
            self.next_search_at = now + now.elapsed() * SEARCH_PAUSE_FACTOR;
        }
        self.read_files(tally);
    }

    pub fn read_to_end(&mut self, tally: &mut Tally) {
        self.search();
        self.read_files(tally);
    }

    /// Adds the files that have changed since the run began.
    fn search(&mut self) {
        let root = self.folder.root().to_owned();
        let is_private = matches!(self.folder, SessionFolder::Private { .. });
        if is_private && !is_directory_under(&root, self.folder.path_from_root()) {
            return;
        }

        let changed_since = SystemTime::from(self.started_at) - FILE_TIME_PRECISION;
        let walk = WalkDir::new(root.join(self.folder.path_from_root())).follow_root_links(!is_private);
        for (index, entry) in walk.max_depth(MAX_DEPTH).into_iter().enumerate() {
            if index >= MAX_ENTRIES || self.files.len() >= MAX_FILES {
                return self.note_problem("there are too many files");
            }
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    self.note_error(&error.into());
                    continue;
                }
            };
            if !entry.file_type().is_file() || entry.path().extension().is_none_or(|extension| extension != "jsonl") {
                continue;
            }

            let changed_at = entry.metadata().ok().and_then(|metadata| metadata.modified().ok());
            if changed_at.is_some_and(|at| at >= changed_since)
                && let Ok(path) = entry.path().strip_prefix(&root)
                && !self.files.contains_key(path)
            {
                self.files.insert(path.to_owned(), Some(self.unread_file(0)));
            }
        }
    }

    fn read_files(&mut self, tally: &mut Tally) {
        let mut files = std::mem::take(&mut self.files);
        for (path, state) in &mut files {
            let Some(file) = state else { continue };
            match self.read_file(path, file, tally) {
                Ok(Owner::ThisRun) => {}
                Ok(Owner::AnotherRun) => *state = None,
                Err(error) => self.note_error(&error),
            }
        }
        self.files = files;
    }

    fn read_file(&mut self, path: &Path, state: &mut SessionFile, tally: &mut Tally) -> io::Result<Owner> {
        let listed = fs::symlink_metadata(self.folder.root().join(path))?;
        if listed.ino() == state.inode && listed.len() == state.offset {
            return Ok(Owner::ThisRun);
        }

        let mut file = open_without_links(self.folder.root(), path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("one is not a regular file"));
        }
        // A file that was replaced is read again. The tally knows the calls that it had before.
        if metadata.ino() != state.inode || metadata.len() < state.offset {
            *state = self.unread_file(metadata.ino());
        }
        let new_bytes = metadata.len() - state.offset;
        if new_bytes > MAX_READ_BYTES - self.read_bytes {
            return Err(io::Error::other("they are too large"));
        }

        file.seek(SeekFrom::Start(state.offset))?;
        let mut reader = BufReader::new(file.take(new_bytes));
        loop {
            let length = reader.by_ref().take(MIB as u64).read_until(b'\n', &mut state.partial_line)? as u64;
            if length == 0 {
                return Ok(Owner::ThisRun);
            }
            state.offset += length;
            self.read_bytes += length;

            if state.partial_line.ends_with(b"\n") {
                if self.read_line(state, tally) == Owner::AnotherRun {
                    return Ok(Owner::AnotherRun);
                }
            } else if state.partial_line.len() > MAX_LINE_BYTES {
                // The rest of the line is not JSON, so it is skipped too.
                state.partial_line.clear();
            }
        }
    }

    fn read_line(&self, state: &mut SessionFile, tally: &mut Tally) -> Owner {
        let line = serde_json::from_slice(&std::mem::take(&mut state.partial_line)).unwrap_or_default();
        let records = state.parser.read_line(&line);
        let is_ours = match self.folder {
            SessionFolder::Private { .. } => Some(true),
            SessionFolder::Shared(_) => state.parser.was_started_in(&self.directory),
        };
        match is_ours {
            Some(false) => return Owner::AnotherRun,
            Some(true) => {
                for record in records {
                    tally.add(record);
                }
            }
            // No harness states any usage before it has said where it runs.
            None => {}
        }
        Owner::ThisRun
    }

    fn unread_file(&self, inode: u64) -> SessionFile {
        let parser = self.harness.definition().session_parser(self.started_at);
        SessionFile { parser, inode, offset: 0, partial_line: Vec::new() }
    }

    /// It is no error that a harness has not made its folder, or has removed a file.
    fn note_error(&mut self, error: &io::Error) {
        if error.kind() != ErrorKind::NotFound {
            self.note_problem(&error.to_string());
        }
    }

    fn note_problem(&mut self, cause: &str) {
        let harness = self.harness.display_name();
        self.problem.get_or_insert_with(|| format!("not all of {harness}'s session files could be read: {cause}"));
    }
}

/// Opens each part of `path` in turn, so that none can be changed into a link meanwhile. A FIFO does not block it.
fn open_without_links(root: &Path, path: &Path) -> io::Result<File> {
    let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    let mut file = nix::fcntl::open(root, flags | OFlag::O_DIRECTORY, Mode::empty())?;
    for name in path {
        file = openat(&file, name, flags | OFlag::O_NOFOLLOW, Mode::empty())?;
    }
    Ok(file.into())
}
