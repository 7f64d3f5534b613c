//! The text that we add to git's hooks.

use crewbus_exec::shell::file_name;

const BEGIN: &str = "# crewbus guards this repository; `crewbus init --undo` removes these lines.";
const END: &str = "# End of crewbus's lines.";
const SHEBANG: &str = "#!/bin/sh\n";
/// The extension of a hook that is not a shell script, once it has been renamed for ours to run it.
pub const RENAMED: &str = "before-crewbus";

/// The last line of the `pre-push` hook of Git LFS.
const LFS_COMMAND: &str = r#"git lfs pre-push "$@""#;
/// Git LFS reads this much of a hook, without the whitespace at its end, to decide whether the hook is its own.
const LFS_COMPARED_BYTES: usize = 1024;
/// A command does not run if its input cannot be opened.
const LFS_MARKER_END: &str =
    "2>/dev/null </dev/null/none || : # crewbus: this line never runs; it lets `git lfs install` accept this file.\n";
/// For a `pre-push` hook of ours that is where Git LFS would have put its own.
const LFS_UPLOAD: &str = r#"    if command -v git-lfs >/dev/null &&
        { [ -d "$(git rev-parse --git-common-dir)/lfs/objects" ] || git config lfs.storage >/dev/null; }; then
        printf '%s\n' "$crewbus_refs" | git lfs pre-push "$@" || exit
    fi
"#;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum GitHook {
    PreCommit,
    PrePush,
    ReferenceTransaction,
    /// It guards nothing. Hook managers leave it alone and git runs it before `pre-commit`, so it restores the others.
    PostIndexChange,
}

impl GitHook {
    pub const ALL: [Self; 4] = [Self::PreCommit, Self::PrePush, Self::ReferenceTransaction, Self::PostIndexChange];

    pub fn name(self) -> &'static str {
        match self {
            Self::PreCommit => "pre-commit",
            Self::PrePush => "pre-push",
            Self::ReferenceTransaction => "reference-transaction",
            Self::PostIndexChange => "post-index-change",
        }
    }
}

/// Writes our lines for one hook.
pub struct Script {
    pub hook: GitHook,
    /// The path of crewbus, for a git whose `PATH` lacks it. A hook that others share has none.
    pub program: Option<String>,
    /// Whether our lines come back after a tool has replaced the file. Only then may Git LFS replace it.
    pub is_restored: bool,
}

impl Script {
    /// Only a refusal stops git, and not a crewbus that is missing or broken. `after_guard` may use `$crewbus_refs`.
    fn block(&self, after_guard: &str) -> String {
        let path = self.program.as_deref().and_then(|path| shlex::try_quote(path).ok());
        let fallback = path.map(|path| format!(" || command -v {path}")).unwrap_or_default();
        let found = format!("crewbus_program=$(command -v crewbus{fallback})");
        let call = format!(r#""$crewbus_program" git-hook {}"#, self.hook.name());
        let guard = format!("{call} || [ $? -ne 3 ] || exit 1");
        // The rest of the script gets the same input.
        let with_refs = |condition: &str| {
            format!(
                r#"if {condition}crewbus_refs=$(cat) && [ -n "$crewbus_refs" ]; then
    if {found}; then
        case $crewbus_refs in *refs/heads/*) printf '%s\n' "$crewbus_refs" | {guard} ;; esac
    fi
{after_guard}    exec <<CREWBUS
$crewbus_refs
CREWBUS
fi"#
            )
        };
        let body = match self.hook {
            GitHook::PreCommit => format!("if {found}; then\n    {guard}\nfi"),
            GitHook::PrePush => with_refs(""),
            GitHook::ReferenceTransaction => with_refs(r#"[ "$1" = prepared ] && "#),
            GitHook::PostIndexChange => format!(
                r#"if ! {{ grep -qs crewbus_program "${{0%/*}}/pre-commit" && grep -qs crewbus_program "${{0%/*}}/pre-push"; }} &&
    {found}; then
    {call} || :
fi"#
            ),
        };
        format!("{BEGIN}\n{body}\n{END}\n")
    }

    /// Git LFS refuses to install itself over a hook that it does not know. With this line the part that it reads is
    /// one of its own hooks. Appending our lines to such a hook would not do, since it uses up the input.
    fn lfs_marker(&self) -> String {
        if self.hook != GitHook::PrePush || !self.is_restored {
            return String::new();
        }
        format!("{LFS_COMMAND}{}{LFS_MARKER_END}", " ".repeat(LFS_COMPARED_BYTES))
    }

    /// The hook where there is no other.
    pub fn standalone(&self) -> String {
        let upload = if self.hook == GitHook::PrePush { LFS_UPLOAD } else { "" };
        format!("{SHEBANG}{}{}", self.lfs_marker(), self.block(upload))
    }

    /// The hook that goes on to run a renamed one.
    pub fn chained(&self) -> String {
        let own = format!(r#"own="$(dirname "$0")/{RENAMED}/{}""#, self.hook.name());
        format!("{SHEBANG}{}{own}; [ ! -x \"$own\" ] || exec \"$own\" \"$@\"\n", self.block(""))
    }

    /// `None` unless it is a shell script. Our lines go first, since it may end with `exit` or `exec`.
    pub fn added_to(&self, script: &str) -> Option<String> {
        if let Some(start) = before_lfs_command(script) {
            return Some(format!("{start}{}{}{LFS_COMMAND}\n", self.lfs_marker(), self.block("")));
        }
        let (first, rest) = script.split_once('\n')?;
        let mut words = first.strip_prefix("#!")?.split(' ');
        let is_shell = words.any(|word| ["sh", "bash", "dash"].contains(&file_name(word)));
        is_shell.then(|| format!("{first}\n{}{rest}", self.block("")))
    }

    /// A hook that has our lines, as this version writes it. `None` if it has lines of the user's, which may rely on ours.
    pub fn updated(&self, script: &str) -> Option<String> {
        match remainder(script) {
            Remainder::Nothing => Some(self.standalone()),
            Remainder::Script(rest) if before_lfs_command(&rest).is_some() => self.added_to(&rest),
            Remainder::Script(_) | Remainder::RenamedHook => None,
        }
    }
}

/// All but the last line, if this is the `pre-push` hook that Git LFS writes.
fn before_lfs_command(script: &str) -> Option<&str> {
    let start = script.strip_suffix('\n')?.strip_suffix(LFS_COMMAND)?;
    let check = start.strip_prefix(SHEBANG)?;
    let is_lfs = check.starts_with("command -v git-lfs ") && check.ends_with('\n') && check.lines().count() == 1;
    is_lfs.then_some(start)
}

pub fn has_block(script: &str) -> bool {
    script.contains(BEGIN)
}

/// What a hook is without our lines.
#[derive(Debug, PartialEq)]
pub enum Remainder {
    Nothing,
    /// Only the call of a hook that we renamed.
    RenamedHook,
    Script(String),
}

pub fn remainder(script: &str) -> Remainder {
    let Some((before, rest)) = script.split_once(BEGIN) else { return Remainder::Script(script.to_owned()) };
    let Some((_, after)) = rest.split_once(&format!("{END}\n")) else { return Remainder::Script(script.to_owned()) };
    let before: String = before.split_inclusive('\n').filter(|line| !line.ends_with(LFS_MARKER_END)).collect();
    match after {
        "" if before == SHEBANG => Remainder::Nothing,
        _ if before == SHEBANG && after.contains(RENAMED) && after.lines().count() == 1 => Remainder::RenamedHook,
        _ => Remainder::Script(before + after),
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
            is_restored in any::<bool>(),
        ) {
            let ours = Script { hook, program: Some(path), is_restored };
            let of_lfs = format!("{SHEBANG}command -v git-lfs || exit 2\n{LFS_COMMAND}\n");
            for script in [format!("#!/usr/bin/env bash\n{body}"), of_lfs] {
                let guarded = ours.added_to(&script).unwrap();
                prop_assert!(has_block(&guarded));
                prop_assert_eq!(remainder(&guarded), Remainder::Script(script));
            }
            prop_assert_eq!(remainder(&ours.standalone()), Remainder::Nothing);
            prop_assert_eq!(remainder(&ours.chained()), Remainder::RenamedHook);
        }
    }
}
