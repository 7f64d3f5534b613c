//! A service process's connections to the broker, one in each account. The `credentials` module explains the accounts.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use async_nats::{ConnectError, ConnectErrorKind, Event};
use crewbus_protocol::{Code, ServiceName, Workspace};
use futures_util::{FutureExt, future::BoxFuture};
use serde_json::Value;
use tokio::sync::watch;

use crate::{
    client::Client,
    credentials::{CREW_USER, LEDGER_USER, SYSTEM_USER, ServiceCredentials},
    endpoint::{Endpoint, is_tls_error},
};

/// The major and minor version. On a cluster of older brokers, one conditional append can have several winners.
const MIN_BROKER_VERSION: (u32, u32) = (2, 11);
/// For requests that set no timeout of their own.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);

/// The connections that all the services of one process share.
#[derive(Clone)]
pub struct ServiceConnections {
    /// For agents' requests, and for what is sent to agents.
    pub crew: async_nats::Client,
    /// For JetStream, and for messages between services.
    pub ledger: async_nats::Client,
    /// For questions and commands to the broker itself.
    pub system: async_nats::Client,
    pub credentials: ServiceCredentials,
    /// The broker's address, where an adapter connects with its caller's own token.
    pub endpoint: Endpoint,
    /// Is marked as changed whenever one of the connections may have lost messages.
    pub(crate) interruptions: watch::Receiver<()>,
}

impl ServiceConnections {
    /// Opens the three connections, and refuses a broker that is too old.
    pub fn connect(endpoint: &Endpoint, credentials: ServiceCredentials) -> BoxFuture<'_, Result<Self>> {
        async move {
            let (report_interruption, interruptions) = watch::channel(());
            let connect = |user| connect_as(user, &credentials.password, endpoint, report_interruption.clone());
            let (ledger, crew, system) =
                tokio::try_join!(connect(LEDGER_USER), connect(CREW_USER), connect(SYSTEM_USER))?;

            check_broker_version(&ledger.server_info().version)?;
            Ok(Self { crew, ledger, system, credentials, endpoint: endpoint.clone(), interruptions })
        }
        .boxed()
    }

    /// Makes a client that calls as `bus-<service>`. It has the Chief's authority or, for an adapter, the role
    /// `adapter`.
    pub async fn service_client(&self, workspace: &Workspace, service: ServiceName) -> Result<Client> {
        Ok(Client::on_connection(self.crew.clone(), workspace.clone(), service.sender_name()).await?)
    }

    /// Whether the broker syncs every write to disk, or `None` if it does not say.
    pub async fn broker_syncs_every_write(&self) -> Option<bool> {
        let subject = format!("$SYS.REQ.SERVER.{}.VARZ", self.system.server_info().server_id);
        let reply = self.system.request(subject, "".into()).await.ok()?;
        let varz: Value = serde_json::from_slice(&reply.payload).ok()?;
        let config = varz["data"]["jetstream"]["config"].as_object()?;
        Some(config.get("sync_always") == Some(&Value::Bool(true)))
    }
}

/// Refuses a broker version, such as `2.9.10` or `v2.15.1`, that is too old to be safe.
pub fn check_broker_version(version: &str) -> Result<()> {
    let mut numbers = version.trim_start_matches('v').split('.').map(|number| number.parse::<u32>().unwrap_or(0));
    let major = numbers.next().unwrap_or(0);
    let minor = numbers.next().unwrap_or(0);
    if (major, minor) < MIN_BROKER_VERSION {
        let (min_major, min_minor) = MIN_BROKER_VERSION;
        bail!(
            "nats-server {version} is too old: crewbus needs {min_major}.{min_minor} or later, since older ones can \
             grant one lease twice"
        );
    }
    Ok(())
}

async fn connect_as(
    user: &'static str,
    password: &str,
    endpoint: &Endpoint,
    report_interruption: watch::Sender<()>,
) -> Result<async_nats::Client> {
    let on_event = move |event: Event| {
        tracing::debug!("the connection of {user} reports: {event}");
        if matches!(event, Event::Connected | Event::Disconnected | Event::SlowConsumer(_)) {
            report_interruption.send_replace(());
        }
        std::future::ready(())
    };
    let options = endpoint
        .connect_options()?
        .user_and_password(user.to_owned(), password.to_owned())
        .name(user)
        .request_timeout(Some(REQUEST_TIMEOUT))
        .event_callback(on_event);
    options.connect(endpoint.servers()?).await.map_err(|error| explain_connect_error(user, endpoint, &error))
}

fn explain_connect_error(user: &str, endpoint: &Endpoint, error: &ConnectError) -> anyhow::Error {
    let url = &endpoint.url;
    if error.kind() == ConnectErrorKind::AuthorizationViolation {
        anyhow!(
            "the broker at {url} refuses the user {user}; its configuration and CREWBUS_SERVICE_CREDS must come from \
             one `crewbus broker-config`"
        )
    } else if is_tls_error(error) {
        endpoint.tls_refusal(error).into()
    } else {
        let message = format!("no broker answers at {url} ({error}); start it, or correct CREWBUS_URL");
        Code::Unavailable.because(message).into()
    }
}
