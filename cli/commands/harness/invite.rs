//! `crewbus invite`, which prints what an agent on another machine needs in order to join the bus.

use anyhow::Result;
use crewbus_hooks::invitation::{Invitation, Invitee};
use crewbus_protocol::{Name, Role};

use crate::{
    output::{note, warn},
    paths,
    session::{self, Intent, Session},
};

#[derive(clap::Args)]
pub struct Args {
    /// The agent's name, which is registered if it is new
    name: Name,
    /// A role for the agent; those given here replace any that it has [default: agent]
    #[arg(long = "role", value_name = "ROLE")]
    roles: Vec<Role>,
}

pub async fn run(Args { name, roles }: Args, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Change).await?;
    let endpoint = session::endpoint()?;
    let invitee = Invitee { name, roles, repository: paths::current_repository()? };
    let invitation = Invitation::create(&client, endpoint, invitee).await?;

    if invitation.is_local {
        warn(format!(
            "only this machine can reach {}. Forward that port with ssh, or run `crewbus up --host NAME --tls`.",
            invitation.nats_url
        ));
    }
    session.show(&invitation, |invitation| {
        note(format!("`crewbus token revoke {}` ends this invitation.", invitation.agent_id));
        invitation.to_shell_script()
    })
}
