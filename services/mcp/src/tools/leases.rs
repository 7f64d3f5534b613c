//! The tools that take and release leases.

use crewbus_protocol::{Code, lease, resource::summarize_resources};
use serde_json::json;

use super::{ToolResult, arguments, wait_duration};
use crate::caller::Caller;

arguments! {
    /// Reserve paths, globs or e.g. port:8080, all or none.
    pub struct Acquire {
        resources: Vec<String>,
        wait_seconds: Option<u64>,
    }

    /// End your leases.
    pub struct Release {
        resources: Vec<String>,
    }
}

impl Acquire {
    pub async fn run(self, caller: &Caller) -> ToolResult {
        let resources = caller.checkout.resources(&self.resources)?;
        let request = lease::Acquire { resources, ttl_ms: Some(caller.ttl_ms()), shared: false };
        let lease = caller.client.wait(&request, wait_duration(self.wait_seconds)).await?.lease;
        Ok(json!({ "leased": summarize_resources(&lease.resources), "fence": lease.fence }))
    }
}

impl Release {
    pub async fn run(self, caller: &Caller) -> ToolResult {
        let client = &caller.client;
        let requested = caller.checkout.resources(&self.resources)?;
        let list_own = |cursor| lease::List { resources: requested.clone(), holder: Some(client.me().clone()), cursor };
        let own_leases = client.list_all(list_own).await?;

        let mut released = Vec::new();
        for lease::Lease { mut resources, fence, place, .. } in own_leases {
            resources.retain(|held| requested.iter().any(|resource| resource.covers(held)));
            if resources.is_empty() {
                continue;
            }

            let is_unmerged_edit = place.is_some();
            if is_unmerged_edit {
                client.call(&lease::LeaveUnmerged { fence }).await?;
            } else {
                client.call(&lease::Release { resources: resources.clone(), fence }).await?;
            }
            released.extend(resources);
        }

        if released.is_empty() {
            return Err(Code::StaleFence.because("you have no lease on just these; `brief` lists yours"));
        }
        Ok(json!({ "released": summarize_resources(&released) }))
    }
}
