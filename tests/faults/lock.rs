//! Leases and task claims behind one interface. Each is a lock: one client holds it at a time, until its TTL runs out.

use std::time::Duration;

use crewbus_nats::Client;
use crewbus_protocol::{Fence, Refusal, Resource, TaskId, delegation, lease};

/// How long a grant lasts without a renewal.
pub const TTL: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lock {
    Lease(Resource),
    Task { id: TaskId, has_files: bool },
}

impl Lock {
    /// Whether a refusal proves that someone holds the lock. A task with files is reserved before it is claimed, so it
    /// can be refused while it has no holder.
    pub fn refusal_proves_a_holder(&self) -> bool {
        !matches!(self, Self::Task { has_files: true, .. })
    }

    pub async fn acquire(&self, client: &Client) -> Result<Fence, Refusal> {
        let ttl_ms = Some(TTL.as_millis() as u64);
        match self {
            Self::Lease(resource) => {
                let request = lease::Acquire { resources: vec![resource.clone()], ttl_ms, shared: false };
                let reply = client.call(&request).await?;
                Ok(reply.lease.fence)
            }
            Self::Task { id, .. } => {
                let request = delegation::Claim { id: Some(id.clone()), ttl_ms, ..Default::default() };
                let reply = client.call(&request).await?;
                Ok(reply.task.fence.unwrap())
            }
        }
    }

    pub async fn renew(&self, client: &Client, fence: Fence) -> Result<(), Refusal> {
        match self {
            Self::Lease(resource) => {
                client.call(&lease::Renew { resources: vec![resource.clone()], fence, ttl_ms: None }).await?;
            }
            Self::Task { id, .. } => {
                client.call(&delegation::Renew { id: id.clone(), fence }).await?;
            }
        }
        Ok(())
    }

    pub async fn release(&self, client: &Client, fence: Fence) -> Result<(), Refusal> {
        match self {
            Self::Lease(resource) => {
                client.call(&lease::Release { resources: vec![resource.clone()], fence }).await?;
            }
            Self::Task { id, .. } => {
                client.call(&delegation::Release { id: id.clone(), fence, reason: None, commit: None }).await?;
            }
        }
        Ok(())
    }
}
