//! Answers the broker's auth callout: a good token gets the rights of its name, and nothing else gets in.
//!
//! When the leader cannot be asked, the callout goes unanswered. The client then sees a time-out and tries again,
//! where a refusal would tell it that its token is bad.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use crewbus_nats::{CREW_ACCOUNT, LedgerStream, ServiceConnections};
use crewbus_protocol::{Role, ServiceName, Workspace, access::Member, token::Token};
use futures_util::StreamExt;
use nkeys::KeyPair;
use serde_json::{Value, json};

const CONCURRENT_CALLOUTS: usize = 256;
/// About as long as a client waits to be let in.
const PATIENCE: Duration = Duration::from_millis(1200);

/// How the broker knows a connection. [`crate::evict`] reads it back.
pub(crate) fn user_name(workspace: &Workspace, member: &Member) -> String {
    format!("{workspace}.{}.{}", member.name, member.generation)
}

/// Subscribes, and gives the future that answers for every workspace of the broker until it is dropped.
pub async fn listen(links: ServiceConnections, known: Workspace) -> Result<impl Future<Output = Result<()>>> {
    let issuer = links.credentials.issuer_key()?;
    let callouts = links.ledger.queue_subscribe("$SYS.REQ.USER.AUTH", "access".to_owned()).await?;
    Ok(async move {
        let (links, issuer, known) = (&links, &issuer, &known);
        let answers = callouts.for_each_concurrent(CONCURRENT_CALLOUTS, |callout| async move {
            match (answer(&callout.payload, links, issuer, known).await, callout.reply) {
                (Ok(answer), Some(reply_to)) => _ = links.ledger.publish(reply_to, answer.into()).await,
                (Err(error), _) => tracing::debug!("a connection was left waiting: {error:#}"),
                (_, None) => {}
            }
        });
        answers.await;
        Ok(())
    })
}

async fn answer(callout: &[u8], links: &ServiceConnections, issuer: &KeyPair, known: &Workspace) -> Result<String> {
    // Only the broker and the services can publish in this account, so the callout's signature adds nothing.
    let claims = callout.split(|byte| *byte == b'.').nth(1).context("the callout is not a JWT")?;
    let request = &serde_json::from_slice::<Value>(&URL_SAFE_NO_PAD.decode(claims)?)?["nats"];
    let user = &request["user_nkey"];
    let token = request["connect_opts"]["auth_token"].as_str().and_then(|token| token.parse::<Token>().ok());
    let mut verdict = json!({ "type": "authorization_response", "version": 2 });
    if let Some(token) = token
        && let Some(member) = authenticate(&token, links, known).await?
    {
        let (workspace, is_chief) = (&token.workspace, member.roles.contains(&Role::Chief));
        let rights = json!({
            "type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1,
            "pub": { "allow": workspace.publish_permissions(&member.name) },
            "sub": { "allow": workspace.subscribe_permissions(&member.name, is_chief, member.isolated) },
        });
        let claims = json!({ "sub": user, "aud": CREW_ACCOUNT, "name": user_name(workspace, &member), "nats": rights });
        verdict["jwt"] = json!(sign(claims, issuer)?);
    } else {
        verdict["error"] = json!("no such token");
    }
    sign(json!({ "sub": user, "aud": request["server_id"]["id"], "nats": verdict }), issuer)
}

async fn authenticate(token: &Token, links: &ServiceConnections, known: &Workspace) -> Result<Option<Member>> {
    if token.workspace != *known && LedgerStream::find(&links.ledger, &token.workspace).await?.is_none() {
        return Ok(None);
    }
    let access = links.service_client(&token.workspace, ServiceName::Access).await?.with_timeout(PATIENCE);
    Ok(access.authenticate(token).await?)
}

fn sign(mut claims: Value, issuer: &KeyPair) -> Result<String> {
    (claims["iss"], claims["iat"]) = (json!(issuer.public_key()), json!(chrono::Utc::now().timestamp()));
    let [header, claims] =
        [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    let signed = format!("{header}.{claims}");
    Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes())?)))
}
