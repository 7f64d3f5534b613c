//! Asking the Chief to approve one exact command, and spending that approval.
//!
//! The question's id follows from the run, the directory and the command. So a retry finds its own question, from
//! whichever process, and no other command can use the answer.

use std::path::Path;

use chrono::{TimeDelta, Utc};
use crewbus_exec::Secrets;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal,
    escalation::{Choice, EscalationState, EscalationToChiefAgentic, EscalationType, Show, Situation, UseApproval},
    limits::KIB,
    sanitize_line,
};
use uuid::Uuid;

const APPROVE: &str = "approve";
/// The Chief has to be able to read it all.
const COMMAND_BYTES: usize = 8 * KIB;
/// For this long a refusal answers for the Chief.
const REFUSAL_STANDS: TimeDelta = TimeDelta::hours(1);

fn question(id: Uuid, client: &Client, command: &str, directory: &Path, offence: &str) -> EscalationToChiefAgentic {
    let (me, command) = (client.me().clone(), Secrets::from_environment().redact(command));
    let impact = format!("It {offence}. It would run once, in {}.", directory.display());
    let situation = Situation { summary: format!("{me} asks to run: {command}"), impact, ..Situation::default() };
    let options = vec![
        Choice::new(APPROVE, "Let it run exactly this command, once", "It may be impossible to undo"),
        Choice::new("refuse", "Do not let it", "The agent has to find another way"),
    ];
    EscalationToChiefAgentic::new(id, Utc::now(), me, EscalationType::IrreversibleActionApproval, situation, options)
}

/// `None` if the command may run now, and otherwise how things stand.
async fn standing(client: &Client, command: &str, directory: &Path, offence: &str) -> Result<Option<Refusal>, Refusal> {
    let not_yet = |id: Uuid| {
        let short = &id.to_string()[..8];
        let message = format!(
            "The Chief has been asked ({short}), and answers with `crewbus decide {short} {APPROVE}` in a terminal of \
             their own. After that, run exactly the same command again. Do not try another way."
        );
        Some(Code::Forbidden.because(message).with_detail("escalation_id", id))
    };
    for n in 0.. {
        let about = format!("{:?}", (client.me(), client.run_id(), directory, command, n));
        let id = Uuid::new_v5(&Uuid::NAMESPACE_OID, about.as_bytes());
        let asked = match client.call(&Show { id: id.to_string() }).await {
            Err(refusal) if refusal.code == Code::NotFound => {
                return client.call(&question(id, client, command, directory, offence)).await.map(|_| not_yet(id));
            }
            reply => reply?.escalation,
        };
        match asked.decision {
            None if asked.state == EscalationState::Open => return Ok(not_yet(id)),
            Some(decision) if decision.label == APPROVE && asked.used_at.is_none() => {
                return client.call(&UseApproval { id: id.to_string() }).await.map(|_| None);
            }
            Some(decision) if decision.label != APPROVE && Utc::now() - decision.decided_at < REFUSAL_STANDS => {
                let note = decision.note.map(|note| format!(" ({})", sanitize_line(note))).unwrap_or_default();
                return Ok(Some(Code::Forbidden.because(format!("The Chief refused{note}. Do not try another way."))));
            }
            _ => {}
        }
    }
    unreachable!("numbers never end")
}

/// Succeeds once for each approval. `offence` ends the sentence "This command …".
pub async fn seek(
    client: Result<Client, Refusal>,
    command: &str,
    directory: &Path,
    offence: &str,
) -> Result<(), Refusal> {
    let standing = match client {
        _ if command.len() > COMMAND_BYTES => {
            Ok(Some(Code::Forbidden.because("It is too long to put to the Chief; run that part alone.")))
        }
        Ok(client) => standing(&client, command, directory, offence).await,
        Err(refusal) => Err(refusal),
    };
    match standing.unwrap_or_else(|why| Some(Code::Forbidden.because(format!("The Chief cannot be asked: {why}")))) {
        None => Ok(()),
        Some(refusal) => Err(Refusal {
            message: format!("this command {offence}, so it needs the Chief's approval. {refusal}"),
            ..refusal
        }),
    }
}
