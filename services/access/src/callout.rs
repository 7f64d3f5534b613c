//! Answers the broker's auth callout, which is the request that it makes whenever a client connects.
//!
//! A valid token gets the permissions of its name, and anything else is refused. If the leader cannot be asked, the
//! callout is left unanswered. The client then times out and tries again, whereas a refusal would tell it that its
//! token is bad.

use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::{Message, Subscriber};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use crewbus_nats::{CREW_ACCOUNT, LedgerStream, ServiceConnections};
use crewbus_protocol::{Role, ServiceName, Workspace, access::Member, token::Token};
use futures_util::{StreamExt, future::BoxFuture};
use nkeys::KeyPair;
use serde_json::{Value, json};

use crate::broker_user::BrokerUser;

const CALLOUT_SUBJECT: &str = "$SYS.REQ.USER.AUTH";
const QUEUE_GROUP: &str = "access";
/// Further callouts wait until one of these has been answered.
const MAX_CONCURRENT_CALLOUTS: usize = 256;
/// This is about as long as a client waits to be admitted.
const AUTHENTICATE_TIMEOUT: Duration = Duration::from_millis(1200);
/// In a NATS JWT, this value switches a limit off.
const UNLIMITED: i64 = -1;

/// Subscribes to the callouts. The future that it returns answers them, for every workspace of the broker, until it is
/// dropped. `own_workspace` is one that is known to exist.
pub async fn listen(
    connections: ServiceConnections,
    own_workspace: Workspace,
) -> Result<BoxFuture<'static, Result<()>>> {
    let issuer_key = connections.credentials.issuer_key()?;
    let callouts = connections.ledger.queue_subscribe(CALLOUT_SUBJECT, QUEUE_GROUP.to_owned()).await?;
    let responder = Responder { connections, issuer_key, own_workspace };
    Ok(responder.run(callouts))
}

struct Responder {
    connections: ServiceConnections,
    /// The key with which the broker expects the responses to be signed.
    issuer_key: KeyPair,
    own_workspace: Workspace,
}

impl Responder {
    fn run(self, callouts: Subscriber) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            callouts.for_each_concurrent(MAX_CONCURRENT_CALLOUTS, |callout| self.handle(callout)).await;
            Ok(())
        })
    }

    async fn handle(&self, callout: Message) {
        if let Err(error) = self.respond(callout).await {
            tracing::debug!("an auth callout was left unanswered: {error:#}");
        }
    }

    async fn respond(&self, callout: Message) -> Result<()> {
        let reply_subject = callout.reply.context("the callout has no reply subject")?;
        let claims = decode_claims(&callout.payload)?;
        let request = &claims["nats"];
        let user_key = &request["user_nkey"];
        let token = request["connect_opts"]["auth_token"].as_str().and_then(|text| text.parse::<Token>().ok());

        let mut response = json!({ "type": "authorization_response", "version": 2 });
        if let Some(token) = token
            && let Some(member) = self.authenticate(&token).await?
        {
            response["jwt"] = json!(self.sign(user_claims(user_key, &token.workspace, &member))?);
        } else {
            response["error"] = json!("no such token");
        }

        let jwt = self.sign(json!({ "sub": user_key, "aud": request["server_id"]["id"], "nats": response }))?;
        self.connections.ledger.publish(reply_subject, jwt.into()).await?;
        Ok(())
    }

    /// Returns `None` if the token is not valid, and an error if that could not be found out.
    async fn authenticate(&self, token: &Token) -> Result<Option<Member>> {
        let workspace = &token.workspace;
        // A workspace that does not exist has no leader to refuse the token.
        if *workspace != self.own_workspace && LedgerStream::find(&self.connections.ledger, workspace).await?.is_none()
        {
            return Ok(None);
        }
        let client = self.connections.service_client(workspace, ServiceName::Access).await?;
        Ok(client.with_timeout(AUTHENTICATE_TIMEOUT).authenticate(token).await?)
    }

    /// Makes a JWT with these claims.
    fn sign(&self, mut claims: Value) -> Result<String> {
        claims["iss"] = json!(self.issuer_key.public_key());
        claims["iat"] = json!(chrono::Utc::now().timestamp());

        let header = json!({ "typ": "JWT", "alg": "ed25519-nkey" });
        let encoded_header = URL_SAFE_NO_PAD.encode(header.to_string());
        let encoded_claims = URL_SAFE_NO_PAD.encode(claims.to_string());
        let signed_text = format!("{encoded_header}.{encoded_claims}");
        let signature = URL_SAFE_NO_PAD.encode(self.issuer_key.sign(signed_text.as_bytes())?);
        Ok(format!("{signed_text}.{signature}"))
    }
}

/// Reads a callout's claims without checking its signature. That would add nothing, since only the broker and the
/// services can publish in this account.
fn decode_claims(jwt: &[u8]) -> Result<Value> {
    let encoded_claims = jwt.split(|byte| *byte == b'.').nth(1).context("the callout is not a JWT")?;
    Ok(serde_json::from_slice(&URL_SAFE_NO_PAD.decode(encoded_claims)?)?)
}

/// The claims that tell the broker who a connection is, and what it may publish and subscribe to.
fn user_claims(user_key: &Value, workspace: &Workspace, member: &Member) -> Value {
    let is_chief = member.roles.contains(&Role::Chief);
    json!({
        "sub": user_key,
        "aud": CREW_ACCOUNT,
        "name": BrokerUser::new(workspace, member).to_string(),
        "nats": {
            "type": "user",
            "version": 2,
            "subs": UNLIMITED,
            "data": UNLIMITED,
            "payload": UNLIMITED,
            "pub": { "allow": workspace.publish_permissions(&member.name) },
            "sub": { "allow": workspace.subscribe_permissions(&member.name, is_chief, member.isolated) },
        },
    })
}
