//! Imports the Git LFS files that an agent has added. Its commits hold only pointers to them.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::Path,
};

use anyhow::Result;
use crewbus_exec::files;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::checkout::{Checkout, SourceRepository};

const SHA256_HEX_DIGITS: usize = 64;
const COPY_BUFFER_BYTES: usize = 64 * 1024;

/// Copies the LFS objects in the agent's git directory to the store of the checkout's source repository.
pub async fn import_objects(checkout: &Checkout) -> Result<()> {
    let agent_store = Path::new(".git/lfs/objects");
    if !files::is_directory_under(&checkout.tree, agent_store) {
        return Ok(());
    }
    let store = SourceRepository::read(&checkout.source_dir).await?.lfs_storage().join("objects");

    for entry in WalkDir::new(checkout.tree.join(agent_store)).into_iter().flatten() {
        let name = entry.file_name().to_string_lossy();
        let is_hash = name.len() == SHA256_HEX_DIGITS && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        if entry.file_type().is_file() && is_hash {
            import_object(entry.path(), &name, &store)?;
        }
    }
    Ok(())
}

/// Copies one object that the store lacks. It is dropped if its content does not have the hash that its name claims.
fn import_object(file: &Path, claimed_hash: &str, store: &Path) -> Result<()> {
    let folder = store.join(&claimed_hash[..2]).join(&claimed_hash[2..4]);
    let destination = folder.join(claimed_hash);
    if destination.exists() {
        return Ok(());
    }

    fs::create_dir_all(store)?;
    let mut copy = tempfile::NamedTempFile::new_in(store)?;
    let actual_hash = copy_and_hash(File::open(file)?, copy.as_file_mut())?;
    if actual_hash == claimed_hash {
        fs::create_dir_all(folder)?;
        copy.persist(destination)?;
    }
    Ok(())
}

/// Returns the SHA-256 of the bytes that it copied.
fn copy_and_hash(mut from: File, to: &mut File) -> io::Result<String> {
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; COPY_BUFFER_BYTES];
    loop {
        let count = from.read(&mut buffer)?;
        if count == 0 {
            return Ok(hex::encode(hasher.finalize()));
        }
        hasher.update(&buffer[..count]);
        to.write_all(&buffer[..count])?;
    }
}
