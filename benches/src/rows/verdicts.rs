//! The merge queue beside a judge that checks one submission at a time, with real workers, git and processes.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{
    load::{Plan, spread},
    report::{Section, Verdict, table, with_spread},
    repository,
    server::{Server, output},
    systems::bus::Bus,
};

const WORKERS: usize = 5;
const TASKS: usize = 24;
/// In the second case, the first attempt at every twelfth task fails its check.
const CASES: [(&str, &str); 2] = [
    ("all pass", "touch $CREWBUS_TASK_ID"),
    (
        "1 in 12 fails",
        "touch $CREWBUS_TASK_ID; rm -f bad; case $CREWBUS_TASK_ID.$CREWBUS_ATTEMPT in t-6.1|t-18.1) touch bad; esac",
    ),
];
const JUDGES: [(&str, &str); 2] = [("One check at a time", "parallel_checks = 1"), ("The merge queue", "")];

/// From the start of the crew to the judge's exit.
fn verdicts_an_hour(plan: &Plan, setting: &str, script: &str) -> Result<f64> {
    let config = format!("{setting}\nchecks.default = 'sleep {} && ! test -e bad'", plan.turn.as_secs_f64());
    let (bus, repository) = (Bus::up()?, repository::with_config(&config)?);
    let chief = |args: &[&str]| {
        let mut command = bus.command();
        command.current_dir(&repository).arg("--chief").args(args);
        command
    };
    (0..TASKS).try_for_each(|_| output(&mut chief(&["task", "add", "Touch a file"])).map(drop))?;
    let began = Instant::now();
    let work = |n| Server::quiet(&mut chief(&["work", &format!("worker-{n}"), "--", "sh", "-c", script]));
    let _workers = (0..WORKERS).map(work).collect::<Result<Vec<_>>>()?;
    let tally: Value = serde_json::from_str(&output(&mut chief(&["judge", "--until-idle"]))?)?;
    ensure!(tally["passed"] == TASKS, "not every task was merged: {tally}");
    Ok((TASKS as f64 + tally["rejected"].as_f64().unwrap_or_default()) * 3_600.0 / began.elapsed().as_secs_f64())
}

pub fn measure(plan: &Plan) -> Result<Section> {
    let (mut rows, mut verdicts) = (Vec::new(), Vec::new());
    for (case, script) in CASES {
        let mut rates: [Vec<f64>; 2] = Default::default();
        for n in [0, 1].repeat(plan.rounds) {
            rates[n].push(verdicts_an_hour(plan, JUDGES[n].1, script)?);
        }
        rows.extend([0, 1].map(|n| [format!("{}, {case}", JUDGES[n].0), with_spread(&rates[n])]));
        verdicts.push(Verdict::at_least(
            3.0,
            spread(&rates[1])[1] / spread(&rates[0])[1],
            &format!("a serial judge, {case}"),
        ));
    }
    Ok(Section::new("Verdicts, five workers", table(["", "An hour"], rows), verdicts))
}
