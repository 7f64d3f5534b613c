//! A service process's connections to the broker, one in each account.
//!
//! JetStream and all that services say to each other are in the ledger's account, which no agent can reach. Agents and the replies
//! to them are in the crew's, which has no JetStream. So whatever reply subject an agent picks, it cannot touch the ledger.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use async_nats::{ConnectErrorKind, Event};
use crewbus_protocol::{ServiceName, Workspace, token::random_secret};
use nkeys::KeyPair;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;

use crate::{Client, Endpoint, endpoint::is_about_tls};

pub const LEDGER_ACCOUNT: &str = "CREWBUS_LEDGER";
pub const CREW_ACCOUNT: &str = "CREWBUS_CREW";
/// The services' users in those two accounts and the system's.
pub const USERS: [&str; 3] = ["crewbus-ledger", "crewbus-crew", "crewbus-system"];
/// On a cluster of older brokers, one conditional append can have several winners.
pub const OLDEST_BROKER: (u32, u32) = (2, 11);

/// What `CREWBUS_SERVICE_CREDS` names: the secrets that the broker's configuration and the services share.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    /// The password of all three [`USERS`].
    pub password: String,
    /// The key that signs answers to the auth callout.
    pub issuer_seed: String,
    /// How many of the broker's nodes keep a copy of each new workspace's ledger.
    pub replicas: u8,
}

impl Credentials {
    pub fn generate(replicas: u8) -> Self {
        Self {
            replicas,
            password: random_secret(),
            issuer_seed: KeyPair::new_account().seed().expect("a new key has its seed"),
        }
    }

    pub fn issuer(&self) -> Result<KeyPair> {
        KeyPair::from_seed(&self.issuer_seed).context("issuer_seed in the service credentials is not an nkey seed")
    }
}

/// Refuses a broker version, such as `2.9.10` or `v2.15.1`, that is too old to be safe.
pub fn check_version(version: &str) -> Result<()> {
    let mut numbers = version.trim_start_matches('v').split('.').map(|number| number.parse::<u32>().unwrap_or(0));
    if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < OLDEST_BROKER {
        let (major, minor) = OLDEST_BROKER;
        bail!(
            "nats-server {version} is too old: crewbus needs {major}.{minor} or later, since older ones can grant one \
             lease twice"
        );
    }
    Ok(())
}

#[derive(Clone)]
pub struct Links {
    pub crew: async_nats::Client,
    pub ledger: async_nats::Client,
    pub system: async_nats::Client,
    pub credentials: Credentials,
    /// Where an adapter connects with its caller's own token.
    pub endpoint: Endpoint,
    /// Changes whenever messages may have been lost.
    pub(crate) disturbances: watch::Receiver<()>,
}

impl Links {
    pub async fn connect(endpoint: &Endpoint, credentials: Credentials) -> Result<Self> {
        let url = &endpoint.url;
        let (disturb, disturbances) = watch::channel(());
        let connect = async |user: &str| {
            let disturb = disturb.clone();
            let options = endpoint.options()?.user_and_password(user.to_owned(), credentials.password.clone());
            let options =
                options.name(user).request_timeout(Some(Duration::from_secs(1))).event_callback(move |event| {
                    if matches!(event, Event::Connected | Event::Disconnected | Event::SlowConsumer(_)) {
                        disturb.send_replace(());
                    }
                    std::future::ready(())
                });
            options.connect(endpoint.servers()?).await.map_err(|error| match error.kind() {
                ConnectErrorKind::AuthorizationViolation => {
                    anyhow::anyhow!(
                        "the broker at {url} refuses the user {user}; its configuration and CREWBUS_SERVICE_CREDS \
                         must come from one `crewbus broker-config`"
                    )
                }
                _ if is_about_tls(&error) => endpoint.untrusted(&error).into(),
                _ => crewbus_protocol::Code::Unavailable
                    .because(format!("no broker answers at {url} ({error}); start it, or correct CREWBUS_URL"))
                    .into(),
            })
        };
        let (ledger, crew, system) = tokio::try_join!(connect(USERS[0]), connect(USERS[1]), connect(USERS[2]))?;
        check_version(&ledger.server_info().version)?;
        Ok(Self { crew, ledger, system, credentials, endpoint: endpoint.clone(), disturbances })
    }

    /// A client that speaks as `bus-<service>`, with the Chief's authority or, for an adapter, the role `adapter`.
    pub async fn client(&self, workspace: &Workspace, service: ServiceName) -> Result<Client> {
        Ok(Client::over(self.crew.clone(), workspace.clone(), service.speaker(), Arc::default()).await?)
    }

    /// Whether the broker syncs every write to disk, if it will say.
    pub async fn syncs_always(&self) -> Option<bool> {
        let subject = format!("$SYS.REQ.SERVER.{}.VARZ", self.system.server_info().server_id);
        let varz: Value = serde_json::from_slice(&self.system.request(subject, "".into()).await.ok()?.payload).ok()?;
        Some(varz["data"]["jetstream"]["config"].as_object()?.get("sync_always") == Some(&Value::Bool(true)))
    }
}
