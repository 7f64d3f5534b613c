//! Asks the Chief to approve one exact command, and uses that approval up.
//!
//! The escalation's id is computed from the agent, its run, the directory and the command. So when the agent tries
//! again, any of its processes can find the escalation, and no other command can use the answer.

use std::{fmt, path::Path};

use anyhow::Result;
use chrono::{TimeDelta, Utc};
use crewbus_exec::Secrets;
use crewbus_local::to_refusal;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal,
    escalation::{Choice, EscalationState, EscalationToChiefAgentic, EscalationType, Show, Situation, UseApproval},
    limits::KIB,
    sanitize_line,
};
use uuid::Uuid;

const APPROVE_LABEL: &str = "approve";
/// The Chief has to be able to read the whole command.
const MAX_COMMAND_BYTES: usize = 8 * KIB;
/// For this long after a refusal, the same command is refused without asking the Chief again.
const REFUSAL_LIFETIME: TimeDelta = TimeDelta::hours(1);

/// Something that an agent may do only with the Chief's approval. As text, it ends the sentence "This command …".
pub enum GuardedAction {
    UsesChiefFlag,
    MovesBranch(String),
    SkipsGitHooks,
    /// The command is listed under `irreversible` in the project's settings.
    Irreversible,
}

impl fmt::Display for GuardedAction {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::UsesChiefFlag => formatter.write_str("uses the Chief's authority"),
            Self::MovesBranch(branch) => write!(
                formatter,
                "moves or pushes the branch {branch}, where only checked work goes (work on a branch of your own)"
            ),
            Self::SkipsGitHooks => formatter.write_str("skips git's hooks, and so the guards"),
            Self::Irreversible => formatter.write_str("is listed as irreversible in the project's settings"),
        }
    }
}

/// A command that needs the Chief's approval.
pub struct GuardedCommand<'a> {
    pub command: &'a str,
    /// Where it would run.
    pub directory: &'a Path,
    pub action: GuardedAction,
}

enum Approval {
    Granted,
    /// The refusal tells the agent how things stand, and what to do.
    Withheld(Refusal),
}

impl Approval {
    fn withheld(message: impl Into<String>) -> Self {
        Self::Withheld(Code::Forbidden.because(message.into()))
    }

    fn pending(escalation_id: Uuid) -> Self {
        let short_id = &escalation_id.to_string()[..8];
        let message = format!(
            "The Chief has been asked ({short_id}), and answers with `crewbus decide {short_id} {APPROVE_LABEL}` in a \
             terminal of their own. After that, run exactly the same command again. Do not try another way."
        );
        Self::Withheld(Code::Forbidden.because(message).with_detail("escalation_id", escalation_id))
    }
}

/// Like [`GuardedCommand::require_approval`], for a command in the current directory that is given as words.
pub async fn require_for_words(client: Result<Client>, words: &[String], action: GuardedAction) -> Result<()> {
    let command = shlex::try_join(words.iter().map(String::as_str))?;
    let directory = std::env::current_dir()?;
    let guarded = GuardedCommand { command: &command, directory: &directory, action };
    Ok(guarded.require_approval(client.map_err(|error| to_refusal(&error))).await?)
}

impl GuardedCommand<'_> {
    /// Succeeds once for each time that the Chief approves the command. Otherwise it asks the Chief if need be, and
    /// fails. It also fails if the bus cannot be reached, because silence is never approval.
    pub async fn require_approval(&self, client: Result<Client, Refusal>) -> Result<(), Refusal> {
        let refusal = match self.find_or_request_approval(client).await {
            Ok(Approval::Granted) => return Ok(()),
            Ok(Approval::Withheld(refusal)) => refusal,
            Err(error) => Code::Forbidden.because(format!("The Chief cannot be asked: {error}")),
        };
        let message = format!("this command {}, so it needs the Chief's approval. {refusal}", self.action);
        Err(Refusal { message, ..refusal })
    }

    /// Goes through the earlier escalations about this command until one of them settles the matter. If none does, it
    /// raises a new one.
    async fn find_or_request_approval(&self, client: Result<Client, Refusal>) -> Result<Approval, Refusal> {
        if self.command.len() > MAX_COMMAND_BYTES {
            return Ok(Approval::withheld("It is too long to show to the Chief; run the guarded part on its own."));
        }
        let client = client?;

        let mut number = 0;
        loop {
            let id = self.escalation_id(&client, number);
            let escalation = match client.call(&Show { id: id.to_string() }).await {
                Ok(reply) => reply.escalation,
                Err(refusal) if refusal.code == Code::NotFound => {
                    client.call(&self.escalation(id, &client)).await?;
                    return Ok(Approval::pending(id));
                }
                Err(refusal) => return Err(refusal),
            };

            match escalation.decision {
                None if escalation.state == EscalationState::Open => return Ok(Approval::pending(id)),
                Some(decision) if decision.label == APPROVE_LABEL && escalation.used_at.is_none() => {
                    client.call(&UseApproval { id: id.to_string() }).await?;
                    return Ok(Approval::Granted);
                }
                Some(decision)
                    if decision.label != APPROVE_LABEL && Utc::now() - decision.decided_at < REFUSAL_LIFETIME =>
                {
                    let note = decision.note.map(|note| format!(" ({})", sanitize_line(note))).unwrap_or_default();
                    return Ok(Approval::withheld(format!("The Chief refused{note}. Do not try another way.")));
                }
                // This one was withdrawn, or its approval has been used, or it was refused long ago.
                _ => number += 1,
            }
        }
    }

    /// The id of one escalation about this command. They are numbered from 0.
    fn escalation_id(&self, client: &Client, number: u32) -> Uuid {
        let subject = format!("{:?}", (client.me(), client.run_id(), self.directory, self.command, number));
        Uuid::new_v5(&Uuid::NAMESPACE_OID, subject.as_bytes())
    }

    fn escalation(&self, id: Uuid, client: &Client) -> EscalationToChiefAgentic {
        let agent = client.me().clone();
        let command = Secrets::from_environment().redact(self.command);
        let situation = Situation {
            summary: format!("{agent} asks to run: {command}"),
            impact: format!("It {}. It would run once, in {}.", self.action, self.directory.display()),
            ..Situation::default()
        };
        let options = vec![
            Choice::new(APPROVE_LABEL, "Let it run exactly this command, once", "It may be impossible to undo"),
            Choice::new("refuse", "Do not let it", "The agent has to find another way"),
        ];
        let escalation_type = EscalationType::IrreversibleActionApproval;
        EscalationToChiefAgentic::new(id, Utc::now(), agent, escalation_type, situation, options)
    }
}
