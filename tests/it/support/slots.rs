//! The folder in which crewbus keeps its slots: the private copies of a repository where attempts and checks run.

use std::path::{Path, PathBuf};

/// The folder of one home's slots, which is removed when the test ends.
pub struct Slots(PathBuf);

impl Slots {
    /// The slots are next to the home and not inside it, so removing the home does not remove them.
    pub fn beside(home: &Path) -> Self {
        Self(format!("{}-slots", home.display()).into())
    }

    /// The folder of each slot. Only one project may have slots.
    pub fn all(&self) -> Vec<PathBuf> {
        // `numbers` is the only entry that is not a project.
        let project = entries(&self.0).into_iter().find(|folder| !folder.ends_with("numbers")).unwrap();
        entries(&project)
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        // It is in the temporary folder, and a panic here would hide the test's own failure.
        _ = crewbus_exec::files::remove(&self.0);
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}
