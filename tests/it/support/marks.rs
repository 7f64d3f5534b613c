//! The one folder outside its slot that a test's command can write. It is `$MARKS` there.

use std::{
    fs,
    path::{Path, PathBuf},
};

pub fn folder(home: &Path) -> PathBuf {
    home.join("marks")
}

/// Opens it in the sandbox, through this machine's settings.
pub fn open(home: &Path) {
    fs::create_dir_all(folder(home)).unwrap();
    let settings = format!("[sandbox]\nwrite = [{:?}]\nenv = ['MARKS']\n", folder(home));
    fs::write(home.join("config.toml"), settings).unwrap();
}
