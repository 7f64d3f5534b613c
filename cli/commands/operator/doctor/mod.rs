//! `crewbus doctor`: examines each thing that a crew depends on, and changes nothing.
//!
//! This file prints the report. The examinations are not in a library, because they span the server, the repository
//! and the workers, and only this crate may use all three.

mod examine;
mod report;

use anyhow::Result;
use serde_json::json;

use self::report::{Check, Level, Report};
use crate::{
    output::{BAD, GOOD, WARN, paint, print, sanitize_line, wrap},
    session::Session,
};

/// The column at which a check's detail begins, after its level and its name.
const DETAIL_COLUMN: usize = 19;

pub async fn run(session: &Session) -> Result<()> {
    let Report { checks, first_fault_code } = examine::everything(session).await?;
    if !session.json {
        for check in &checks {
            print(&describe(check))?;
        }
    }

    let Some(code) = first_fault_code else {
        return session.show(&json!({ "checks": checks }), |_| "No faults found.".to_owned());
    };
    let faults: Vec<_> = checks.iter().filter(|check| check.level == Level::Fault).map(|check| check.name).collect();
    let refusal = code.because(format!("fix this first: {}", faults.join(", ")));
    Err(refusal.with_detail("checks", &checks).into())
}

fn describe(check: &Check) -> String {
    let level = match check.level {
        Level::Ok => paint(GOOD, "ok   "),
        Level::Warning => paint(WARN, "warn "),
        Level::Fault => paint(BAD, "FAULT"),
    };
    wrap(&format!("{level} {:12} {}", check.name, sanitize_line(&check.detail)), DETAIL_COLUMN)
}
