//! The index of finished things, in a file beside the process. It is a cache: the ledger can rebuild it.

use std::{
    ops::Bound,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use crewbus_replica::{Index, MemoryIndex};
use redb::{Database, DatabaseError, ReadOnlyTable, ReadableDatabase, TableDefinition};

const ITEMS: TableDefinition<&str, &str> = TableDefinition::new("items");
/// One row: a ledger's id, and the record up to which the items are complete.
const PROGRESS: TableDefinition<&str, u64> = TableDefinition::new("progress");
const CACHE_BYTES: usize = 8 << 20;
/// Items wait in memory until there are this many, so that the ledger's writes do not each cost a second sync.
const BUFFERED: usize = 2_048;

pub(crate) struct DiskIndex {
    database: Option<Database>,
    path: PathBuf,
    flush_at: usize,
    ledger_id: String,
    buffer: MemoryIndex,
    seq: u64,
    flushed_seq: u64,
}

fn open_database(path: &Path) -> Result<Database, DatabaseError> {
    Database::builder().set_cache_size(CACHE_BYTES).create(path)
}

impl DiskIndex {
    /// Opens the first file called `<name>-N.redb` that no other process has. It is emptied if it is damaged, belongs
    /// to another ledger, or claims records after `last_seq`.
    pub fn open(directory: &Path, name: &str, ledger_id: &str, last_seq: u64) -> Result<Self> {
        std::fs::create_dir_all(directory).with_context(|| format!("cannot make {}", directory.display()))?;
        let paths = (0..).map(|slot| directory.join(format!("{name}-{slot}.redb")));
        let mut opened = paths.map(|path| (open_database(&path), path));
        let (database, path) = opened
            .find(|(database, _)| !matches!(database, Err(DatabaseError::DatabaseAlreadyOpen)))
            .expect("slots never end");
        let progress = |database: &Database| {
            Some(database.begin_read().ok()?.open_table(PROGRESS).ok()?.get_owned(ledger_id).ok()??.value())
        };
        let usable =
            database.ok().and_then(|database| Some((progress(&database).filter(|seq| *seq <= last_seq)?, database)));
        let is_new = usable.is_none();
        let (seq, database) = match usable {
            Some(usable) => usable,
            None => {
                std::fs::remove_file(&path).with_context(|| format!("cannot replace {}", path.display()))?;
                (0, open_database(&path)?)
            }
        };
        let mut index = Self {
            database: Some(database),
            path,
            flush_at: BUFFERED,
            ledger_id: ledger_id.to_owned(),
            buffer: MemoryIndex::new(),
            seq,
            flushed_seq: seq,
        };
        if is_new {
            index.write()?;
        }
        Ok(index)
    }

    /// The record up to which it is complete.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    pub fn put(&mut self, seq: u64, items: impl IntoIterator<Item = (String, String)>) {
        if seq > self.seq {
            self.seq = seq;
            self.buffer.extend(items);
        }
        if self.buffer.len() >= self.flush_at {
            self.flush();
        }
    }

    /// If the disk will not take them, the items stay in memory and a restart replays further back.
    pub fn flush(&mut self) {
        if self.seq > self.flushed_seq
            && let Err(error) = self.write()
        {
            tracing::warn!("the index of finished work could not be saved: {error:#}");
            // After a failed write the file refuses everything until it is opened again.
            self.database = None;
            self.database = open_database(&self.path).ok();
        }
        self.flush_at = self.buffer.len() + BUFFERED;
    }

    fn database(&self) -> Result<&Database, redb::Error> {
        self.database.as_ref().ok_or(redb::Error::PreviousIo)
    }

    fn write(&mut self) -> Result<()> {
        let mut transaction = self.database()?.begin_write()?;
        transaction.set_quick_repair(true);
        {
            let mut items = transaction.open_table(ITEMS)?;
            self.buffer.iter().try_for_each(|(key, value)| items.insert(key.as_str(), value.as_str()).map(drop))?;
            transaction.open_table(PROGRESS)?.insert(self.ledger_id.as_str(), self.seq)?;
        }
        transaction.commit()?;
        self.buffer.clear();
        self.flushed_seq = self.seq;
        Ok(())
    }

    fn items(&self) -> Result<ReadOnlyTable<&'static str, &'static str>, redb::Error> {
        Ok(self.database()?.begin_read()?.open_table(ITEMS)?)
    }
}

impl Index for DiskIndex {
    fn get(&self, key: &str) -> Result<Option<String>, String> {
        if let Some(value) = self.buffer.get(key) {
            return Ok(Some(value.clone()));
        }
        let stored = || Ok::<_, redb::Error>(self.items()?.get_owned(key)?.map(|value| value.value().to_owned()));
        stored().map_err(|error| error.to_string())
    }

    fn after(&self, key: &str, limit: usize) -> Result<Vec<(String, String)>, String> {
        let stored = || -> Result<MemoryIndex, redb::Error> {
            let rows = self.items()?.range_owned((Bound::Excluded(key), Bound::Unbounded))?.take(limit);
            rows.map(|row| Ok(row.map(|(key, value)| (key.value().to_owned(), value.value().to_owned()))?)).collect()
        };
        let mut merged = stored().map_err(|error| error.to_string())?;
        merged.extend(self.buffer.after(key, limit)?);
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
