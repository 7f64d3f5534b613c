//! `crewbus audit`: prints the result of the seven audits, and writes the conformance profile.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use crewbus_local::home::Home;
use crewbus_repo::Project;
use crewbus_views::audit::{self, AuditReport, MAX_LEVEL};
use serde_json::json;

use crate::{
    output::{BAD, BOLD, GOOD, bullet, paint, sanitize_line},
    session::{Intent, Session},
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the conformance profile, a YAML summary of the crew and its level [default:
    /// .crewbus/conformance.yml]
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let report = audit::run(&client).await?;

    let path = match (args.profile, Project::current().await?) {
        (Some(path), _) => path,
        (None, Some(project)) => project.git.directory.join(".crewbus/conformance.yml"),
        (None, None) => Home::find()?.join("conformance.yml"),
    };
    let yaml = format!("# Written by `crewbus audit`.\n{}", serde_saphyr::to_string(&report.profile)?);
    write_with_parents(&path, &yaml).with_context(|| format!("cannot write {}", path.display()))?;

    let result = json!({ "level": report.level, "audits": report.audits, "next": report.next_steps, "profile": path });
    session.show(&result, |_| format!("{}\nThe profile is in {}.", describe(&report), path.display()))
}

fn write_with_parents(path: &Path, text: &str) -> io::Result<()> {
    if let Some(directory) = path.parent() {
        fs::create_dir_all(directory)?;
    }
    fs::write(path, text)
}

fn describe(report: &AuditReport) -> String {
    let mut lines = Vec::new();
    for audit in &report.audits {
        let verdict = if audit.passed { paint(GOOD, "pass") } else { paint(BAD, "FAIL") };
        lines.push(format!("{verdict}  level {}  {:<14}{}", audit.level, audit.name, sanitize_line(&audit.summary)));
    }
    lines.push(String::new());

    let level = paint(BOLD, format!("Level {} of {MAX_LEVEL}.", report.level));
    if report.next_steps.is_empty() {
        lines.push(level);
    } else {
        lines.push(format!("{level} For level {}:", report.level + 1));
        lines.extend(report.next_steps.iter().map(|step| bullet(step)));
    }
    lines.join("\n")
}
