//! Writes a policy as a profile for macOS's `sandbox-exec`. It has not been tried on macOS.
//!
//! In a profile the last rule that matches decides, so the policy's own order serves.

use std::{ffi::OsString, path::Path};

use super::policy::{Level, Policy};

/// The services are those that would start a program outside the sandbox, or give out the keychain's passwords.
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
const DEVICES: &str = r#"(allow file-write* (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx") (subpath "/dev/fd") (regex #"^/dev/tty"))
"#;

pub fn command_line(policy: &Policy) -> Vec<OsString> {
    vec!["/usr/bin/sandbox-exec".into(), "-p".into(), profile(policy).into()]
}

fn subpath(path: &Path) -> String {
    format!("(subpath \"{}\")", path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\""))
}

fn profile(policy: &Policy) -> String {
    let mut text = PREAMBLE.to_owned();
    for (path, level) in &policy.rules {
        let place = subpath(path);
        text += &match level {
            // Names and sizes stay readable, or no path could lead through a hidden folder to an open one.
            Level::Hidden => format!("(deny file-read-data file-read-xattr file-write* {place})\n"),
            Level::Read => format!("(allow file-read* {place})\n(deny file-write* {place})\n"),
            Level::Write => format!(
                "(allow file-read* file-write* {place})\n(allow network-outbound (remote unix-socket {place}))\n"
            ),
        };
    }
    for path in &policy.sockets {
        text += &format!("(allow network-outbound (remote unix-socket {}))\n", subpath(path));
    }
    if !policy.has_network {
        text += "(deny network-outbound (remote ip))\n";
    }
    text + DEVICES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folders_rule_comes_before_those_inside_it_and_its_name_stays_text() {
        let mut policy = Policy::new(false);
        policy.rules.insert("/Users/ana/slot \") (allow default".into(), Level::Write);
        policy.rules.insert("/Users/ana".into(), Level::Hidden);
        let profile = profile(&policy);
        let hidden = profile.find(r#"file-write* (subpath "/Users/ana"))"#).unwrap();
        let slot =
            profile.find(r#"(allow file-read* file-write* (subpath "/Users/ana/slot \") (allow default"))"#).unwrap();
        assert!(hidden < slot && profile.contains("(deny network-outbound (remote ip))"), "{profile}");
    }
}
