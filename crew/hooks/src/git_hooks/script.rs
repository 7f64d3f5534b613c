//! The text that we add to git's hooks.

use crewbus_exec::shell::file_name;
use crewbus_repo::pre_commit::{GUARD_FIRST_LINE as FIRST_LINE, GUARD_LAST_LINE as LAST_LINE};

use super::GitHook;
use crate::file_change::RENAMED_EXTENSION;

const SHEBANG: &str = "#!/bin/sh\n";
const SHELLS: [&str; 3] = ["sh", "bash", "dash"];

/// The last line of the `pre-push` hook of Git LFS.
const LFS_COMMAND: &str = r#"git lfs pre-push "$@""#;
/// Git LFS reads this much of a hook, without the whitespace at its end, to decide whether the hook is its own.
const LFS_COMPARED_BYTES: usize = 1024;
/// The end of the line from [`ScriptWriter::lfs_marker`]. It keeps the command from running, by giving it an input that
/// cannot be opened.
const LFS_MARKER_END: &str =
    "2>/dev/null </dev/null/none || : # crewbus: this line never runs; it lets `git lfs install` accept this file.\n";
/// These lines upload the LFS objects, in a `pre-push` hook of ours that is where Git LFS would have put its own.
const LFS_UPLOAD: &str = r#"    if command -v git-lfs >/dev/null &&
        { [ -d "$(git rev-parse --git-common-dir)/lfs/objects" ] || git config lfs.storage >/dev/null; }; then
        printf '%s\n' "$crewbus_refs" | git lfs pre-push "$@" || exit
    fi
"#;

/// Writes our lines for one hook.
pub struct ScriptWriter {
    pub hook: GitHook,
    /// The path of crewbus, for a git whose `PATH` lacks it. A hook that other people share has none.
    pub fallback_program: Option<String>,
    /// Whether our lines come back after a tool has replaced the file. Only then may Git LFS replace it.
    pub is_restored_automatically: bool,
}

impl ScriptWriter {
    /// The whole hook, where there was none.
    pub fn standalone(&self) -> String {
        let upload = if self.hook == GitHook::PrePush { LFS_UPLOAD } else { "" };
        format!("{SHEBANG}{}{}", self.lfs_marker(), self.our_lines(upload))
    }

    /// A whole hook that goes on to run the user's own, which has been renamed.
    pub fn calling_renamed_hook(&self) -> String {
        let set_path = format!(r#"own="$(dirname "$0")/{RENAMED_EXTENSION}/{}""#, self.hook.name());
        format!("{SHEBANG}{}{set_path}; [ ! -x \"$own\" ] || exec \"$own\" \"$@\"\n", self.our_lines(""))
    }

    /// An existing hook with our lines added, or `None` if it is not a shell script. Our lines go first, since it may
    /// end with `exit` or `exec`.
    pub fn add_to(&self, script: &str) -> Option<String> {
        if let Some(start) = start_of_lfs_hook(script) {
            return Some(format!("{start}{}{}{LFS_COMMAND}\n", self.lfs_marker(), self.our_lines("")));
        }
        let (shebang, rest) = script.split_once('\n')?;
        let is_shell = shebang.strip_prefix("#!")?.split(' ').any(|word| SHELLS.contains(&file_name(word)));
        is_shell.then(|| format!("{shebang}\n{}{rest}", self.our_lines("")))
    }

    /// A hook that has our lines already, as this version of crewbus would write it. Returns `None` if it also has
    /// lines of the user's, because those may rely on ours as they are.
    pub fn update(&self, script: &str) -> Option<String> {
        match without_our_lines(script) {
            Remainder::Nothing => Some(self.standalone()),
            Remainder::Script(rest) if start_of_lfs_hook(&rest).is_some() => self.add_to(&rest),
            Remainder::Script(_) | Remainder::CallOfRenamedHook => None,
        }
    }

    /// The lines that call `crewbus git-hook`. Only a refusal, which is exit code 3, stops git. A crewbus that is
    /// missing or broken does not.
    ///
    /// In a hook to which git gives refs, `after_guard` is run next, and may use `$crewbus_refs`.
    fn our_lines(&self, after_guard: &str) -> String {
        let find_program = self.find_program();
        let call = format!(r#""$crewbus_program" git-hook {}"#, self.hook.name());
        let guard = format!("{call} || [ $? -ne 3 ] || exit 1");
        // The `exec` at the end gives the same input to the rest of the script.
        let guard_refs = |condition: &str| {
            format!(
                r#"if {condition}crewbus_refs=$(cat) && [ -n "$crewbus_refs" ]; then
    if {find_program}; then
        case $crewbus_refs in *refs/heads/*) printf '%s\n' "$crewbus_refs" | {guard} ;; esac
    fi
{after_guard}    exec <<CREWBUS
$crewbus_refs
CREWBUS
fi"#
            )
        };

        let body = match self.hook {
            GitHook::PreCommit => format!("if {find_program}; then\n    {guard}\nfi"),
            GitHook::PrePush => guard_refs(""),
            GitHook::ReferenceTransaction => guard_refs(r#"[ "$1" = prepared ] && "#),
            GitHook::PostIndexChange => format!(
                r#"if ! {{ grep -qs crewbus_program "${{0%/*}}/pre-commit" && grep -qs crewbus_program "${{0%/*}}/pre-push"; }} &&
    {find_program}; then
    {call} || :
fi"#
            ),
        };
        format!("{FIRST_LINE}\n{body}\n{LAST_LINE}\n")
    }

    /// A shell command that sets `$crewbus_program`, and fails if there is no crewbus.
    fn find_program(&self) -> String {
        let quoted_path = self.fallback_program.as_deref().and_then(|path| shlex::try_quote(path).ok());
        let fallback = quoted_path.map(|path| format!(" || command -v {path}")).unwrap_or_default();
        format!("crewbus_program=$(command -v crewbus{fallback})")
    }

    /// A line that makes Git LFS take the hook for its own, since it refuses to install itself over any other.
    ///
    /// The line is padded with spaces, so that the part of the file which Git LFS reads is one of its own hooks. Simply
    /// appending our lines to such a hook would not work, because its command uses up the input.
    fn lfs_marker(&self) -> String {
        if self.hook != GitHook::PrePush || !self.is_restored_automatically {
            return String::new();
        }
        format!("{LFS_COMMAND}{}{LFS_MARKER_END}", " ".repeat(LFS_COMPARED_BYTES))
    }
}

/// All but the last line of the script, if it is the `pre-push` hook that Git LFS writes.
fn start_of_lfs_hook(script: &str) -> Option<&str> {
    let start = script.strip_suffix('\n')?.strip_suffix(LFS_COMMAND)?;
    let middle = start.strip_prefix(SHEBANG)?;
    let is_lfs = middle.starts_with("command -v git-lfs ") && middle.ends_with('\n') && middle.lines().count() == 1;
    is_lfs.then_some(start)
}

pub fn has_our_lines(script: &str) -> bool {
    script.contains(FIRST_LINE)
}

/// What is left of a hook without our lines.
#[derive(Debug, PartialEq)]
pub enum Remainder {
    Nothing,
    CallOfRenamedHook,
    Script(String),
}

pub fn without_our_lines(script: &str) -> Remainder {
    let unchanged = || Remainder::Script(script.to_owned());
    let Some((before, rest)) = script.split_once(FIRST_LINE) else { return unchanged() };
    let Some((_, after)) = rest.split_once(&format!("{LAST_LINE}\n")) else { return unchanged() };
    let before: String = before.split_inclusive('\n').filter(|line| !line.ends_with(LFS_MARKER_END)).collect();

    if before == SHEBANG && after.is_empty() {
        Remainder::Nothing
    } else if before == SHEBANG && after.contains(RENAMED_EXTENSION) && after.lines().count() == 1 {
        Remainder::CallOfRenamedHook
    } else {
        Remainder::Script(before + after)
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn undo_gives_back_any_script(
            body in "(.{1,30}\n){1,5}",
            hook in prop::sample::select(&GitHook::ALL[..]),
            path in ".{0,20}",
            is_restored_automatically in any::<bool>(),
        ) {
            let writer = ScriptWriter { hook, fallback_program: Some(path), is_restored_automatically };
            let user_hook = format!("#!/usr/bin/env bash\n{body}");
            let lfs_hook = format!("{SHEBANG}command -v git-lfs || exit 2\n{LFS_COMMAND}\n");
            for script in [user_hook, lfs_hook] {
                let guarded = writer.add_to(&script).unwrap();
                prop_assert!(has_our_lines(&guarded));
                prop_assert_eq!(without_our_lines(&guarded), Remainder::Script(script));
            }

            prop_assert_eq!(without_our_lines(&writer.standalone()), Remainder::Nothing);
            prop_assert_eq!(without_our_lines(&writer.calling_renamed_hook()), Remainder::CallOfRenamedHook);
        }
    }
}
