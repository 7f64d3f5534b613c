//! The files by which other commands find a running crew.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_local::home::{Home, is_locked, write_private};
use crewbus_protocol::{Name, Workspace};
use crewbus_repo::Project;
use serde::{Deserialize, Serialize};

/// The supervisor holds it for as long as it lives.
pub const LIFE_LOCK: &str = "life.lock";
pub const RECORD: &str = "crew.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Crew {
    /// The supervisor's.
    pub pid: i32,
    pub workspace: Workspace,
    pub workers: Vec<Name>,
    pub judges: Vec<Name>,
    /// The crew's folder.
    pub logs: PathBuf,
}

/// The folder of a project's crew, with its record and its logs.
pub fn directory(project: &Project) -> Result<PathBuf> {
    Ok(Home::find()?.join("crews").join(project.key()))
}

impl Crew {
    pub fn running_in(directory: &Path) -> Option<Self> {
        let record = is_locked(&directory.join(LIFE_LOCK)).then(|| fs::read(directory.join(RECORD)))?;
        serde_json::from_slice(&record.ok()?).ok()
    }

    pub(super) fn save(&self) -> Result<()> {
        write_private(&self.logs.join(RECORD), &serde_json::to_string(self)?)
    }
}

/// The names that the crews of other supervisors have in this workspace.
pub fn names_in_use(workspace: &Workspace) -> Result<BTreeSet<Name>> {
    let directories = fs::read_dir(Home::find()?.join("crews"))?.flatten();
    let crews = directories.filter_map(|entry| Crew::running_in(&entry.path()));
    let others = crews.filter(|crew| crew.workspace == *workspace && crew.pid != std::process::id() as i32);
    Ok(others.flat_map(|crew| [crew.workers, crew.judges]).flatten().collect())
}
