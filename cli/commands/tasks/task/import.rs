//! `crewbus task import`: adds the open issues of a beads file as tasks.

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;
use crewbus_local::input::read_text;
use crewbus_nats::Client;
use crewbus_protocol::{Code, Refusal, delegation::Import, limits, pluralize};
use serde::Serialize;

use crate::{
    import::beads::{self, Backlog},
    output::warn,
    session::Session,
    target,
};

#[derive(Serialize)]
struct ImportSummary {
    imported: usize,
    skipped: usize,
    /// How many were skipped for each reason.
    skipped_because: BTreeMap<&'static str, usize>,
    warnings: Vec<String>,
}

pub async fn run(file: &Path, client: &Client, session: &Session) -> Result<()> {
    let text = read_text(file, limits::MAX_IMPORT_BYTES)?;
    let Backlog { mut tasks, skipped: mut skipped_because, warnings } =
        beads::read(&text, &file.display().to_string())?;
    let target = target::for_new_tasks().await?;
    for imported in &mut tasks {
        imported.task = std::mem::take(&mut imported.task).with_target(target.clone());
    }

    let reply = client.call(&Import { tasks, update: false }).await.map_err(explain_refusal)?;
    if reply.skipped > 0 {
        skipped_because.insert("already on the bus", reply.skipped);
    }

    let skipped = skipped_because.values().sum();
    let summary = ImportSummary { imported: reply.imported, skipped, skipped_because, warnings };
    if !session.json {
        for warning in &summary.warnings {
            warn(warning);
        }
    }
    session.show(&summary, describe_summary)
}

fn explain_refusal(refusal: Refusal) -> Refusal {
    // After `unavailable`, we do not know whether the tasks were imported.
    if refusal.code == Code::Unavailable {
        return refusal;
    }
    Refusal { message: format!("nothing was imported: {refusal}"), ..refusal }
}

fn describe_summary(summary: &ImportSummary) -> String {
    let mut text = format!("Imported {}.", pluralize(summary.imported, "task"));
    if summary.skipped > 0 {
        let reasons: Vec<_> =
            summary.skipped_because.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        text += &format!(" Skipped {}: {}.", summary.skipped, reasons.join(", "));
    }
    text
}
