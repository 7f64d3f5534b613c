//! Looks up other processes, in order to find the harness or the git command that started this one.

use std::os::unix::process::parent_id;

use crewbus_exec::shell::{file_name, inline_script};
use crewbus_harness::Harness;
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

const MAX_ANCESTORS: usize = 64;
/// If one of these runs a harness, the harness's script is its first operand.
const JAVASCRIPT_RUNTIMES: [&str; 2] = ["node", "bun"];

pub struct Process {
    pub pid: u32,
    parent_pid: Option<u32>,
    /// Its command line, starting with the program.
    pub words: Vec<String>,
}

impl Process {
    /// Returns `None` once the process has exited, even if its parent has not yet waited for it.
    pub fn find(pid: u32) -> Option<Self> {
        let wanted = Pid::from_u32(pid);
        let details = ProcessRefreshKind::nothing().without_tasks().with_cmd(UpdateKind::Always);
        let mut system = System::new();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[wanted]), false, details);

        let found = system.process(wanted).filter(|found| found.status() != ProcessStatus::Zombie)?;
        let words = found.cmd().iter().map(|word| word.to_string_lossy().into_owned()).collect();
        Some(Self { pid, parent_pid: found.parent().map(Pid::as_u32), words })
    }

    /// The processes above the current one, starting with its parent.
    pub fn ancestors() -> impl Iterator<Item = Self> {
        let parent = Self::find(parent_id());
        std::iter::successors(parent, |child| Self::find(child.parent_pid?)).take(MAX_ANCESTORS)
    }

    /// The process that started the current one, either directly or through `sh -c`.
    pub fn caller() -> Option<Self> {
        Self::ancestors().find(|process| inline_script(&process.words).is_none())
    }

    /// The harness that this process is, if its command line shows that.
    pub fn harness(&self) -> Option<Harness> {
        let mut operands = self.words.iter().filter(|word| !word.starts_with('-'));
        let mut program = operands.next()?;
        if JAVASCRIPT_RUNTIMES.contains(&file_name(program)) {
            program = operands.next()?;
        }
        Harness::ALL.into_iter().find(|harness| {
            file_name(program).starts_with(harness.program()) || program.contains(harness.npm_package())
        })
    }

    pub fn is_git(&self) -> bool {
        self.words.first().is_some_and(|program| file_name(program).starts_with("git"))
    }
}
