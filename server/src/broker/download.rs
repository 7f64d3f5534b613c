//! Downloads and verifies a `nats-server`, from Debian's archive or from the official releases. Neither needs root.

use std::{
    env::consts::{ARCH, OS},
    fs::{self, File, Permissions},
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use crewbus_protocol::{limits::MIB, sha256};
use flate2::read::GzDecoder;

use super::program::{PROGRAM_NAME, capture_output, supported_version};
use crate::tls::install_crypto_provider;

pub const OFFICIAL_RELEASES_URL: &str = "https://github.com/nats-io/nats-server/releases/download";
const RELEASE_VERSION: &str = "v2.15.1";
const DEBIAN_SUITE: &str = "forky";
const DEBIAN_KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// The apt settings that are pointed into the scratch directory, each with its path there.
const PRIVATE_APT_PATHS: [(&str, &str); 4] =
    [("Etc::SourceList", "sources.list"), ("Etc::SourceParts", "parts"), ("State::Lists", "lists"), ("Cache", "cache")];

/// The limit on a download, and on the program inside it.
const MAX_FILE_BYTES: usize = 200 * MIB;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// Unpacks Debian's package into `scratch`, and returns the program's path.
///
/// The package comes from the machine's own mirror, and apt verifies it against the archive's key.
pub fn debian_package(scratch: &Path) -> Result<PathBuf> {
    let mirror = debian_mirror(scratch)?;
    let source = format!("deb [signed-by={DEBIAN_KEYRING} target=Packages] {mirror} {DEBIAN_SUITE} main\n");
    fs::write(scratch.join("sources.list"), source)?;
    for directory in ["parts", "lists/partial", "cache/archives/partial"] {
        fs::create_dir_all(scratch.join(directory))?;
    }

    capture_output(private_apt_get(scratch).arg("update"))?;
    capture_output(private_apt_get(scratch).args(["download", PROGRAM_NAME]))?;

    let mut files = fs::read_dir(scratch)?.flatten().map(|entry| entry.path());
    let package = files.find(|path| path.extension() == Some("deb".as_ref())).context("apt downloaded no package")?;
    capture_output(Command::new("dpkg-deb").arg("-x").arg(package).arg("root").current_dir(scratch))?;

    let program = scratch.join("root/usr/sbin").join(PROGRAM_NAME);
    supported_version(&program)?;
    Ok(program)
}

fn debian_mirror(scratch: &Path) -> Result<String> {
    let args = ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"];
    let sources = capture_output(Command::new("apt-get").args(args).current_dir(scratch))?;
    let mirror = sources.lines().find(|uri| uri.trim_end_matches('/').ends_with("/debian"));
    Ok(mirror.context("apt has no Debian mirror")?.to_owned())
}

/// An `apt-get` command that keeps all its state in `scratch`, so that the system's is untouched.
fn private_apt_get(scratch: &Path) -> Command {
    let mut command = Command::new("apt-get");
    command.current_dir(scratch);
    for (setting, path) in PRIVATE_APT_PATHS {
        command.arg(format!("-oDir::{setting}={}", scratch.join(path).display()));
    }
    command
}

/// Unpacks a release into `scratch` if it matches its published checksum, and returns the program's path.
pub async fn release(releases_url: &str, scratch: &Path) -> Result<PathBuf> {
    let release_url = format!("{}/{RELEASE_VERSION}", releases_url.trim_end_matches('/'));
    let archive_name = archive_name();

    let checksums = String::from_utf8(http_get(&format!("{release_url}/SHA256SUMS")).await?)?;
    let checksum = checksums.lines().find_map(|line| line.strip_suffix(&archive_name)?.split_whitespace().next());
    let checksum = checksum.with_context(|| format!("the release has no checksum for {archive_name}"))?;

    let archive = http_get(&format!("{release_url}/{archive_name}")).await?;
    ensure!(sha256(&archive) == checksum, "{archive_name} does not match its published checksum, so it was not used");

    let program = scratch.join(PROGRAM_NAME);
    extract_program(&archive, &archive_name, &program)?;
    supported_version(&program)?;
    Ok(program)
}

/// The name of the release's archive for this machine. It uses Go's names for systems and processors.
fn archive_name() -> String {
    let os = if cfg!(target_os = "macos") { "darwin" } else { OS };
    let arch = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    format!("{PROGRAM_NAME}-{RELEASE_VERSION}-{os}-{arch}.tar.gz")
}

fn extract_program(archive: &[u8], archive_name: &str, destination: &Path) -> Result<()> {
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(PROGRAM_NAME) {
            io::copy(&mut entry.take(MAX_FILE_BYTES as u64), &mut File::create(destination)?)?;
            fs::set_permissions(destination, Permissions::from_mode(0o755))?;
            return Ok(());
        }
    }
    bail!("{archive_name} holds no {PROGRAM_NAME}")
}

async fn http_get(url: &str) -> Result<Vec<u8>> {
    install_crypto_provider();
    let client = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT).read_timeout(READ_TIMEOUT).build()?;
    let mut response = client.get(url).send().await?.error_for_status()?;

    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_FILE_BYTES, "{url} is over {MAX_FILE_BYTES} bytes");
    }
    Ok(body)
}
