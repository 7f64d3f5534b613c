//! The simulator's model of git. A commit's id spells out what the commit has in it, so no repository is needed.

use crewbus_protocol::task::Commit;

const ID_DIGITS: usize = 64;
const VERSION_DIGITS: usize = 4;
const TASK_DIGITS: usize = 2;

/// What a commit has in it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    /// How many times the owner has committed.
    pub version: usize,
    /// The ids of the tasks, in order.
    pub tasks: Vec<String>,
}

impl Content {
    pub fn of(commit: &str) -> Self {
        let (version, tasks) = commit.split_at(VERSION_DIGITS);
        let number_at = |start: usize| usize::from_str_radix(&tasks[start..start + TASK_DIGITS], 16).unwrap();
        let numbers = (0..tasks.len()).step_by(TASK_DIGITS).map(number_at).take_while(|number| *number > 0);
        Self { version: version.parse().unwrap(), tasks: numbers.map(|number| format!("t-{number}")).collect() }
    }

    pub fn with_task(mut self, id: &str) -> Self {
        self.tasks.push(id.to_owned());
        self
    }

    pub fn commit(&self) -> Commit {
        let mut id = format!("{:0VERSION_DIGITS$}", self.version);
        for task in &self.tasks {
            let number: u8 = task.trim_start_matches("t-").parse().unwrap();
            id += &format!("{number:0TASK_DIGITS$x}");
        }
        format!("{id:0<ID_DIGITS$}").parse().unwrap()
    }
}
