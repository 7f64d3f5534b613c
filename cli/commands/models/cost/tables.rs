//! Chooses and names the columns of `cost`'s tables.

use crewbus_protocol::{
    pluralize,
    usage::{OutcomeCosts, Unit},
};

use crate::commands::models::stats::{Row, to_table};

/// The columns for the parts of the input and the output.
const KIND_COLUMNS: [&str; 3] = ["tokens_cache_read", "tokens_cache_write", "tokens_reasoning"];

/// The kinds of token come last, since programs may read the other columns by their position.
pub fn in_csv_order(mut rows: Vec<Row>) -> Vec<Row> {
    for row in &mut rows {
        for column in KIND_COLUMNS {
            if let Some(count) = row.shift_remove(column) {
                row.insert(column.to_owned(), count);
            }
        }
    }
    rows
}

pub fn usage(mut rows: Vec<Row>) -> String {
    drop_columns_of_zeros(&mut rows, &KIND_COLUMNS);
    drop_columns_of_zeros(&mut rows, &["estimated_usd"]);
    let names =
        [("tokens_cache_read", "cache_read"), ("tokens_cache_write", "cache_write"), ("tokens_reasoning", "reasoning")];
    to_table(&renamed(rows, &names))
}

/// A table of workers, or of tasks.
pub fn outcomes(mut rows: Vec<Row>, is_per_task: bool) -> String {
    drop_columns_of_zeros(&mut rows, &["review_usd", "other_usd", "unpriced_tokens", "estimated_usd"]);
    for row in &mut rows {
        let is_accepted = row["accepted"] != 0;
        row.shift_remove("accepted_usd");
        if is_per_task {
            row.shift_remove("per_accepted_usd");
            row["accepted"] = if is_accepted { "yes" } else { "no" }.into();
        } else if !is_accepted {
            row["per_accepted_usd"] = "".into();
        }
    }
    let names = [("agent_id", "worker"), ("rejected_usd", "on_rejected_usd"), ("review_usd", "on_review_usd")];
    to_table(&renamed(rows, &names))
}

/// Such as "3 tasks accepted, at $1.20 each. 2 attempts rejected, which cost $0.90."
pub fn describe_outcomes(total: &OutcomeCosts) -> String {
    let mut text = format!("{} accepted", pluralize(total.accepted as usize, "task"));
    if let Some(cost) = total.per_accepted_usd {
        text += &format!(", at {} each", Unit::Usd.format_amount(cost));
    }
    text += &format!(". {} rejected", pluralize(total.rejected as usize, "attempt"));
    if let Some(cost) = total.rejected_usd.filter(|_| total.rejected > 0) {
        text += &format!(", which cost {}", Unit::Usd.format_amount(cost));
    }
    text + "."
}

fn drop_columns_of_zeros(rows: &mut [Row], columns: &[&str]) {
    for column in columns {
        if rows.iter().all(|row| row[*column].as_f64().is_none_or(|number| number == 0.0)) {
            for row in rows.iter_mut() {
                row.shift_remove(*column);
            }
        }
    }
}

/// `names` pairs a column's name with its new one.
fn renamed(rows: Vec<Row>, names: &[(&str, &str)]) -> Vec<Row> {
    let rename = |column: String| {
        let new_name = names.iter().find(|(old, _new)| *old == column).map(|(_old, new)| (*new).to_owned());
        new_name.unwrap_or(column)
    };
    rows.into_iter().map(|row| row.into_iter().map(|(column, value)| (rename(column), value)).collect()).collect()
}
