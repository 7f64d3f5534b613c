//! Claims one task and submits it. Run it with `CREWBUS_URL` and `CREWBUS_TOKEN` set.

use std::{env::var, time::Duration};

use crewbus_nats::{Client, Endpoint, Run};
use crewbus_protocol::delegation::{Claim, Submit};
use serde_json::json;

const HEARTBEAT: Duration = Duration::from_secs(5);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let endpoint = Endpoint { url: var("CREWBUS_URL")?, ca: var("CREWBUS_CA").ok().map(Into::into) };
    let run = Run::new(Client::connect(&endpoint, &var("CREWBUS_TOKEN")?.parse()?).await?);
    run.begin(HEARTBEAT, &[]).await?;

    let work = async {
        let task = run.client.wait(&Claim::default(), Duration::from_secs(60)).await?.task;
        let summary = Some(format!("I have read {:?}.", task.title));
        let fence = task.fence.expect("a claimed task has a fence");
        run.client.call(&Submit { id: task.id, fence, commit: None, summary, evidence: None }).await
    };
    let stay_alive = async {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            if let Err(refusal) = run.heartbeat(json!({ "lifecycle": "busy" })).await {
                eprintln!("the heartbeat failed: {refusal}");
            }
            if let Err(refusal) = run.renew_all().await {
                eprintln!("the renewal failed: {refusal}");
            }
        }
    };
    let submitted = tokio::select! { submitted = work => submitted, never = stay_alive => never };
    run.end().await?;
    println!("submitted {}", submitted?.task.id);
    Ok(())
}
