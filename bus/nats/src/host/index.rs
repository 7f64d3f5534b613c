//! The index of finished things, in a file beside the process. It is a cache: the ledger can rebuild it.

use std::{
    fs::{File, TryLockError},
    ops::Bound,
    path::{Path, PathBuf},
    sync::Arc,
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result};
use crewbus_replica::{Index, MemoryIndex};
use redb::{Database, DatabaseError, ReadOnlyTable, ReadableDatabase, TableDefinition};
use tokio::sync::oneshot;

const ITEMS: TableDefinition<&str, &str> = TableDefinition::new("items");
/// One row: a ledger's id, and the record up to which the items are complete.
const PROGRESS: TableDefinition<&str, u64> = TableDefinition::new("progress");
const CACHE_BYTES: usize = 8 << 20;
/// Items wait in memory until they come to this much, so that the ledger's writes do not each cost a second sync.
const BUFFER_BYTES: usize = 4 << 20;

pub(crate) struct DiskIndex {
    database: Option<Arc<Database>>,
    /// The file as the last save left it.
    saved: Option<ReadOnlyTable<&'static str, &'static str>>,
    /// A thread of its own writes these, so that no request waits for the disk.
    saving: Option<(Arc<MemoryIndex>, JoinHandle<Result<u64>>)>,
    buffer: MemoryIndex,
    buffered_bytes: usize,
    path: PathBuf,
    ledger_id: Arc<str>,
    seq: u64,
    saved_seq: u64,
    /// Last, so that it is let go after the database.
    _slot: File,
}

fn open_database(path: &Path) -> Result<Database, DatabaseError> {
    Database::builder().set_cache_size(CACHE_BYTES).create(path)
}

/// The database's own lock will not do, since it lapses while a file is being replaced.
fn take_slot(directory: &Path, name: &str) -> Result<(PathBuf, File)> {
    for slot in 0.. {
        let lock = File::create(directory.join(format!("{name}-{slot}.lock")))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {}
            locked => return Ok(locked.map(|()| (directory.join(format!("{name}-{slot}.redb")), lock))?),
        }
    }
    unreachable!("slots never end")
}

fn write(database: &Database, items: &MemoryIndex, ledger_id: &str, seq: u64) -> Result<u64> {
    let mut transaction = database.begin_write()?;
    transaction.set_quick_repair(true);
    {
        let mut table = transaction.open_table(ITEMS)?;
        items.iter().try_for_each(|(key, value)| table.insert(key.as_str(), value.as_str()).map(drop))?;
        transaction.open_table(PROGRESS)?.insert(ledger_id, seq)?;
    }
    transaction.commit()?;
    Ok(seq)
}

impl DiskIndex {
    /// Opens the first file called `<name>-N.redb` that no other process has. It is emptied if it is damaged, belongs
    /// to another ledger, or claims records after `last_seq`.
    pub fn open(directory: &Path, name: &str, ledger_id: &str, last_seq: u64) -> Result<Self> {
        std::fs::create_dir_all(directory).with_context(|| format!("cannot make {}", directory.display()))?;
        let (path, slot) = take_slot(directory, name)?;
        let database = open_database(&path);
        let progress = |database: &Database| {
            Some(database.begin_read().ok()?.open_table(PROGRESS).ok()?.get_owned(ledger_id).ok()??.value())
        };
        let usable =
            database.ok().and_then(|database| Some((progress(&database).filter(|seq| *seq <= last_seq)?, database)));
        let (seq, database) = match usable {
            Some(usable) => usable,
            None => {
                std::fs::remove_file(&path).with_context(|| format!("cannot replace {}", path.display()))?;
                let database = open_database(&path)?;
                (write(&database, &MemoryIndex::new(), ledger_id, 0)?, database)
            }
        };
        Ok(Self {
            saved: Some(database.begin_read()?.open_table(ITEMS)?),
            database: Some(Arc::new(database)),
            saving: None,
            buffer: MemoryIndex::new(),
            buffered_bytes: 0,
            path,
            ledger_id: ledger_id.into(),
            seq,
            saved_seq: seq,
            _slot: slot,
        })
    }

    /// The record up to which it is complete.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    pub fn put(&mut self, seq: u64, items: impl IntoIterator<Item = (String, String)>) {
        if seq > self.seq {
            self.seq = seq;
            for (key, value) in items {
                self.buffered_bytes += key.len() + value.len();
                self.buffer.insert(key, value);
            }
        }
        if self.buffered_bytes >= BUFFER_BYTES {
            drop(self.save());
        } else if self.saving.as_ref().is_some_and(|(_, thread)| thread.is_finished()) {
            self.finish_saving();
        }
    }

    /// Starts to save all that it has, once the last save has ended. The receiver ends when this one does.
    pub fn save(&mut self) -> oneshot::Receiver<()> {
        self.finish_saving();
        self.buffered_bytes = 0;
        let (done, ending) = oneshot::channel();
        if self.seq > self.saved_seq {
            let items = Arc::new(std::mem::take(&mut self.buffer));
            let (database, own, ledger_id, seq) =
                (self.database.clone(), items.clone(), self.ledger_id.clone(), self.seq);
            let thread = thread::spawn(move || {
                let _done = done;
                write(&*database.context("its file cannot be opened")?, &own, &ledger_id, seq)
            });
            self.saving = Some((items, thread));
        }
        ending
    }

    /// Saves all that it has, and waits for that.
    pub fn flush(&mut self) {
        drop(self.save());
        self.finish_saving();
    }

    /// If the disk will not take them, the items stay in memory and a restart replays further back.
    fn finish_saving(&mut self) {
        let Some((items, thread)) = self.saving.take() else { return };
        self.saved = None;
        match thread.join().expect("saving does not panic") {
            Ok(seq) => self.saved_seq = seq,
            Err(error) => {
                tracing::warn!("the index of finished work could not be saved: {error:#}");
                let newer = std::mem::replace(&mut self.buffer, Arc::unwrap_or_clone(items));
                self.buffer.extend(newer);
                // After a failed write the file refuses everything until it is opened again.
                self.database = None;
                self.database = open_database(&self.path).ok().map(Arc::new);
            }
        }
        self.saved = self.database.as_ref().and_then(|database| database.begin_read().ok()?.open_table(ITEMS).ok());
    }

    fn saved(&self) -> Result<&ReadOnlyTable<&'static str, &'static str>, redb::Error> {
        self.saved.as_ref().ok_or(redb::Error::PreviousIo)
    }

    /// The older first.
    fn unsaved(&self) -> impl DoubleEndedIterator<Item = &MemoryIndex> {
        self.saving.iter().map(|(items, _)| &**items).chain([&self.buffer])
    }
}

impl Index for DiskIndex {
    fn get(&self, key: &str) -> Result<Option<String>, String> {
        if let Some(value) = self.unsaved().rev().find_map(|items| items.get(key)) {
            return Ok(Some(value.clone()));
        }
        let stored = || Ok::<_, redb::Error>(self.saved()?.get_owned(key)?.map(|value| value.value().to_owned()));
        stored().map_err(|error| error.to_string())
    }

    fn after(&self, key: &str, limit: usize) -> Result<Vec<(String, String)>, String> {
        let stored = || -> Result<MemoryIndex, redb::Error> {
            let rows = self.saved()?.range_owned((Bound::Excluded(key), Bound::Unbounded))?.take(limit);
            rows.map(|row| Ok(row.map(|(key, value)| (key.value().to_owned(), value.value().to_owned()))?)).collect()
        };
        let mut merged = stored().map_err(|error| error.to_string())?;
        for items in self.unsaved() {
            merged.extend(items.after(key, limit)?);
        }
        Ok(merged.into_iter().take(limit).collect())
    }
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
        let open = |ledger, last_seq| DiskIndex::open(directory.path(), "tasks", ledger, last_seq).unwrap();
        for (ledger, last_seq, kept) in [("one", 9, &["a", "c"][..]), ("two", 9, &[]), ("one", 4, &[])] {
            let mut index = open("one", 0);
            index.put(5, items(&["a", "c"]));
            index.flush();
            index.put(6, items(&["b"]));
            assert_eq!(index.after("a", 9), Ok(items(&["b", "c"])));
            assert_eq!(open("one", 9).seq(), 0, "a second process gets a file of its own");
            drop(index);
            assert_eq!(open(ledger, last_seq).after("", 9), Ok(items(kept)));
        }
        std::fs::write(directory.path().join("tasks-0.redb"), "not a database").unwrap();
        assert_eq!(open("one", 9).get("a"), Ok(None));
    }
}
