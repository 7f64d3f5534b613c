//! The files by which other commands find a running crew.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_local::{
    files::{is_locked, write_private},
    home::Home,
};
use crewbus_protocol::{Branch, Name, Target, Workspace};
use crewbus_repo::Project;
use serde::{Deserialize, Serialize};

use super::renames::Renames;

/// The supervisor keeps this file locked for as long as it lives.
pub const RUNNING_LOCK_FILE: &str = "life.lock";
/// This file holds the [`CrewRecord`].
pub const RECORD_FILE: &str = "crew.json";

/// A running crew.
#[derive(Clone, Serialize, Deserialize)]
pub struct CrewRecord {
    /// The process id of the supervisor.
    pub pid: i32,
    pub workspace: Workspace,
    /// The repository, and the branch that the crew was started on.
    pub target: Option<Target>,
    /// If it is present, the crew leaves the tasks of other branches alone.
    pub only_branch: Option<Branch>,
    #[serde(default)]
    pub renamed: Renames,
    pub workers: Vec<Name>,
    pub judges: Vec<Name>,
    /// The crew's folder, which has its logs and this record.
    pub logs: PathBuf,
}

fn all_crews_directory() -> Result<PathBuf> {
    Ok(Home::find()?.join("crews"))
}

/// The folder of a project's crew.
pub fn crew_directory(project: &Project) -> Result<PathBuf> {
    Ok(all_crews_directory()?.join(project.clone_id()))
}

impl CrewRecord {
    /// Reads the record in a crew's folder. Returns `None` if no supervisor is running there, or if it has not written
    /// its record yet.
    pub fn running_in(crew_directory: &Path) -> Option<Self> {
        if !is_locked(&crew_directory.join(RUNNING_LOCK_FILE)) {
            return None;
        }
        let json = fs::read(crew_directory.join(RECORD_FILE)).ok()?;
        serde_json::from_slice(&json).ok()
    }

    pub(super) fn save(&self) -> Result<()> {
        write_private(&self.logs.join(RECORD_FILE), &serde_json::to_string(self)?)
    }
}

/// The names of the workers and judges that other supervisors are running in this workspace.
pub fn names_in_use(workspace: &Workspace) -> Result<BTreeSet<Name>> {
    let mut names = BTreeSet::new();
    for entry in fs::read_dir(all_crews_directory()?)?.flatten() {
        if let Some(crew) = CrewRecord::running_in(&entry.path())
            && crew.workspace == *workspace
            && crew.pid != std::process::id() as i32
        {
            names.extend(crew.workers);
            names.extend(crew.judges);
        }
    }
    Ok(names)
}
