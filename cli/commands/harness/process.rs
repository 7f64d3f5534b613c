//! The processes above this one.

use crewbus_exec::shell::{file_name, inline_script};
use crewbus_harness::Harness;
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

const DEEPEST: usize = 64;

pub struct Process {
    pub pid: u32,
    parent: Option<u32>,
    pub words: Vec<String>,
}

impl Process {
    /// `None` once it has exited, even if nobody has waited for it.
    pub fn find(pid: u32) -> Option<Self> {
        let (mut system, wanted) = (System::new(), Pid::from_u32(pid));
        let details = ProcessRefreshKind::nothing().without_tasks().with_cmd(UpdateKind::Always);
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[wanted]), false, details);
        let found = system.process(wanted).filter(|found| found.status() != ProcessStatus::Zombie)?;
        let words = found.cmd().iter().map(|word| word.to_string_lossy().into_owned()).collect();
        Some(Self { pid, parent: found.parent().map(Pid::as_u32), words })
    }

    /// Nearest first.
    pub fn ancestors() -> impl Iterator<Item = Self> {
        let parent = Self::find(std::os::unix::process::parent_id());
        std::iter::successors(parent, |child| Self::find(child.parent?)).take(DEEPEST)
    }

    /// Whoever started this one, through a shell or not.
    pub fn caller() -> Option<Self> {
        Self::ancestors().find(|process| inline_script(&process.words).is_none())
    }

    pub fn harness(&self) -> Option<Harness> {
        let mut words = self.words.iter().filter(|word| !word.starts_with('-'));
        let program =
            words.next().filter(|first| !["node", "bun"].contains(&file_name(first))).or_else(|| words.next())?;
        let is_it = |harness: &Harness| {
            file_name(program).starts_with(harness.program()) || program.contains(harness.npm_package())
        };
        Harness::ALL.into_iter().find(is_it)
    }
}
