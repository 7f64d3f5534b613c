//! Lets two projects each have a worker of the same name.
//!
//! A name on the bus stands for one agent, with its own token, mail and claims. So a member whose name another
//! project's crew is using works as `NAME-PROJECT`, and gets its project's tasks that were added with `--to NAME`.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    fs::{self, File},
    io::ErrorKind,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};
use crewbus_local::files::{acquire_lock, try_lock, write_private};
use crewbus_nats::Client;
use crewbus_protocol::{
    Name, Refusal, Repository, Workspace,
    delegation::{List, Update, WatchBoard},
    task::TaskState,
};
use crewbus_repo::Project;
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::sleep};

use super::{log_file::log, record};

const FILE_NAME: &str = "names.json";
/// It is locked while a name is chosen, so that two processes that start together do not choose the same one.
const CHOICE_LOCK_FILE: &str = "names.lock";
/// These keep a new name within the limit on a name's length.
const MAX_NAME_CHARS: usize = 50;
const MAX_PROJECT_CHARS: usize = 20;
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The name on the bus of each member that cannot have the one in the settings.
///
/// A member keeps such a name for good, since its tasks, its mail and its costs are recorded under it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Renames(pub BTreeMap<Name, Name>);

impl Renames {
    pub(super) fn load(crew_directory: &Path) -> Result<Self> {
        let path = crew_directory.join(FILE_NAME);
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            json => serde_json::from_slice(&json?).with_context(|| format!("{} is damaged; delete it", path.display())),
        }
    }

    pub(crate) fn of_project(project: &Project) -> Result<Self> {
        Self::load(&record::crew_directory(project)?)
    }

    /// The name that a member of the settings works under.
    pub(crate) fn apply(&self, name: &Name) -> Name {
        self.0.get(name).unwrap_or(name).clone()
    }

    pub(super) fn save(&self, crew_directory: &Path) -> Result<()> {
        write_private(&crew_directory.join(FILE_NAME), &serde_json::to_string(self)?)
    }

    /// `names_in_use` has the names in other projects' crews.
    pub(super) fn name_on_bus(&mut self, name: Name, project: &str, names_in_use: &BTreeSet<Name>) -> Name {
        let present = self.0.get(&name).unwrap_or(&name);
        if !names_in_use.contains(present) {
            return present.clone();
        }

        let project = project.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let project = project.trim_matches('-');
        let stem = format!("{:.MAX_NAME_CHARS$}-{project:.MAX_PROJECT_CHARS$}", name.as_str());
        let numbered = (2..).map(|number| format!("{stem}-{number}"));
        let mut candidates = [stem.clone()].into_iter().chain(numbered).filter_map(|text| text.parse::<Name>().ok());
        let free = candidates.find(|candidate| !names_in_use.contains(candidate)).expect("the numbers do not end");
        self.0.insert(name, free.clone());
        free
    }
}

/// The name on the bus of a worker or a judge. Other clones avoid it for as long as this lives.
pub struct OwnName {
    pub name: Name,
    /// It has this name's entry, if it is not the one that was asked for.
    renames: Renames,
    /// It is `None` if another process of this clone has the name.
    _lock: Option<File>,
}

impl OwnName {
    /// A name that cannot be changed, because it is that of the caller's own token.
    pub fn fixed(name: Name) -> Self {
        Self { name, renames: Renames::default(), _lock: None }
    }

    pub fn choose(wanted: Name, project: &Project, workspace: &Workspace) -> Result<Self> {
        let directory = record::crew_directory(project)?;
        let _choice_lock = acquire_lock(&record::all_crews_directory()?.join(CHOICE_LOCK_FILE))?;
        let names_in_use = record::names_in_other_clones(&directory, workspace)?;
        let mut renames = Renames::load(&directory)?;
        let name = renames.name_on_bus(wanted.clone(), &project.repository_name().unwrap_or_default(), &names_in_use);
        if name != wanted {
            renames.save(&directory)?;
            log(format!("another project has a {wanted}, so this one is {name}"));
        }

        renames.0.retain(|original, _| *original == wanted);
        Ok(Self { _lock: try_lock(&record::name_lock_path(&directory, workspace, &name))?, name, renames })
    }

    pub fn is_renamed(&self) -> bool {
        !self.renames.0.is_empty()
    }

    /// Takes the repository's tasks that are for the name that was asked for. `client` is the Chief's.
    pub async fn forward_tasks(&self, client: &Client, repository: Repository) -> Infallible {
        forward_tasks(client, repository, watch::Sender::new(self.renames.clone()).subscribe()).await
    }
}

/// Gives the repository's ready tasks that are for a member's name in the settings to its name on the bus.
pub(super) async fn forward_tasks(
    client: &Client,
    repository: Repository,
    renames: watch::Receiver<Renames>,
) -> Infallible {
    loop {
        sleep(POLL_INTERVAL).await;
        let current = renames.borrow().clone();
        if !current.0.is_empty()
            && let Err(refusal) = forward_ready_tasks(client, &repository, &current).await
        {
            // This is tried again several times a second, so a warning would flood the log.
            tracing::debug!("tasks cannot be given to a renamed worker: {refusal}");
        }
    }
}

async fn forward_ready_tasks(
    client: &Client,
    repository: &Repository,
    Renames(renames): &Renames,
) -> Result<(), Refusal> {
    let board = client.call(&WatchBoard { repository: Some(repository.clone()), ..WatchBoard::default() }).await?;
    if !board.wants_workers.iter().any(|name| renames.contains_key(name)) {
        return Ok(());
    }
    for task in client.list_all(|cursor| List { state: Some(TaskState::Ready), cursor }).await? {
        if task.repository.as_ref() == Some(repository)
            && let Some(renamed) = task.to.as_ref().and_then(|name| renames.get(name))
        {
            client.call(&Update { to: Some(renamed.clone()), ..Update::new(task.id.clone()) }).await?;
            log(format!("{} goes to {renamed}", task.id));
        }
    }
    Ok(())
}
