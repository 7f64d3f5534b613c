//! Writes a policy as a profile for macOS's `sandbox-exec`. It has not been tried on macOS.
//!
//! In a profile, the last rule that matches decides. The policy lists a folder before its contents, so its rules can be
//! written in the same order.

use std::{ffi::OsString, path::Path};

use super::policy::{Level, Policy};

/// The rules that every profile starts with. The services that they deny are those that would start a program outside
/// the sandbox, or give out the keychain's passwords.
const PREAMBLE: &str = r#"(version 1)
(allow default)
(deny file-write*)
(deny signal)
(allow signal (target same-sandbox))
(deny process-info*)
(allow process-info* (target same-sandbox))
(deny appleevent-send)
(deny lsopen)
(deny job-creation)
(deny mach-lookup (global-name "com.apple.SecurityServer") (global-name "com.apple.securityd.xpc"))
(deny network-outbound (remote unix-socket))
(allow network-outbound (remote unix-socket (path-literal "/private/var/run/mDNSResponder")))
"#;
const DEVICE_RULES: &str = r#"(allow file-write* (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx") (subpath "/dev/fd") (regex #"^/dev/tty"))
"#;

/// The words that run a command under `policy`. The command follows them.
pub fn command_line(policy: &Policy) -> Vec<OsString> {
    vec!["/usr/bin/sandbox-exec".into(), "-p".into(), profile(policy).into()]
}

fn profile(policy: &Policy) -> String {
    let mut text = PREAMBLE.to_owned();
    for (path, &level) in &policy.rules {
        text += &path_rules(path, level);
    }
    for path in &policy.sockets {
        text += &socket_rule(path);
    }
    if !policy.has_network {
        text += "(deny network-outbound (remote ip))\n";
    }
    text + DEVICE_RULES
}

fn path_rules(path: &Path, level: Level) -> String {
    let filter = subpath_filter(path);
    match level {
        // Names and sizes stay readable. Otherwise no path could lead through a hidden folder to an open one.
        Level::Hidden => format!("(deny file-read-data file-read-xattr file-write* {filter})\n"),
        Level::Read => format!("(allow file-read* {filter})\n(deny file-write* {filter})\n"),
        Level::Write => format!("(allow file-read* file-write* {filter})\n{}", socket_rule(path)),
    }
}

fn socket_rule(path: &Path) -> String {
    format!("(allow network-outbound (remote unix-socket {}))\n", subpath_filter(path))
}

/// The filter that matches `path` and everything below it.
fn subpath_filter(path: &Path) -> String {
    let escaped = path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"");
    format!("(subpath \"{escaped}\")")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folders_rule_comes_before_those_inside_it_and_paths_are_escaped() {
        let mut policy = Policy::new(false);
        policy.rules.insert("/Users/ana/slot \") (allow default".into(), Level::Write);
        policy.rules.insert("/Users/ana".into(), Level::Hidden);

        let profile = profile(&policy);
        let hidden_rule = profile.find(r#"file-write* (subpath "/Users/ana"))"#).unwrap();
        let slot_rule =
            profile.find(r#"(allow file-read* file-write* (subpath "/Users/ana/slot \") (allow default"))"#).unwrap();
        assert!(hidden_rule < slot_rule, "{profile}");
        assert!(profile.contains("(deny network-outbound (remote ip))"), "{profile}");
    }
}
