//! Finds a nats-server, or fetches one without root.

use std::{
    ffi::OsStr,
    fs,
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use crewbus_local::{environment::variable, files::acquire_lock};
use crewbus_nats::check_broker_version;
use crewbus_protocol::{limits::MIB, sha256};

use crate::output::note;

const PROGRAM: &str = "nats-server";
const RELEASE: &str = "v2.15.1";
const RELEASES: &str = "https://github.com/nats-io/nats-server/releases/download";
const DEBIAN_SUITE: &str = "forky";
const DEBIAN_KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const MAX_BYTES: usize = 200 * MIB;

fn run<S: AsRef<OsStr>>(
    program: impl AsRef<OsStr>,
    args: impl IntoIterator<Item = S>,
    directory: &Path,
) -> Result<String> {
    let name = program.as_ref().display();
    let output = Command::new(&program).args(args).current_dir(directory).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The version of a nats-server that is new enough.
pub fn version(program: &Path) -> Result<String> {
    let said = run(program, ["--version"], Path::new("."))?;
    let version = said
        .trim()
        .strip_prefix("nats-server: ")
        .with_context(|| format!("{} is not a nats-server", program.display()))?;
    check_broker_version(version).with_context(|| format!("{} cannot be used", program.display()))?;
    Ok(version.to_owned())
}

fn cache() -> Result<PathBuf> {
    Ok(dirs::cache_dir().context("this user has no cache directory; set CREWBUS_NATS_SERVER")?.join("crewbus"))
}

/// The one that `CREWBUS_NATS_SERVER` names, or else a good one on `PATH` or in the cache.
pub fn find() -> Result<Option<PathBuf>> {
    if let Some(named) = variable("CREWBUS_NATS_SERVER") {
        let program =
            which::which(&named).with_context(|| format!("CREWBUS_NATS_SERVER is {named}, which is not a program"))?;
        return version(&program).map(|_| Some(program));
    }
    let candidates =
        [which::which(PROGRAM).ok(), cache().ok().map(|cache| cache.join(PROGRAM)).filter(|path| path.exists())];
    Ok(candidates
        .into_iter()
        .flatten()
        .find(|program| version(program).inspect_err(|why| note(format!("{why:#}"))).is_ok()))
}

pub async fn find_or_fetch() -> Result<PathBuf> {
    if let Some(program) = find()? {
        return Ok(program);
    }
    let (cache, mirror) = (cache()?, variable("CREWBUS_NATS_RELEASES"));
    let program = cache.join(PROGRAM);
    let _turn = acquire_lock(&cache.join("fetch.lock"))?;
    if version(&program).is_ok() {
        return Ok(program);
    }
    note(format!("Fetching {PROGRAM} into {}. This happens once.", cache.display()));
    let scratch = tempfile::tempdir_in(&cache)?;
    let is_debian =
        fs::read_to_string("/etc/os-release").is_ok_and(|text| text.lines().any(|line| line == "ID=debian"));
    let packaged = (is_debian && mirror.is_none()).then(|| from_debian(scratch.path()));
    let fetched = match packaged
        .and_then(|result| result.inspect_err(|why| note(format!("Debian's package was no use: {why:#}"))).ok())
    {
        Some(fetched) => fetched,
        None => from_release(mirror.as_deref().unwrap_or(RELEASES), scratch.path()).await.context(
            "no nats-server could be fetched; install 2.11 or later, and put it on PATH or in CREWBUS_NATS_SERVER",
        )?,
    };
    fs::rename(fetched, &program)?;
    Ok(program)
}

/// From the machine's own mirror, signed by the archive's key. apt's state is private, so the system's is untouched.
fn from_debian(scratch: &Path) -> Result<PathBuf> {
    let sources = run("apt-get", ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"], scratch)?;
    let mirror = sources
        .lines()
        .find(|uri| uri.trim_end_matches('/').ends_with("/debian"))
        .context("apt has no Debian mirror")?;
    fs::write(
        scratch.join("sources.list"),
        format!("deb [signed-by={DEBIAN_KEYRING} target=Packages] {mirror} {DEBIAN_SUITE} main\n"),
    )?;
    ["parts", "lists/partial", "cache/archives/partial"]
        .iter()
        .try_for_each(|path| fs::create_dir_all(scratch.join(path)))?;
    let private = [
        ("Etc::SourceList", "sources.list"),
        ("Etc::SourceParts", "parts"),
        ("State::Lists", "lists"),
        ("Cache", "cache"),
    ];
    let options = private.map(|(setting, path)| format!("-oDir::{setting}={}", scratch.join(path).display()));
    for command in [&["update"][..], &["download", PROGRAM]] {
        run("apt-get", options.iter().map(String::as_str).chain(command.iter().copied()), scratch)?;
    }
    let mut files = fs::read_dir(scratch)?.flatten().map(|entry| entry.path());
    let package = files.find(|path| path.extension() == Some("deb".as_ref())).context("apt downloaded no package")?;
    run("dpkg-deb", [OsStr::new("-x"), package.as_os_str(), OsStr::new("root")], scratch)?;
    let program = scratch.join("root/usr/sbin").join(PROGRAM);
    version(&program).map(|_| program)
}

async fn from_release(releases: &str, scratch: &Path) -> Result<PathBuf> {
    let os = if cfg!(target_os = "macos") { "darwin" } else { std::env::consts::OS };
    let arch = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let (folder, name) =
        (format!("{}/{RELEASE}", releases.trim_end_matches('/')), format!("{PROGRAM}-{RELEASE}-{os}-{arch}.tar.gz"));
    let sums = String::from_utf8(download(&format!("{folder}/SHA256SUMS")).await?)?;
    let published = sums.lines().find_map(|line| line.strip_suffix(&name)?.split_whitespace().next());
    let published = published.with_context(|| format!("the release has no checksum for {name}"))?;
    let archive = download(&format!("{folder}/{name}")).await?;
    ensure!(sha256(&archive) == published, "{name} does not match its published checksum, so it was not used");
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(&archive[..])).entries()? {
        let entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(PROGRAM) {
            let program = scratch.join(PROGRAM);
            std::io::copy(&mut entry.take(MAX_BYTES as u64), &mut fs::File::create(&program)?)?;
            fs::set_permissions(&program, fs::Permissions::from_mode(0o755))?;
            return version(&program).map(|_| program);
        }
    }
    bail!("{name} holds no {PROGRAM}")
}

async fn download(url: &str) -> Result<Vec<u8>> {
    super::tls::install_provider();
    let client = reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(15))
        .read_timeout(Duration::from_secs(60))
        .build()?;
    let (mut response, mut body) = (client.get(url).send().await?.error_for_status()?, Vec::new());
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_BYTES, "{url} is over {MAX_BYTES} bytes");
    }
    Ok(body)
}
