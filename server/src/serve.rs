//! Runs some of the services in this process, against a broker that runs elsewhere.

use std::path::PathBuf;

use anyhow::Result;
use crewbus_exec::Interrupts;
use crewbus_local::{environment, home::Home};
use crewbus_protocol::{Name, ServiceName, Workspace};
use futures_util::{FutureExt, future::LocalBoxFuture};
use serde::Serialize;

use crate::{
    http::HttpPort,
    services::{HostOptions, ServiceHost},
    settings,
    startup::connect_with_retries,
    telemetry::Telemetry,
    tls::TlsMode,
};

/// Which services to run. The other fields matter only if the gateway is among them.
pub struct ServeOptions {
    pub services: Vec<ServiceName>,
    pub host: String,
    /// 0 means any free port.
    pub http_port: u16,
    pub tls: TlsMode,
}

/// What this process is serving.
#[derive(Serialize)]
pub struct Serving {
    pub services: Vec<ServiceName>,
    pub workspace: Workspace,
    /// Present if this process runs the gateway.
    pub http_url: Option<String>,
    /// Present if this process runs the `access` service.
    pub chief_token_file: Option<PathBuf>,
}

/// Runs the services until the process is interrupted or one of them fails. It calls `on_ready` once they answer.
pub fn run(options: ServeOptions, on_ready: &dyn Fn(&Serving) -> Result<()>) -> LocalBoxFuture<'_, Result<()>> {
    run_until_stopped(options, on_ready).boxed_local()
}

async fn run_until_stopped(options: ServeOptions, on_ready: &dyn Fn(&Serving) -> Result<()>) -> Result<()> {
    let home = Home::find()?;
    let workspace = environment::workspace()?;
    let quotas = settings::quotas()?;
    let _telemetry = Telemetry::start()?;

    let http = bind_gateway_if_chosen(&options, &home)?;
    let runs_access = options.services.contains(&ServiceName::Access);
    let serving = Serving {
        services: options.services.clone(),
        workspace: workspace.clone(),
        http_url: http.as_ref().map(|port| port.url.clone()),
        chief_token_file: runs_access.then(|| home.token_file(&workspace, &Name::chief())),
    };

    let connections = connect_with_retries().await?;
    if connections.broker_syncs_every_write().await != Some(true) {
        tracing::warn!(
            "the broker does not sync every write, so a power cut can lose acknowledged work; set `sync_interval: \
             always`"
        );
    }

    let host_options = HostOptions { services: options.services, workspace, home, quotas, http };
    let mut host = ServiceHost::start(connections, host_options).await?;
    let mut interrupts = Interrupts::listen()?;
    let serve = async {
        host.wait_until_ready().await?;
        on_ready(&serving)?;
        Err(host.supervise().await)
    };
    let result = tokio::select! {
        result = serve => result,
        _ = interrupts.next() => Ok(()),
    };
    host.stop().await;
    result
}

fn bind_gateway_if_chosen(options: &ServeOptions, home: &Home) -> Result<Option<HttpPort>> {
    if !options.services.contains(&ServiceName::Gateway) {
        return Ok(None);
    }
    let certificates = options.tls.certificates(&[&options.host], &home.join("gateway"))?;
    Ok(Some(HttpPort::bind(&options.host, options.http_port, certificates.as_ref())?))
}
