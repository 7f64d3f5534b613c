//! Finds the latest point from which a replica can start: a snapshot, the base of an archive, or the beginning.

use std::time::Duration;

use anyhow::{Context, Result};
use crewbus_replica::{Fault, Now, Replica, Service, Settings};
use tokio::time::sleep;
use uuid::Uuid;

use crate::{Stream, index::DiskIndex};

const RETRY: Duration = Duration::from_millis(250);

/// Tries until the broker answers.
pub(crate) async fn patiently<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> T {
    loop {
        match attempt().await {
            Ok(answer) => return answer,
            Err(_) => sleep(RETRY).await,
        }
    }
}

pub(crate) async fn load<S: Service>(
    stream: &Stream,
    index: &mut Option<DiskIndex>,
    settings: Settings,
    now: impl Fn() -> Now,
) -> Result<Replica<S>> {
    let (name, base_seq) = (Uuid::new_v4().simple().to_string(), patiently(|| stream.base_seq(S::NAME)).await);
    // What finished before a snapshot is only in the index, so one that is ahead of the index is no use.
    let usable = base_seq..=index.as_ref().map_or(u64::MAX, DiskIndex::seq);
    let snapshot = patiently(|| stream.get_snapshot(S::NAME, usable.clone())).await;
    match snapshot.map(|snapshot| Replica::restore(name.clone(), settings.clone(), &snapshot, now())) {
        None => {}
        Some(Err(fault @ (Fault::Damaged { .. } | Fault::OlderState { .. }))) => {
            tracing::info!("a snapshot is passed over: {fault}");
        }
        Some(replica) => return Ok(replica?),
    }
    if base_seq == 0 {
        return Ok(Replica::new(name, settings, now()));
    }
    let base = loop {
        match stream.get_base(S::NAME).await {
            Err(error) if !error.is::<Fault>() => sleep(RETRY).await,
            base => break base?.context("the base of its archived records is damaged; restore from a backup")?,
        }
    };
    let base = base.upgrade::<S>()?;
    if let Some(index) = index {
        index.put(base.seq, base.finished);
    }
    Ok(Replica::restore(name, settings, base.snapshot.get(), now())?)
}
