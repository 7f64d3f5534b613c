//! `crewbus chief`: the questions that wait, the most blocking first, each answered with a key.

use std::{
    collections::BTreeSet,
    io::{IsTerminal, Read, stdin, stdout},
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
use crewbus_views::questions::{OpenQuestion, open_questions};
use futures_util::StreamExt;
use nix::sys::termios::{FlushArg, LocalFlags, SetArg, tcflush, tcgetattr, tcsetattr};
use serde_json::json;
use tokio::{task::block_in_place, time::timeout};

use crate::{
    commands::messages::escalation::{describe, heading, settle, situation},
    output::{DIM, GOOD, WARN, block, paint, print, sanitize_line},
    session::{Intent, Session},
};

/// One key for each option.
const KEYS: &[u8] = b"123456789abcdefghijklm";
const QUIT: [u8; 3] = [b'q', 3, 4];
/// What is published is live only, so the list is also read now and then.
const LOOK_AGAIN: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// Stay open when nothing is left, and show each new question as it comes
    #[arg(long, short)]
    follow: bool,
}

/// One key, with no need for Enter. Whatever was typed before the question was shown is dropped, and answers nothing.
fn key() -> Result<u8> {
    let (usual, mut key) = (tcgetattr(stdin())?, [QUIT[0]]);
    let mut raw = usual.clone();
    raw.local_flags.remove(LocalFlags::ICANON | LocalFlags::ECHO | LocalFlags::ISIG);
    tcsetattr(stdin(), SetArg::TCSANOW, &raw)?;
    // A buffered reader would keep further keys for the next question.
    let read = std::fs::File::from(nix::unistd::dup(stdin())?).read(&mut key);
    tcsetattr(stdin(), SetArg::TCSANOW, &usual)?;
    Ok(read.map(|_| key[0].to_ascii_lowercase())?)
}

pub enum Answer {
    Choose(Decide),
    Skip,
    Quit,
}

fn typed(prompt: &str) -> Result<Option<String>> {
    print(&format!("  {prompt}"))?;
    Ok(stdin().lines().next().transpose()?.filter(|text| !text.trim().is_empty()))
}

fn ask(OpenQuestion { blocks, escalation }: &OpenQuestion, left: usize) -> Result<Answer> {
    let (question, mut note) = (&escalation.question, None);
    let blocks = if *blocks > 0 { format!(", holding up {}", pluralize(*blocks, "task")) } else { String::new() };
    tcflush(stdin(), FlushArg::TCIFLUSH)?;
    print(&format!("\n{}{}\n{}", heading(escalation), paint(WARN, blocks), situation(question, KEYS)))?;
    loop {
        print(&paint(DIM, format!("  Press an option's key; n adds a note first, s skips, q quits. {left} to go.")))?;
        match key()? {
            b's' => return Ok(Answer::Skip),
            b'n' => note = typed("Your note, and then Enter:")?,
            key if QUIT.contains(&key) => return Ok(Answer::Quit),
            key => {
                if let Some((_, option)) = KEYS.iter().zip(&question.options).find(|(own, _)| **own == key) {
                    if option.label == "answer" && note.is_none() {
                        note = typed("Your answer, and then Enter:")?;
                    }
                    return Ok(Answer::Choose(Decide {
                        id: question.escalation_id.to_string(),
                        label: option.label.clone(),
                        note,
                    }));
                }
            }
        }
    }
}

pub fn can_ask(session: &Session) -> bool {
    !session.json && stdin().is_terminal() && stdout().is_terminal()
}

/// Shows a question, and carries out the choice.
pub async fn put(item: &OpenQuestion, left: usize, client: &Client) -> Result<Answer> {
    let answer = block_in_place(|| ask(item, left))?;
    if let Answer::Choose(decide) = &answer {
        // It may have been withdrawn, or answered elsewhere, while it was on the screen.
        match settle(decide, client).await {
            Ok((_, outcome)) => print(&format!("  {}", outcome.replace('\n', "\n  ")))?,
            Err(error) => print(&format!("  {}", paint(WARN, sanitize_line(format!("{error:#}")))))?,
        }
    }
    Ok(answer)
}

/// Takes the answers to workers' own questions, which have no options. Gives how many other tasks wait for a person.
async fn reply_to_workers(client: &Client) -> Result<usize> {
    let board = client.call(&WatchBoard::default()).await?;
    let mut left = board.to_review.len() + board.stuck.len();
    for card in board.stuck.iter().filter(|card| card.is_asking) {
        let task = client.call(&Show { id: card.id.clone() }).await?.task;
        let Some(inquiry) = task.open_inquiry() else { continue };
        tcflush(stdin(), FlushArg::TCIFLUSH)?;
        print(&format!(
            "\n{} asks about {} ({}):\n{}",
            inquiry.asked_by,
            task.id,
            sanitize_line(&task.title),
            block(&inquiry.question, 2)
        ))?;
        if let Some(answer) = block_in_place(|| typed("Your answer, and then Enter; Enter alone skips it:"))? {
            client.call(&AnswerQuestion { id: task.id, answer }).await?;
            left -= 1;
        }
    }
    Ok(left)
}

pub async fn run(Args { follow }: Args, session: &Session) -> Result<()> {
    if !can_ask(session) {
        let items = open_questions(&session.connect(Intent::Read).await?).await?;
        return session.show(&json!({ "escalations": items }), |_| match items.is_empty() {
            true => "No question waits for the Chief.".to_owned(),
            false => items.iter().map(|item| describe(&item.escalation)).collect::<Vec<_>>().join("\n\n"),
        });
    }
    let (client, mut skipped, mut is_waiting) = (session.connect(Intent::Change).await?, BTreeSet::new(), false);
    let mut arrivals = client.subscribe(&OutboundSubject::Chief).await?;
    loop {
        let mut items = open_questions(&client).await?;
        items.retain(|item| !skipped.contains(&item.escalation.question.escalation_id));
        let Some(item) = items.first() else {
            if !std::mem::replace(&mut is_waiting, true) {
                let left = reply_to_workers(&client).await?;
                print(&paint(
                    GOOD,
                    format!("\nNo {}question waits for you.", if skipped.is_empty() { "" } else { "other " }),
                ))?;
                if left > 0 {
                    print(&format!("`crewbus status` shows {} that only you can move.", pluralize(left, "task")))?;
                }
            }
            if !follow {
                return Ok(());
            }
            _ = timeout(LOOK_AGAIN, arrivals.next()).await;
            continue;
        };
        is_waiting = false;
        match put(item, items.len(), &client).await? {
            Answer::Quit => return Ok(()),
            Answer::Skip => _ = skipped.insert(item.escalation.question.escalation_id),
            Answer::Choose(_) => {}
        }
    }
}
