//! Prints the demo's headings and the ledger's events, and puts the demo's one question to the user.

use std::{
    collections::VecDeque,
    io::{IsTerminal, stdin, stdout},
    time::Duration,
};

use anyhow::{Context, Result};
use crewbus_nats::Client;
use crewbus_protocol::{
    ServiceName,
    escalation::EscalationToChiefAgentic,
    ledger::{LoggedEvent, Read},
};
use crewbus_views::events::describe_event;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    time::{sleep, timeout},
};

use crate::{
    commands::{messages::escalation::situation, watch::log},
    output::{self, BOLD, DIM, paint},
    session::Session,
};

/// The longest wait for one step of the demo. Normally none takes a tenth of this.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(30);
/// On a terminal, the pause after each event lets a person follow them.
const READING_PAUSE: Duration = Duration::from_millis(250);

pub struct Narrator {
    chief: Client,
    /// The request for the next page of the ledger's events.
    next_page: Read,
    /// Events that have been fetched and not yet printed.
    pending_events: VecDeque<LoggedEvent>,
    /// With `--json`, only the final result is printed.
    is_quiet: bool,
    /// Whether a person is watching at a terminal.
    is_interactive: bool,
}

impl Narrator {
    pub fn new(chief: Client, session: &Session) -> Self {
        Self {
            chief,
            next_page: Read::default(),
            pending_events: VecDeque::new(),
            is_quiet: session.json,
            is_interactive: !session.json && stdin().is_terminal() && stdout().is_terminal(),
        }
    }

    pub fn print(&self, text: &str) -> Result<()> {
        if !self.is_quiet {
            output::print(text)?;
        }
        Ok(())
    }

    pub fn print_heading(&self, title: &str) -> Result<()> {
        self.print(&format!("\n{}", paint(BOLD, title)))
    }

    /// Prints a remark about what the demo itself does, lined up with the events' text.
    pub fn print_remark(&self, remark: &str) -> Result<()> {
        self.print(&paint(DIM, format!("         ({remark})")))
    }

    /// Prints the ledger's events up to the next one of this kind, and returns that one.
    pub async fn print_events_until(&mut self, kind: &str) -> Result<LoggedEvent> {
        loop {
            let Some(event) = self.pending_events.pop_front() else {
                self.fetch_events(kind).await?;
                continue;
            };

            if is_worth_showing(&event)
                && let Some(description) = describe_event(&event)
            {
                self.print(&log::describe(&event, &description))?;
                if self.is_interactive {
                    sleep(READING_PAUSE).await;
                }
            }
            if event.kind == kind {
                return Ok(event);
            }
        }
    }

    async fn fetch_events(&mut self, awaited_kind: &str) -> Result<()> {
        // The bus is asked to wait for longer than the timeout, so that it never answers with an empty page.
        let reply = timeout(STEP_TIMEOUT, self.chief.wait(&self.next_page, 2 * STEP_TIMEOUT)).await;
        let page = reply.with_context(|| format!("no {awaited_kind} event came"))??;
        self.next_page.cursor = Some(page.cursor);
        self.pending_events = page.events.into();
        Ok(())
    }

    /// Shows a question, and returns the label that the user chooses. If nobody is there, it chooses the first.
    pub async fn ask(&self, question: &EscalationToChiefAgentic) -> Result<String> {
        self.print(&format!("\n{}\n", situation(question, &[])))?;
        let labels = question.labels();
        if self.is_interactive
            && let Some(label) = self.read_choice(&labels).await?
        {
            return Ok(label);
        }

        let default = labels[0];
        self.print_remark(&format!("nobody is at a terminal, so the demo answers {default:?} for the Chief"))?;
        Ok(default.to_owned())
    }

    /// Prompts until the user types the start of a label. It returns `None` if the terminal is closed.
    async fn read_choice(&self, labels: &[&str]) -> Result<Option<String>> {
        let prompt = format!("You are the Chief. Type {}, or press Enter for {}:", labels.join(" or "), labels[0]);
        let mut lines = BufReader::new(tokio::io::stdin()).lines();
        while self.print(&prompt).is_ok()
            && let Some(line) = lines.next_line().await?
        {
            let typed = line.trim().to_lowercase();
            if let Some(label) = labels.iter().find(|label| label.starts_with(&typed)) {
                return Ok(Some((*label).to_owned()));
            }
        }
        Ok(None)
    }
}

/// The demo shows the events about tasks and questions, and the end of an agent's run.
fn is_worth_showing(event: &LoggedEvent) -> bool {
    match event.service {
        ServiceName::Delegation | ServiceName::Escalation => true,
        _ => event.fields.get("event").is_some_and(|asp_event| asp_event["type"] == "deregister"),
    }
}
