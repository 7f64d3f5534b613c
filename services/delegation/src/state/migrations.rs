//! The steps that bring an older checkpoint to today's form. See "Changing saved state" in `docs/ledger.md`.

use crewbus_replica::{Migration, SavedState};

pub(crate) const MIGRATIONS: &[Migration] = &[remove_shipping_totals, add_summaries];

/// These summed up the unshipped tasks. A judge now reads them from git, when it converts the branch to a stack.
fn remove_shipping_totals(saved: &mut SavedState) {
    saved.remove("state/shipping/*/tasks");
    saved.remove("state/shipping/*/titles");
    saved.remove("state/shipping/*/unshipped");
}

/// Gives each task the latest words of its author that the checkpoint still has.
fn add_summaries(saved: &mut SavedState) {
    for tasks in ["state/live/*/task", "finished/*"] {
        saved.edit(tasks, |task| {
            let last_inquiry = task["inquiries"].as_array().and_then(|inquiries| inquiries.last());
            let words = if task["submission"].is_object() {
                task["submission"].get("summary")
            } else if task["state"] == "done" {
                task.get("result")
            } else {
                last_inquiry.and_then(|inquiry| inquiry.get("question"))
            };
            let words = words.filter(|words| words.is_string()).cloned();
            if let Some(words) = words {
                task["summary"] = words;
            }
        });
    }
}
