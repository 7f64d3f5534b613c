//! Works out from the settings which workers and judges a crew has, and the command line of each.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use crewbus_protocol::{Branch, Name, capability::JUDGE_CAPABILITY, delegation::PreferredWorkers};
use crewbus_repo::config::{self, Config};

use super::{
    names::{numbered_name, worker_names},
    tiers::preferred_workers,
};
use crate::heartbeat::HeartbeatOptions;

const MAX_MEMBERS: usize = 128;

/// The kinds of process in a crew, in the order in which they are stopped.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemberKind {
    Worker,
    Judge,
    Bus,
}

/// One worker or judge that the settings ask for.
///
/// When its spec changes, a member finishes its current work and is restarted. A worker reads most of its settings
/// itself before each attempt, so those are not part of the spec.
#[derive(Clone, PartialEq)]
pub struct MemberSpec {
    pub name: Name,
    pub kind: MemberKind,
    /// The arguments to run `crewbus` with.
    pub args: Vec<String>,
    /// The settings of a worker with a role. The role may make it a judge, which reads its settings only at its start.
    settings_read_at_start: Option<config::WorkerConfig>,
    /// A worker that is waiting for a task has sent these with its claim already.
    leaves_tasks_to: Option<PreferredWorkers>,
}

/// What the workers and the judges of a crew are all started with.
pub struct SharedFlags<'a> {
    pub heartbeat: HeartbeatOptions,
    pub only_branch: Option<&'a Branch>,
}

/// `names_in_use` has the names in other projects' crews. `name_on_bus` gives the name that a member of the settings
/// works under.
pub fn member_specs(
    config: &Config,
    flags: &SharedFlags,
    names_in_use: &BTreeSet<Name>,
    name_on_bus: &mut dyn FnMut(Name) -> Name,
) -> Result<Vec<MemberSpec>> {
    let mut specs = Vec::new();
    for (entry_name, entry) in &config.workers {
        let leaves_tasks_to = preferred_workers(config, entry_name)?;
        for name in worker_names(entry_name, entry)? {
            let spec = worker_spec(name_on_bus(name), entry_name, entry, flags);
            specs.push(MemberSpec { leaves_tasks_to: leaves_tasks_to.clone(), ..spec });
        }
    }

    for (name, entry) in &config.judges {
        let review_script = entry.command.as_ref().map(|script| script.0.as_str());
        specs.push(judge_spec(name_on_bus(name.clone()), review_script, flags));
    }
    if config.judges.is_empty() {
        specs.push(judge_spec(name_on_bus(free_judge_name(names_in_use)?), None, flags));
    }

    validate(&specs)?;
    Ok(specs)
}

fn worker_spec(name: Name, entry_name: &Name, entry: &config::WorkerConfig, flags: &SharedFlags) -> MemberSpec {
    let mut args = vec!["work".to_owned(), name.to_string(), format!("--entry={entry_name}")];
    let mut settings_read_at_start = None;
    if let Some(role) = &entry.role {
        args.push(format!("--role={role}"));
        settings_read_at_start = Some(entry.clone());
    }
    for capability in &entry.capabilities {
        args.push(format!("--capability={capability}"));
    }
    args.extend(flags.args());
    MemberSpec { name, kind: MemberKind::Worker, args, settings_read_at_start, leaves_tasks_to: None }
}

fn judge_spec(name: Name, review_script: Option<&str>, flags: &SharedFlags) -> MemberSpec {
    let mut args = vec!["judge".to_owned(), name.to_string()];
    args.extend(flags.args());
    if let Some(script) = review_script {
        args.extend(["--", "/bin/sh", "-c", script].map(str::to_owned));
    }
    MemberSpec { name, kind: MemberKind::Judge, args, settings_read_at_start: None, leaves_tasks_to: None }
}

impl SharedFlags<'_> {
    fn args(&self) -> Vec<String> {
        let heartbeat = format!("--heartbeat={}ms", self.heartbeat.interval.as_millis());
        let mut args = vec!["--chief".to_owned(), "--quiet".to_owned(), heartbeat];
        args.extend(self.only_branch.map(|branch| format!("--branch={branch}")));
        args
    }
}

pub fn default_judge_name() -> Name {
    JUDGE_CAPABILITY.parse().expect("it is a valid name")
}

/// Returns the first of `judge`, `judge-2`, `judge-3` and so on that is not in use.
fn free_judge_name(names_in_use: &BTreeSet<Name>) -> Result<Name> {
    let mut name = default_judge_name();
    let mut number = 1;
    while names_in_use.contains(&name) {
        number += 1;
        name = numbered_name(JUDGE_CAPABILITY, number)?;
    }
    Ok(name)
}

fn validate(specs: &[MemberSpec]) -> Result<()> {
    let path = config::PATH;
    let mut names = BTreeSet::new();
    for MemberSpec { name, .. } in specs {
        let is_new = names.insert(name);
        ensure!(is_new, "{path} gives two members the name {name}");
    }
    ensure!(names.len() <= MAX_MEMBERS, "{path} names over {MAX_MEMBERS} workers and judges");
    Ok(())
}
