//! The files by which other commands find a running crew.

use std::{
    collections::{BTreeMap, BTreeSet},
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

/// The supervisor keeps this file locked for as long as it lives.
pub const RUNNING_LOCK_FILE: &str = "life.lock";
/// This file holds the [`CrewRecord`].
pub const RECORD_FILE: &str = "crew.json";

/// Holds a file for each worker and judge that has run in this clone, by workspace and name. It is locked while that runs.
const NAMES_FOLDER: &str = "names";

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
    /// The name on the bus of each member that cannot have the one in the settings.
    #[serde(default)]
    pub renamed: BTreeMap<Name, Name>,
    pub workers: Vec<Name>,
    pub judges: Vec<Name>,
    /// The crew's folder, which has its logs and this record.
    pub logs: PathBuf,
}

pub(super) fn all_crews_directory() -> Result<PathBuf> {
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

/// The file that a running worker or judge keeps locked.
pub(super) fn name_lock_path(crew_directory: &Path, workspace: &Workspace, name: &Name) -> PathBuf {
    crew_directory.join(NAMES_FOLDER).join(workspace.as_str()).join(name.as_str())
}

/// The names of the workers and judges that other clones have in this workspace, with or without a supervisor.
pub(super) fn names_in_other_clones(own_directory: &Path, workspace: &Workspace) -> Result<BTreeSet<Name>> {
    let mut names = BTreeSet::new();
    for directory in fs::read_dir(all_crews_directory()?)?.flatten().map(|entry| entry.path()) {
        if directory == own_directory {
            continue;
        }
        if let Some(crew) = CrewRecord::running_in(&directory).filter(|crew| crew.workspace == *workspace) {
            names.extend(crew.workers.into_iter().chain(crew.judges));
        }
        // The folder is absent until a worker or a judge has run there.
        let locks = fs::read_dir(directory.join(NAMES_FOLDER).join(workspace.as_str())).into_iter().flatten().flatten();
        names.extend(
            locks.filter(|lock| is_locked(&lock.path())).filter_map(|lock| lock.file_name().to_str()?.parse().ok()),
        );
    }
    Ok(names)
}

/// Whether a supervisor is running a crew in this workspace.
pub(super) fn is_any_crew_running(workspace: &Workspace) -> Result<bool> {
    let mut crews =
        fs::read_dir(all_crews_directory()?)?.flatten().filter_map(|entry| CrewRecord::running_in(&entry.path()));
    Ok(crews.any(|crew| crew.workspace == *workspace))
}
