//! Printing for people. Text from agents goes through [`line`] or [`block`], so that it cannot drive the terminal.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use anstyle::{AnsiColor, Style};
use comfy_table::{ContentArrangement, Table, presets};
use crewbus_local::to_refusal;
pub use crewbus_protocol::sanitize_line;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Text of several lines, each indented.
pub fn block(text: &str, indent: usize) -> String {
    text.lines().map(|text| format!("{:indent$}{}", "", sanitize_line(text))).collect::<Vec<_>>().join("\n")
}

/// A diff or a log, with its tabs.
pub fn listing(text: &str) -> String {
    text.lines()
        .map(|text| text.split('\t').map(sanitize_line).collect::<Vec<_>>().join("\t"))
        .collect::<Vec<_>>()
        .join("\n")
}

/// On a terminal, breaks a long line between words and indents what follows.
pub fn wrap(text: &str, indent: usize) -> String {
    if !io::stdout().is_terminal() {
        return text.to_owned();
    }
    let indent = " ".repeat(indent);
    let options = textwrap::Options::with_termwidth().subsequent_indent(&indent).break_words(false);
    textwrap::fill(text, options.word_splitter(textwrap::WordSplitter::NoHyphenation))
}

/// Prints a line, in colour only on a terminal.
pub fn print(text: &str) -> io::Result<()> {
    let mut out = anstream::stdout().lock();
    writeln!(out, "{text}").and_then(|()| out.flush())
}

/// Prints a remark beside the result.
pub fn note(text: impl Display) {
    _ = writeln!(anstream::stderr(), "{text}");
}

pub fn warn(text: impl Display) {
    note(format!("{} {}", paint(WARN, "warning:"), sanitize_line(text)));
}

/// A table with no rules, that wraps to the terminal.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    grid(header.map(str::to_owned).into(), rows.into_iter().map(Vec::from))
}

/// As [`table`], where the columns are not known beforehand.
pub fn grid(header: Vec<String>, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(sanitize_line)));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    let text = table.trim_fmt();
    let (header, body) = text.split_once('\n').unwrap_or((&text, ""));
    format!("{}\n{body}", paint(DIM, header))
}

pub fn optional(value: Option<impl Display>) -> String {
    value.map(sanitize_line).unwrap_or_default()
}

/// Prints a failure, and gives the exit code for it.
pub fn report(error: &anyhow::Error, json: bool) -> u8 {
    // Whoever was reading, such as `head`, has what it wanted.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return 0;
    }
    let refusal = to_refusal(error);
    match json {
        true => _ = print(&refusal.to_json()),
        false => note(wrap(&format!("{} {}", paint(BAD, "crewbus:"), block(&refusal.message, 0)), 2)),
    }
    refusal.code.exit_code()
}
