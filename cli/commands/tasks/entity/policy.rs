//! `crewbus policy`: sets who may write the entities of each class, and how.

use anyhow::Result;
use crewbus_protocol::{
    Name,
    entity::{ListPolicies, Policies, Policy, PolicyKind},
};
use crewbus_views::{status::describe_proposal, text::joined};

use crate::{
    output::{WARN, paint, sanitize_line, table},
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Set how agents may write the entities of one class
    Set {
        /// The part of an entity's name before the colon, such as ticket in ticket:7
        class: String,
        /// exclusive_lock, optimistic, single_writer or proposal_only
        policy: PolicyKind,
        /// An agent that may write or propose; repeat it for more [default: anyone]
        #[arg(long = "writer", value_name = "NAME")]
        writers: Vec<Name>,
        /// An agent that may accept proposals, as the Chief can; repeat it for more
        #[arg(long = "arbiter", value_name = "NAME")]
        arbiters: Vec<Name>,
    },
    /// List the policies, the classes that need one, and the open proposals
    List,
}

pub async fn policy(command: PolicyCommand, session: &Session) -> Result<()> {
    let policies = match command {
        PolicyCommand::List => session.connect(Intent::Read).await?.call(&ListPolicies {}).await?,
        PolicyCommand::Set { class, policy, writers, arbiters } => {
            let request = Policy { entity_class: class, policy, writers, arbiters };
            session.connect(Intent::Change).await?.call(&request).await?
        }
    };
    session.show(&policies, describe_policies)
}

fn describe_policies(reply: &Policies) -> String {
    // Files have a built-in policy, which the reply does not list.
    let mut rows = vec![["file", PolicyKind::ExclusiveLock.as_str(), "", ""].map(str::to_owned)];
    for Policy { entity_class, policy, writers, arbiters } in &reply.policies {
        rows.push([entity_class.clone(), policy.to_string(), joined(writers), joined(arbiters)]);
    }

    let mut lines = vec![table(["CLASS", "POLICY", "WRITERS", "ARBITERS"], rows)];
    for unprotected in &reply.unprotected {
        let class = sanitize_line(&unprotected.entity_class);
        let action = if unprotected.has_several_writers { "write" } else { "lease" };
        lines.push(format!(
            "{} {} {action} {class}; choose one with `crewbus policy set {class} POLICY`",
            paint(WARN, "No policy:"),
            joined(&unprotected.users)
        ));
    }
    for proposal in &reply.proposals {
        lines.push(format!("Proposal {}: {}", proposal.id, sanitize_line(describe_proposal(proposal))));
    }
    lines.join("\n")
}
