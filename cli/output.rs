//! Printing for people.
//!
//! Text that comes from agents must go through [`sanitize_line`], or a function here that calls it, so that it cannot
//! send escape sequences to the terminal.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use anstyle::{AnsiColor, Style};
use comfy_table::{ContentArrangement, Table, presets};
use crewbus_local::to_refusal;
pub use crewbus_protocol::sanitize_line;
use textwrap::WordSplitter;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// The number of spaces between a table's columns.
const COLUMN_GAP: u16 = 2;

/// Gives text a style. [`print`] removes it again if the output is not a terminal.
pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Sanitizes each line of a text, and indents it by this many spaces.
pub fn block(text: &str, indent: usize) -> String {
    let margin = " ".repeat(indent);
    let lines: Vec<_> = text.lines().map(|line| format!("{margin}{}", sanitize_line(line))).collect();
    lines.join("\n")
}

/// Sanitizes a diff or a log, and keeps its line breaks and tabs.
pub fn listing(text: &str) -> String {
    let mut lines = Vec::new();
    for line in text.lines() {
        let between_tabs: Vec<_> = line.split('\t').map(sanitize_line).collect();
        lines.push(between_tabs.join("\t"));
    }
    lines.join("\n")
}

/// On a terminal, breaks a long line between words, and indents each continuation by this many spaces.
pub fn wrap(text: &str, indent: usize) -> String {
    if !io::stdout().is_terminal() {
        return text.to_owned();
    }
    let margin = " ".repeat(indent);
    let options = textwrap::Options::with_termwidth()
        .subsequent_indent(&margin)
        .break_words(false)
        .word_splitter(WordSplitter::NoHyphenation);
    textwrap::fill(text, options)
}

/// One item of a bulleted list, sanitized and wrapped.
pub fn bullet(text: &str) -> String {
    wrap(&format!("  - {}", sanitize_line(text)), 4)
}

/// Prints a line to standard output, in colour only on a terminal.
pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = anstream::stdout().lock();
    writeln!(stdout, "{text}")?;
    stdout.flush()
}

/// Prints a remark to standard error, so that it does not mix with the command's result.
pub fn note(text: impl Display) {
    // If standard error is closed, there is nowhere to report that.
    _ = writeln!(anstream::stderr(), "{text}");
}

pub fn warn(text: impl Display) {
    note(format!("{} {}", paint(WARN, "warning:"), sanitize_line(text)));
}

/// A table without borders, which wraps to the terminal's width. The cells of its rows are sanitized.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    grid(header.map(str::to_owned).into(), rows.into_iter().map(Vec::from))
}

/// The same as [`table`], for when the number of columns is known only at run time.
pub fn grid(header: Vec<String>, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    // A terminal whose size was never set reports no columns. Wrapping to that would put one letter on each line.
    if table.width() != Some(0) {
        table.set_content_arrangement(ContentArrangement::Dynamic);
    }
    table.set_header(header);
    for row in rows {
        table.add_row(row.into_iter().map(sanitize_line));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, COLUMN_GAP));
    }

    let text = table.trim_fmt();
    let (header, body) = text.split_once('\n').unwrap_or((&text, ""));
    format!("{}\n{body}", paint(DIM, header))
}

/// A value as sanitized text, which is empty if there is no value.
pub fn optional(value: Option<impl Display>) -> String {
    value.map(sanitize_line).unwrap_or_default()
}

/// Prints the error that ended a command, and returns the exit code for it. `json` is the `--json` flag.
pub fn report(error: &anyhow::Error, json: bool) -> u8 {
    // The program that was reading our output, such as `head`, has all that it wants.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return 0;
    }

    let refusal = to_refusal(error);
    if json {
        // If standard output is closed, the exit code still reports the failure.
        _ = print(&refusal.to_json());
    } else {
        let message = format!("{} {}", paint(BAD, "crewbus:"), block(&refusal.message, 0));
        note(wrap(&message, 2));
    }
    refusal.code.exit_code()
}
