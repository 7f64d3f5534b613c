//! What `up` costs when it starts and when it is idle.

use std::time::{Duration, Instant};

use anyhow::Result;
use crewbus_protocol::{Role, delegation::Add, ledger::Health};
use futures_util::future::try_join_all;
use nix::sys::signal::Signal;
use tokio::time::sleep;

use super::queues::{CALLERS, workers};
use crate::{
    load::{Plan, Work, spread},
    report::{Section, Verdict, by_program, number, table, with_spread},
    systems::{
        bus::{Bus, many},
        file,
        work::{Correspondents, Leaser, Worker, acquire, task},
    },
};

const HISTORIES: [usize; 2] = [10_000, 1_000_000];
/// Of leases, and of tasks. Each is one event.
const LIVE: usize = 1_000;
/// A task's life is six events, a lease's two and a message's two.
const EVENTS_A_LAP: usize = 10;

/// A bus with the same agents, leases and unfinished tasks whatever the length of its history.
async fn with_history(events: usize) -> Result<(Bus, u64)> {
    let bus = Bus::up()?;
    let (workers, keeper) = (workers(&bus, CALLERS).await?, bus.agents("keeper", Role::Agent, 1).await?.remove(0));
    many(LIVE, async |n| {
        keeper.call(&acquire(&file(LIVE + n))).await?;
        Ok(keeper.call(&Add { to: Some(keeper.me().clone()), ..task() }).await.map(drop)?)
    })
    .await?;
    let laps = (events - 2 * LIVE).div_ceil(EVENTS_A_LAP * workers.len());
    let work = async |(n, mut worker): (usize, Worker)| {
        let mut leaser = Leaser::new(worker.client.clone(), &file(n));
        let mut pair = Correspondents::new(worker.client.clone(), worker.judge.clone()).await?;
        for _ in 0..laps {
            leaser.once().await?;
            worker.once().await?;
            leaser.once().await?;
            pair.once().await?;
        }
        anyhow::Ok(())
    };
    try_join_all(workers.into_iter().enumerate().map(work)).await?;
    let bytes = keeper.call(&Health {}).await?.bytes;
    Ok((bus, bytes))
}

pub async fn start(plan: &Plan) -> Result<Section> {
    let mut buses = [with_history(HISTORIES[0]).await?, with_history(HISTORIES[1]).await?];
    let (mut rows, mut verdicts) = (Vec::new(), Vec::new());
    // The kills come first, since a clean stop leaves the next start less to do.
    for (signal, ending) in [(Signal::SIGKILL, "`kill -9`"), (Signal::SIGINT, "a clean stop")] {
        let (mut times, mut sizes): ([Vec<f64>; 2], [Vec<f64>; 2]) = Default::default();
        for n in [0, 1].repeat(plan.rounds) {
            let bus = &mut buses[n].0;
            bus.end(signal)?;
            let began = Instant::now();
            bus.start_again()?;
            times[n].push(began.elapsed().as_secs_f64() * 1e3);
            sizes[n].push(bus.processes().megabytes()?.values().sum());
        }
        rows.extend([0, 1].map(|n| {
            let history = format!("{} events ({} MB)", number(HISTORIES[n] as f64), number(buses[n].1 as f64 / 1e6));
            [format!("{history}, after {ending}"), with_spread(&times[n]), with_spread(&sizes[n])]
        }));
        verdicts.extend([("time", times), ("memory", sizes)].map(|(what, [short, long])| {
            Verdict::at_most(
                2.0,
                spread(&long)[1] / spread(&short)[1],
                &format!("the {what} with 10,000, after {ending}"),
            )
        }));
    }
    Ok(Section::new("Start with 1,000,000 events", table(["", "ms until ready", "MB then"], rows), verdicts))
}

pub async fn idle(plan: &Plan) -> Result<Section> {
    let (bus, length) = (Bus::up()?, 20 * plan.turn);
    sleep(Duration::from_secs(5)).await;
    let (processes, before) = (bus.processes(), bus.processes().cpu()?);
    sleep(length).await;
    let share = |(program, after)| {
        let used: Duration = after - before[&program];
        (program, 100.0 * used.div_duration_f64(length))
    };
    let (percents, megabytes) = (processes.cpu()?.into_iter().map(share).collect(), processes.megabytes()?);
    let verdict = |values: &std::collections::BTreeMap<String, f64>, limit: f64, unit| {
        let total: f64 = values.values().sum();
        Verdict {
            target: format!("under {limit}{unit}"),
            result: format!("{}{unit}", number(total)),
            is_met: total < limit,
        }
    };
    let verdicts = vec![verdict(&megabytes, 100.0, " MB"), verdict(&percents, 1.0, "% of a core")];
    Ok(Section::new(
        "Idle `up`",
        table(["MB", "% of a core"], [[by_program(megabytes), by_program(percents)]]),
        verdicts,
    ))
}
