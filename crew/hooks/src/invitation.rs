//! The work of `crewbus invite`: gathers what an agent on another machine needs in order to join the bus.

use std::fs;

use anyhow::Result;
use crewbus_local::{home::Home, tokens::issue};
use crewbus_nats::{Client, Endpoint, is_loopback};
use crewbus_protocol::{Name, Repository, Role, Workspace};
use serde::Serialize;
use url::Url;

/// Where the other machine is to keep the certificate, as its shell writes that path.
const CA_FILE: &str = "\"$HOME/.crewbus-ca.pem\"";

/// The agent to invite.
pub struct Invitee {
    pub name: Name,
    /// These replace the roles that the name has.
    pub roles: Vec<Role>,
    /// The repository that it will work in.
    pub repository: Option<Repository>,
}

/// A new token and the bus's addresses. This is the JSON result of `crewbus invite`.
#[derive(Serialize)]
pub struct Invitation {
    pub agent_id: Name,
    token: String,
    pub nats_url: String,
    /// This and `mcp_url` are known only if the bus runs in this machine's home.
    http_url: Option<String>,
    mcp_url: Option<String>,
    workspace: Workspace,
    repository: Option<Repository>,
    /// The certificate to trust, as PEM.
    ca: Option<String>,
    /// Whether only this machine can reach `nats_url`.
    pub is_local: bool,
}

impl Invitation {
    /// Issues a token for the agent, and registers its name if that is new. `client` is connected to `endpoint`.
    pub async fn create(client: &Client, endpoint: Endpoint, invitee: Invitee) -> Result<Self> {
        let Invitee { name, roles, repository } = invitee;
        let ca = endpoint.ca.as_ref().map(fs::read_to_string).transpose()?;
        let local_address = Home::find()?.address().filter(|address| address.nats_url == endpoint.url);
        let http_url = local_address.map(|address| address.http_url);
        let mcp_url = http_url.as_ref().map(|http_url| match &repository {
            Some(repository) => format!("{http_url}/mcp?repository={repository}"),
            None => format!("{http_url}/mcp"),
        });

        let token = issue(client, &name, roles, Vec::new()).await?.token;
        Ok(Self {
            agent_id: name,
            token: token.reveal(),
            is_local: is_first_server_on_loopback(&endpoint),
            nats_url: endpoint.url,
            http_url,
            mcp_url,
            workspace: token.workspace,
            repository,
            ca,
        })
    }

    /// A script to run in the other machine's shell.
    pub fn to_shell_script(&self) -> String {
        let mut lines = vec![
            format!("# On the machine of {}. The token is a secret, and is shown only now.", self.agent_id),
            export_line("CREWBUS_URL", &self.nats_url),
            export_line("CREWBUS_TOKEN", &self.token),
        ];
        if let Some(pem) = &self.ca {
            lines.push(format!("export CREWBUS_CA={CA_FILE}"));
            lines.push(format!("cat > \"$CREWBUS_CA\" <<'END'\n{}\nEND", pem.trim()));
        }
        lines.push("# Then, in its clone: `crewbus init`, and start the harness from that shell.".to_owned());
        if let Some(url) = &self.mcp_url {
            lines.push(format!("# Without crewbus there, MCP is at {url} with the token as a bearer token."));
        }
        lines.join("\n")
    }
}

fn export_line(variable: &str, value: &str) -> String {
    format!("export {variable}={}", shlex::try_quote(value).unwrap_or_default())
}

fn is_first_server_on_loopback(endpoint: &Endpoint) -> bool {
    let first_server = endpoint.url.split(',').next().unwrap_or_default();
    Url::parse(first_server).is_ok_and(|url| url.host_str().is_some_and(is_loopback))
}
