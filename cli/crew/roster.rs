//! Who is in a crew, and the command line of each.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use crewbus_protocol::{Name, Workspace};

use super::Crew;
use crate::{
    home::Home,
    project::config::{self, Config},
    wrapper::judge::JUDGE,
};

const MAX_MEMBERS: usize = 128;

/// A name, and the arguments to run `crewbus` with.
pub type Post = (Name, Vec<String>);

pub struct Roster {
    pub workers: Vec<Post>,
    pub judges: Vec<Post>,
}

/// The names that the crews of other projects have in this workspace.
pub fn names_in_use(workspace: &Workspace) -> Result<BTreeSet<Name>> {
    let directories = std::fs::read_dir(Home::find()?.join("crews"))?.flatten();
    let crews =
        directories.filter_map(|entry| Crew::running_in(&entry.path())).filter(|crew| crew.workspace == *workspace);
    Ok(crews.flat_map(|crew| [crew.workers, crew.judges]).flatten().collect())
}

fn numbered(name: &str, n: usize) -> Result<Name> {
    format!("{name}-{n}").parse().map_err(|why| anyhow!("{}: {name}-{n}: {why}", config::PATH))
}

fn post(name: Name, flags: impl IntoIterator<Item = String>, heartbeat: &str, script: Option<&str>) -> Post {
    let command = script.into_iter().flat_map(|script| ["--", "/bin/sh", "-c", script]);
    let rest = ["--chief", "--quiet", heartbeat].into_iter().chain(command).map(str::to_owned);
    (name, flags.into_iter().chain(rest).collect())
}

impl Roster {
    pub fn of(config: &Config, heartbeat: &str, in_use: &BTreeSet<Name>) -> Result<Self> {
        let mut workers = Vec::new();
        for (name, config::Staffed(worker)) in &config.workers {
            let count = worker.count.map_or(1, |count| count.0);
            for n in 1..=count {
                let name = if count == 1 { name.clone() } else { numbered(name.as_str(), n)? };
                let flags = ["work".to_owned(), name.to_string()]
                    .into_iter()
                    .chain(worker.with.iter().map(|with| format!("--with={with}")))
                    .chain(worker.allow.iter().map(|script| format!("--allow={}", script.0)))
                    .chain(worker.role.iter().map(|role| format!("--role={role}")))
                    .chain(worker.capabilities.iter().map(|capability| format!("--capability={capability}")));
                workers.push(post(name, flags, heartbeat, worker.command.as_ref().map(|script| script.0.as_str())));
            }
        }
        let judge = |name: &Name, script| post(name.clone(), [JUDGE.to_owned(), name.to_string()], heartbeat, script);
        let configured =
            config.judges.iter().map(|(name, own)| judge(name, own.command.as_ref().map(|script| script.0.as_str())));
        let mut judges: Vec<_> = configured.collect();
        if judges.is_empty() {
            let mut names = JUDGE.parse().into_iter().chain((2..).flat_map(|n| numbered(JUDGE, n)));
            judges.extend(names.find(|name| !in_use.contains(name)).map(|name| judge(&name, None)));
        }
        let mut own = BTreeSet::new();
        for (name, _) in workers.iter().chain(&judges) {
            ensure!(own.insert(name), "{} gives two members the name {name}", config::PATH);
            ensure!(
                !in_use.contains(name),
                "another project's crew has a {name}; choose another name in {}",
                config::PATH
            );
        }
        ensure!(own.len() <= MAX_MEMBERS, "{} names over {MAX_MEMBERS} workers and judges", config::PATH);
        Ok(Self { workers, judges })
    }
}
