//! Writes a backup or an archive so that the file appears only once it is whole and on disk.

use std::{
    fs::File,
    io::BufWriter,
    path::{Path, PathBuf, absolute},
};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::file::{LedgerItem, LedgerWriter};

/// A ledger file that is being written under a temporary name. If it is dropped before [`Self::commit`], it is deleted.
///
/// Only its owner can read it, since it holds private mail.
pub struct AtomicLedgerFile {
    writer: LedgerWriter<BufWriter<File>>,
    temporary: NamedTempFile,
    directory: PathBuf,
    path: PathBuf,
}

impl AtomicLedgerFile {
    pub fn create(path: &Path) -> Result<Self> {
        let directory = absolute(path)?.parent().with_context(|| cannot_write(path))?.to_owned();
        let temporary = NamedTempFile::new_in(&directory).with_context(|| cannot_write(path))?;
        let output = temporary.as_file().try_clone().with_context(|| cannot_write(path))?;
        Ok(Self { writer: LedgerWriter::new(BufWriter::new(output)), temporary, directory, path: path.to_owned() })
    }

    pub fn write(&mut self, item: &LedgerItem) -> Result<()> {
        self.writer.write(item)
    }

    /// Ends the file, syncs it and gives it its name. Any file that had that name is replaced.
    pub fn commit(self) -> Result<()> {
        let Self { writer, temporary, directory, path } = self;
        writer.finish().with_context(|| cannot_write(&path))?;
        temporary.as_file().sync_all().with_context(|| cannot_write(&path))?;
        temporary.persist(&path).with_context(|| cannot_write(&path))?;

        // The new name is durable only once its directory has been synced too.
        File::open(directory)?.sync_all()?;
        Ok(())
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
