//! `crewbus invite`: what an agent on another machine needs.

use anyhow::Result;
use crewbus_local::{
    home::Home,
    tokens::{Issued, issue},
};
use crewbus_nats::is_loopback;
use crewbus_protocol::{Name, Role};
use serde_json::json;

use crate::{
    output::{note, warn},
    paths,
    session::{self, Intent, Session},
};

/// Where the other machine is to keep the certificate, as its shell writes that.
const CA_FILE: &str = "\"$HOME/.crewbus-ca.pem\"";

#[derive(clap::Args)]
pub struct Args {
    /// The agent; a new name is registered
    name: Name,
    /// These replace the name's roles [default: agent]
    #[arg(long = "role", value_name = "ROLE")]
    roles: Vec<Role>,
}

pub async fn run(Args { name, roles }: Args, session: &Session) -> Result<()> {
    let (client, endpoint) = (session.connect(Intent::Change).await?, session::endpoint()?);
    let (repository, ca) =
        (paths::current_repository()?, endpoint.ca.as_ref().map(std::fs::read_to_string).transpose()?);
    let http_url =
        Home::find()?.address().filter(|address| address.nats_url == endpoint.url).map(|address| address.http_url);
    let query = repository.as_ref().map(|repository| format!("?repository={repository}")).unwrap_or_default();
    let mcp_url = http_url.as_ref().map(|url| format!("{url}/mcp{query}"));
    let Issued { token, .. } = issue(&client, &name, roles, Vec::new()).await?;

    let quote = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
    let mut script = vec![
        format!("# On the machine of {name}. The token is a secret, and is shown only now."),
        format!("export CREWBUS_URL={}", quote(&endpoint.url)),
        format!("export CREWBUS_TOKEN={}", quote(&token.reveal())),
    ];
    script.extend(
        ca.iter().map(|pem| format!("export CREWBUS_CA={CA_FILE}\ncat > \"$CREWBUS_CA\" <<'END'\n{}\nEND", pem.trim())),
    );
    script.push("# Then, in its clone: `crewbus init`, and start the harness from that shell.".to_owned());
    script.extend(
        mcp_url.iter().map(|url| format!("# Without crewbus there, MCP is at {url} with the token as a bearer token.")),
    );
    let url = reqwest::Url::parse(endpoint.url.split(',').next().unwrap_or_default());
    let is_local = url.is_ok_and(|url| url.host_str().is_some_and(is_loopback));
    if is_local {
        warn(format!(
            "only this machine can reach {}. Forward that port with ssh, or run `crewbus up --host NAME --tls`.",
            endpoint.url
        ));
    }
    let invitation = json!({
        "agent_id": name, "token": token.reveal(), "nats_url": endpoint.url, "http_url": http_url, "mcp_url": mcp_url,
        "workspace": token.workspace, "repository": repository, "ca": ca, "is_local": is_local,
    });
    session.show(&invitation, |_| {
        note(format!("`crewbus token revoke {name}` ends this invitation."));
        script.join("\n")
    })
}
