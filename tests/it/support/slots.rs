use std::path::{Path, PathBuf};

/// The folder of a home's slots, which is removed when the test ends.
pub struct Slots(PathBuf);

impl Slots {
    pub fn beside(home: &Path) -> Self {
        Self(format!("{}-slots", home.display()).into())
    }

    /// The slots of the one project that has any.
    pub fn all(&self) -> Vec<PathBuf> {
        let entries = |folder: &Path| folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
        entries(&entries(&self.0).into_iter().find(|folder| !folder.ends_with("numbers")).unwrap())
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        // It is in the temporary folder, and a failure here would hide the test's own.
        _ = crewbus_exec::files::remove(&self.0);
    }
}
