//! `crewbus chief`: shows the open questions one at a time, the most urgent first. A single key answers each.

use std::{
    collections::BTreeSet,
    io::{IsTerminal, stdin, stdout},
    time::Duration,
};

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    delegation::{AnswerQuestion, Show, WatchBoard},
    escalation::Decide,
    pluralize,
    subject::OutboundSubject,
};
use crewbus_views::{
    questions::{OpenQuestion, open_questions},
    target::TargetFilter,
    text::in_parentheses,
};
use crewbus_worker::ship::decide::decide_and_ship;
use futures_util::StreamExt;
use serde_json::json;
use tokio::{task::block_in_place, time::timeout};

use super::{
    escalation::view::{describe_decided, describe_escalations, describe_heading, note_wait, situation},
    terminal::{CTRL_C, CTRL_D, discard_typed_input, read_key, read_line},
};
use crate::{
    output::{DIM, GOOD, WARN, block, paint, print, sanitize_line},
    session::{Intent, Session},
    target::TargetArgs,
};

/// The key for each option, in order. They stop before `n`, which adds a note.
const OPTION_KEYS: &[u8] = b"123456789abcdefghijklm";
/// A subscription misses what is published while it is disconnected, so the list is also read this often.
const POLL_INTERVAL: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// Keep running when no question is left, and show each new one as it arrives
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    target: TargetArgs,
}

/// What the Chief did with a question.
pub enum Answer {
    Choose(Decide),
    Skip,
    Quit,
}

/// Whether a person is there to answer questions.
pub fn is_interactive(session: &Session) -> bool {
    !session.json && stdin().is_terminal() && stdout().is_terminal()
}

pub async fn run(Args { follow, target }: Args, session: &Session) -> Result<()> {
    let filter = target.filter().await?;
    if !is_interactive(session) {
        return list_questions(&filter, session).await;
    }

    let client = session.connect(Intent::Change).await?;
    let mut new_questions = client.subscribe(&OutboundSubject::Chief).await?;
    let mut skipped = BTreeSet::new();
    let mut has_reported_idle = false;
    loop {
        let mut questions = open_questions(&client, &filter).await?;
        questions.retain(|open| !skipped.contains(&open.escalation.question.escalation_id));

        if let Some(open) = questions.first() {
            has_reported_idle = false;
            match ask_and_decide(open, questions.len(), &client).await? {
                Answer::Choose(_) => {}
                Answer::Skip => {
                    skipped.insert(open.escalation.question.escalation_id);
                }
                Answer::Quit => return Ok(()),
            }
            continue;
        }

        if !has_reported_idle {
            has_reported_idle = true;
            let waiting_tasks = answer_task_questions(&client, &filter).await?;
            report_idle(skipped.len(), waiting_tasks)?;
        }
        if !follow {
            return Ok(());
        }
        // The list is read again whether a question arrives or the time runs out.
        _ = timeout(POLL_INTERVAL, new_questions.next()).await;
    }
}

async fn list_questions(filter: &TargetFilter, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let questions = open_questions(&client, filter).await?;
    session.show(&json!({ "escalations": questions }), |_| {
        describe_escalations(questions.iter().map(|open| &open.escalation))
    })
}

fn report_idle(skipped_questions: usize, waiting_tasks: usize) -> Result<()> {
    let message =
        if skipped_questions == 0 { "No question waits for you." } else { "No other question waits for you." };
    print(&paint(GOOD, format!("\n{message}")))?;
    if waiting_tasks > 0 {
        print(&format!("`crewbus status` shows {} that only you can move.", pluralize(waiting_tasks, "task")))?;
    }
    Ok(())
}

/// Shows a question, and carries out the Chief's choice. `remaining` counts this question and those after it.
pub async fn ask_and_decide(open: &OpenQuestion, remaining: usize, client: &Client) -> Result<Answer> {
    let answer = block_in_place(|| ask(open, remaining))?;
    if let Answer::Choose(decision) = &answer {
        let result = match decide_and_ship(decision, client, &note_wait).await {
            Ok(decided) => describe_decided(&decided, client.me()).replace('\n', "\n  "),
            // The question may have been withdrawn, or answered elsewhere, while it was on the screen.
            Err(error) => paint(WARN, sanitize_line(format!("{error:#}"))),
        };
        print(&format!("  {result}"))?;
    }
    Ok(answer)
}

fn ask(open: &OpenQuestion, remaining: usize) -> Result<Answer> {
    let question = &open.escalation.question;
    let mut heading = describe_heading(&open.escalation);
    if open.blocked_tasks > 0 {
        heading += &paint(WARN, format!(", holding up {}", pluralize(open.blocked_tasks, "task")));
    }
    discard_typed_input()?;
    print(&format!("\n{heading}\n{}", situation(question, OPTION_KEYS)))?;

    let instructions = format!("  Press an option's key; n adds a note first, s skips, q quits. {remaining} to go.");
    let mut note = None;
    let option = loop {
        print(&paint(DIM, &instructions))?;
        match read_key()? {
            b's' => return Ok(Answer::Skip),
            b'q' | CTRL_C | CTRL_D => return Ok(Answer::Quit),
            b'n' => note = read_line("Your note, and then Enter:")?,
            key => {
                if let Some(index) = OPTION_KEYS.iter().position(|&option_key| option_key == key)
                    && let Some(option) = question.options.get(index)
                {
                    break option;
                }
            }
        }
    };

    if option.needs_note() && note.is_none() {
        note = read_line("Your answer, and then Enter:")?;
    }
    Ok(Answer::Choose(Decide { id: question.escalation_id.to_string(), label: option.label.clone(), note }))
}

/// Shows the questions that agents have asked about their tasks, which have no options, and sends the answers.
/// Returns how many tasks still wait for a person.
async fn answer_task_questions(client: &Client, filter: &TargetFilter) -> Result<usize> {
    let mut board = client.call(&WatchBoard::default()).await?;
    for list in [&mut board.to_review, &mut board.stuck] {
        list.retain(|task| filter.includes(task.target.as_ref()));
    }
    let mut waiting_tasks = board.to_review.len() + board.stuck.len();
    for summary in board.stuck.iter().filter(|summary| summary.is_asking) {
        let task = client.call(&Show { id: summary.id.clone() }).await?.task;
        let Some(inquiry) = task.open_inquiry() else { continue };

        let heading = format!("{} asks about {} ({})", inquiry.asked_by, task.id, task.title);
        let heading = sanitize_line(format!("{heading}{}:", in_parentheses(summary.target.as_ref())));
        discard_typed_input()?;
        print(&format!("\n{heading}\n{}", block(&inquiry.question, 2)))?;
        if let Some(answer) = block_in_place(|| read_line("Your answer, and then Enter; Enter alone skips it:"))? {
            client.call(&AnswerQuestion { fence: task.latest_fence(), id: task.id, answer }).await?;
            waiting_tasks -= 1;
        }
    }
    Ok(waiting_tasks)
}
