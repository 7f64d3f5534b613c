//! Marks are files by which a test and its commands signal to each other.
//!
//! They are kept in the only folder outside its slot that a sandboxed command may write. The command finds that
//! folder in `$MARKS`.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// The folder that holds the marks of this home.
pub fn folder(home: &Path) -> PathBuf {
    home.join("marks")
}

/// Creates the folder, and writes machine settings that let sandboxed commands find it and write to it.
pub fn open(home: &Path) {
    let folder = folder(home);
    fs::create_dir_all(&folder).unwrap();

    let settings = format!("[sandbox]\nwrite = [{folder:?}]\nenv = ['MARKS']\n");
    fs::write(home.join("config.toml"), settings).unwrap();
}
