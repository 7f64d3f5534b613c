//! The archive index on disk. It holds the items that have left a service's memory, such as finished tasks.
//!
//! It is only a cache, since the ledger can rebuild it. New items are buffered in memory, and a background thread saves
//! them, so that no request waits for the disk.

use std::{
    fs::{File, TryLockError},
    ops::Bound,
    path::{Path, PathBuf},
    sync::Arc,
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result};
use crewbus_replica::{IndexStore, MemoryIndex};
use redb::{Database, DatabaseError, ReadOnlyTable, ReadableDatabase, TableDefinition};
use tokio::sync::oneshot;

const ITEMS: TableDefinition<&str, &str> = TableDefinition::new("items");
/// It has one row: a ledger's id, and the sequence of the record up to which the items are complete.
const PROGRESS: TableDefinition<&str, u64> = TableDefinition::new("progress");
const CACHE_BYTES: usize = 8 << 20;
/// Items are buffered until they reach this size, so that the ledger's writes do not each cost a second sync.
const MAX_BUFFER_BYTES: usize = 4 << 20;

type ItemsTable = ReadOnlyTable<&'static str, &'static str>;

pub(super) struct DiskIndex {
    /// It is `None` if the file could not be reopened after a failed save.
    database: Option<Arc<Database>>,
    /// The items in the file, as the last save left it.
    saved_items: Option<ItemsTable>,
    running_save: Option<RunningSave>,
    /// The items that no save has taken yet.
    buffer: MemoryIndex,
    buffer_bytes: usize,
    path: PathBuf,
    ledger_id: Arc<str>,
    /// The record up to which the index is complete, counting the items in memory.
    seq: u64,
    /// The same for the file alone.
    saved_seq: u64,
    /// This is the last field, so that the lock is released only after the database is closed.
    _lock: File,
}

struct RunningSave {
    items: Arc<MemoryIndex>,
    /// The record up to which the file will be complete.
    seq: u64,
    thread: JoinHandle<Result<()>>,
}

/// Lets a task wait for a save without blocking. Dropping it does not stop the save.
pub(super) struct SaveHandle(oneshot::Receiver<()>);

impl SaveHandle {
    /// Waits until the save has ended, whether or not it succeeded.
    pub async fn finished(self) {
        // Nothing is ever sent. The error means that the sender was dropped, which is the signal.
        _ = self.0.await;
    }
}

impl DiskIndex {
    /// Opens the first file called `<name>-N.redb` that no other process is using.
    ///
    /// The file is emptied if it is damaged, belongs to another ledger, or claims to hold records after `last_seq`.
    pub fn open(directory: &Path, name: &str, ledger_id: &str, last_seq: u64) -> Result<Self> {
        std::fs::create_dir_all(directory).with_context(|| format!("cannot make {}", directory.display()))?;
        let (path, lock) = lock_free_file(directory, name)?;
        let (database, seq) = match open_if_usable(&path, ledger_id, last_seq) {
            Some(usable) => usable,
            None => {
                tracing::debug!("starting a new archive index in {}", path.display());
                (recreate_database(&path, ledger_id)?, 0)
            }
        };

        Ok(Self {
            saved_items: Some(read_items_table(&database)?),
            database: Some(Arc::new(database)),
            running_save: None,
            buffer: MemoryIndex::new(),
            buffer_bytes: 0,
            path,
            ledger_id: ledger_id.into(),
            seq,
            saved_seq: seq,
            _lock: lock,
        })
    }

    /// The record up to which the index is complete.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// Adds the items of the record `seq`, unless the index already includes that record.
    pub fn put(&mut self, seq: u64, items: impl IntoIterator<Item = (String, String)>) {
        if seq > self.seq {
            self.seq = seq;
            for (key, value) in items {
                self.buffer_bytes += key.len() + value.len();
                self.buffer.insert(key, value);
            }
        }

        if self.buffer_bytes >= MAX_BUFFER_BYTES {
            self.start_save();
        } else if self.running_save.as_ref().is_some_and(|save| save.thread.is_finished()) {
            self.finish_save();
        }
    }

    /// Starts to save the buffer. If the previous save is still running, it first blocks until that has ended.
    pub fn start_save(&mut self) -> SaveHandle {
        self.finish_save();
        self.buffer_bytes = 0;
        let (sender, receiver) = oneshot::channel();
        if self.seq > self.saved_seq {
            self.running_save = Some(self.spawn_save(sender));
        }
        SaveHandle(receiver)
    }

    /// Saves the buffer, and blocks until that has ended.
    pub fn flush(&mut self) {
        self.start_save();
        self.finish_save();
    }

    fn spawn_save(&mut self, dropped_when_done: oneshot::Sender<()>) -> RunningSave {
        let items = Arc::new(std::mem::take(&mut self.buffer));
        let items_to_write = items.clone();
        let database = self.database.clone();
        let ledger_id = self.ledger_id.clone();
        let seq = self.seq;
        let thread = thread::spawn(move || {
            let _dropped_when_done = dropped_when_done;
            let database = database.context("its file cannot be opened")?;
            write_items(&database, &items_to_write, &ledger_id, seq)
        });
        RunningSave { items, seq, thread }
    }

    /// Waits for the running save. If it failed, its items stay in memory, and a restart will replay from further back.
    fn finish_save(&mut self) {
        let Some(save) = self.running_save.take() else { return };
        self.saved_items = None;

        match save.thread.join().expect("saving does not panic") {
            Ok(()) => self.saved_seq = save.seq,
            Err(error) => {
                tracing::warn!("the index of finished work could not be saved: {error:#}");
                let newer_items = std::mem::replace(&mut self.buffer, Arc::unwrap_or_clone(save.items));
                self.buffer.extend(newer_items);
                self.reopen_database();
            }
        }

        if let Some(database) = &self.database {
            match read_items_table(database) {
                Ok(table) => self.saved_items = Some(table),
                Err(error) => tracing::warn!("the index of finished work cannot be read: {error:#}"),
            }
        }
    }

    /// After a failed write, the database refuses everything until it is closed and opened again.
    fn reopen_database(&mut self) {
        self.database = None;
        match open_database(&self.path) {
            Ok(database) => self.database = Some(Arc::new(database)),
            Err(error) => tracing::warn!("{} cannot be opened again: {error}", self.path.display()),
        }
    }

    fn saved_items(&self) -> Result<&ItemsTable, redb::Error> {
        self.saved_items.as_ref().ok_or(redb::Error::PreviousIo)
    }

    fn get_saved(&self, key: &str) -> Result<Option<String>, redb::Error> {
        let value = self.saved_items()?.get_owned(key)?;
        Ok(value.map(|value| value.value().to_owned()))
    }

    fn saved_after(&self, after_key: &str, limit: usize) -> Result<MemoryIndex, redb::Error> {
        let mut items = MemoryIndex::new();
        for row in self.saved_items()?.range_owned((Bound::Excluded(after_key), Bound::Unbounded))?.take(limit) {
            let (key, value) = row?;
            items.insert(key.value().to_owned(), value.value().to_owned());
        }
        Ok(items)
    }

    fn items_being_saved(&self) -> Option<&MemoryIndex> {
        self.running_save.as_ref().map(|save| &*save.items)
    }
}

/// A key can be in three places. The buffer is the newest, then the running save, and then the file.
impl IndexStore for DiskIndex {
    fn get(&self, key: &str) -> Result<Option<String>, String> {
        match self.buffer.get(key).or_else(|| self.items_being_saved()?.get(key)) {
            Some(value) => Ok(Some(value.clone())),
            None => self.get_saved(key).map_err(|error| error.to_string()),
        }
    }

    fn entries_after(&self, key: &str, limit: usize) -> Result<Vec<(String, String)>, String> {
        let mut merged = self.saved_after(key, limit).map_err(|error| error.to_string())?;
        if let Some(items) = self.items_being_saved() {
            merged.extend(items.entries_after(key, limit)?);
        }
        merged.extend(self.buffer.entries_after(key, limit)?);
        Ok(merged.into_iter().take(limit).collect())
    }
}

/// Returns the path of a database file that no other process is using, and the lock that reserves it.
///
/// The database's own lock is not enough, since it lapses while the file is being replaced.
fn lock_free_file(directory: &Path, name: &str) -> Result<(PathBuf, File)> {
    let mut number = 0;
    loop {
        let lock = File::create(directory.join(format!("{name}-{number}.lock")))?;
        match lock.try_lock() {
            Ok(()) => return Ok((directory.join(format!("{name}-{number}.redb")), lock)),
            Err(TryLockError::WouldBlock) => number += 1,
            Err(error) => return Err(error.into()),
        }
    }
}

fn open_database(path: &Path) -> Result<Database, DatabaseError> {
    Database::builder().set_cache_size(CACHE_BYTES).create(path)
}

/// Returns the database and the record up to which it is complete. Any error only means that it has to be rebuilt.
fn open_if_usable(path: &Path, ledger_id: &str, last_seq: u64) -> Option<(Database, u64)> {
    let database = open_database(path).ok()?;
    let seq = read_progress(&database, ledger_id).ok().flatten()?;
    (seq <= last_seq).then_some((database, seq))
}

fn recreate_database(path: &Path, ledger_id: &str) -> Result<Database> {
    std::fs::remove_file(path).with_context(|| format!("cannot replace {}", path.display()))?;
    let database = open_database(path)?;
    write_items(&database, &MemoryIndex::new(), ledger_id, 0)?;
    Ok(database)
}

fn read_progress(database: &Database, ledger_id: &str) -> Result<Option<u64>> {
    let table = database.begin_read()?.open_table(PROGRESS)?;
    Ok(table.get_owned(ledger_id)?.map(|seq| seq.value()))
}

fn read_items_table(database: &Database) -> Result<ItemsTable> {
    Ok(database.begin_read()?.open_table(ITEMS)?)
}

/// Adds the items and records the progress, in one transaction.
fn write_items(database: &Database, items: &MemoryIndex, ledger_id: &str, seq: u64) -> Result<()> {
    let mut transaction = database.begin_write()?;
    transaction.set_quick_repair(true);
    {
        let mut table = transaction.open_table(ITEMS)?;
        for (key, value) in items {
            table.insert(key.as_str(), value.as_str())?;
        }
        transaction.open_table(PROGRESS)?.insert(ledger_id, seq)?;
    }
    transaction.commit()?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn items(keys: &[&str]) -> Vec<(String, String)> {
        keys.iter().map(|key| (key.to_string(), key.to_uppercase())).collect()
    }

    #[test]
    fn it_keeps_what_was_flushed_and_only_for_the_same_ledger() {
        let directory = tempfile::tempdir().unwrap();
        let open = |ledger_id, last_seq| DiskIndex::open(directory.path(), "tasks", ledger_id, last_seq).unwrap();

        for (ledger_id, last_seq, kept_keys) in [("one", 9, &["a", "c"][..]), ("two", 9, &[]), ("one", 4, &[])] {
            let mut index = open("one", 0);
            index.put(5, items(&["a", "c"]));
            index.flush();
            index.put(6, items(&["b"]));
            assert_eq!(index.entries_after("a", 9), Ok(items(&["b", "c"])));
            assert_eq!(open("one", 9).seq(), 0, "a second process gets a file of its own");

            drop(index);
            assert_eq!(open(ledger_id, last_seq).entries_after("", 9), Ok(items(kept_keys)));
        }

        std::fs::write(directory.path().join("tasks-0.redb"), "not a database").unwrap();
        assert_eq!(open("one", 9).get("a"), Ok(None));
    }
}
