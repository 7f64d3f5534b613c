//! Finds a `nats-server` on this machine, or installs one in the user's cache directory.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use crewbus_local::{environment::variable, files::acquire_lock};
use futures_util::{FutureExt, future::LocalBoxFuture};

use super::{
    ReportProgress, download,
    program::{PROGRAM_NAME, supported_version},
};

/// Returns the program that `CREWBUS_NATS_SERVER` names, or else a usable one on `PATH` or in the cache.
pub fn find(report_progress: ReportProgress) -> Result<Option<PathBuf>> {
    if let Some(name) = variable("CREWBUS_NATS_SERVER") {
        let program =
            which::which(&name).with_context(|| format!("CREWBUS_NATS_SERVER is {name}, which is not a program"))?;
        supported_version(&program)?;
        return Ok(Some(program));
    }

    let on_path = which::which(PROGRAM_NAME).ok();
    let cached = cache_directory().ok().map(|cache| cache.join(PROGRAM_NAME)).filter(|path| path.exists());
    for program in [on_path, cached].into_iter().flatten() {
        match supported_version(&program) {
            Ok(_) => return Ok(Some(program)),
            Err(error) => report_progress(&format!("{error:#}")),
        }
    }
    Ok(None)
}

/// Returns the program that [`find`] finds, or else downloads one.
pub fn find_or_download(report_progress: ReportProgress) -> LocalBoxFuture<'static, Result<PathBuf>> {
    async move {
        match find(report_progress)? {
            Some(program) => Ok(program),
            None => install_in_cache(report_progress).await,
        }
    }
    .boxed_local()
}

async fn install_in_cache(report_progress: ReportProgress) -> Result<PathBuf> {
    let cache = cache_directory()?;
    let program = cache.join(PROGRAM_NAME);
    let _download_lock = acquire_lock(&cache.join("fetch.lock"))?;
    // Another process may have installed it while this one waited for the lock.
    if supported_version(&program).is_ok() {
        return Ok(program);
    }

    report_progress(&format!("Fetching {PROGRAM_NAME} into {}. This happens once.", cache.display()));
    let scratch = tempfile::tempdir_in(&cache)?;
    let downloaded = download_into(scratch.path(), report_progress).await?;
    fs::rename(downloaded, &program)?;
    Ok(program)
}

/// Tries Debian's package and then the official release. If `CREWBUS_NATS_RELEASES` names a mirror, only that is used.
async fn download_into(scratch: &Path, report_progress: ReportProgress) -> Result<PathBuf> {
    let mirror = variable("CREWBUS_NATS_RELEASES");
    if mirror.is_none() && is_debian() {
        match download::debian_package(scratch) {
            Ok(program) => return Ok(program),
            Err(error) => report_progress(&format!("Debian's package could not be used: {error:#}")),
        }
    }

    let releases_url = mirror.as_deref().unwrap_or(download::OFFICIAL_RELEASES_URL);
    download::release(releases_url, scratch)
        .await
        .context("no nats-server could be fetched; install 2.11 or later, and put it on PATH or in CREWBUS_NATS_SERVER")
}

fn is_debian() -> bool {
    fs::read_to_string("/etc/os-release").is_ok_and(|text| text.lines().any(|line| line == "ID=debian"))
}

fn cache_directory() -> Result<PathBuf> {
    let user_cache = dirs::cache_dir().context("this user has no cache directory; set CREWBUS_NATS_SERVER")?;
    Ok(user_cache.join("crewbus"))
}
