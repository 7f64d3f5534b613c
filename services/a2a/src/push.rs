//! Push notifications. A caller chooses the address, so only those on the operator's list are called.
//!
//! An address comes with secrets, and any replica may have to use them. So the ledger holds it encrypted.

use std::time::Duration;

use a2a::TaskPushNotificationConfig;
use base64::{Engine, engine::general_purpose::STANDARD};
use crewbus_http::outgoing::{self, OutgoingError};
use crewbus_nats::{Client, ServiceCredentials};
use crewbus_protocol::{
    Name, Refusal, TaskId,
    a2a::{Dialect, InboundTask, MarkPushed, PushConfig, Show},
    address::Address,
};
use futures_util::future::join_all;
use reqwest::{Method, header};
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hkdf,
    rand::{SystemRandom, generate},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Setting,
    dialect::{Shape, lower},
    inbound::view,
};

const PATIENCE: Duration = Duration::from_secs(10);

/// The ledger holds this encrypted, where no migration reaches it, so its JSON must not change.
#[derive(Serialize, Deserialize)]
pub struct Hook {
    pub config: TaskPushNotificationConfig,
    pub is_old: bool,
}

/// A key that follows from the services' credentials.
#[derive(Clone)]
pub struct Seal(LessSafeKey);

impl Seal {
    pub fn new(credentials: &ServiceCredentials) -> Self {
        let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, b"crewbus").extract(credentials.issuer_seed.as_bytes());
        let key = secret.expand(&[b"a2a push"], &CHACHA20_POLY1305).expect("a key is short");
        Self(LessSafeKey::new(UnboundKey::from(key)))
    }

    pub(crate) fn close(&self, hook: &Hook, caller: &Name) -> String {
        let nonce: [u8; NONCE_LEN] = generate(&SystemRandom::new()).expect("the system has randomness").expose();
        let mut bytes = serde_json::to_vec(hook).expect("a hook is plain data");
        let sealed = self.0.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(caller.as_str()),
            &mut bytes,
        );
        sealed.expect("a hook is short");
        STANDARD.encode([&nonce[..], &bytes].concat())
    }

    /// `None` for another caller's, and for one that was sealed under other credentials, as before a restore.
    pub(crate) fn open(&self, push: &PushConfig, caller: &Name) -> Option<Hook> {
        let mut bytes = STANDARD.decode(&push.sealed).ok()?;
        let (nonce, rest) = bytes.split_first_chunk_mut()?;
        let plain = self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(caller.as_str()), rest);
        serde_json::from_slice(plain.ok()?).ok()
    }
}

async fn post(
    config: &TaskPushNotificationConfig,
    body: Value,
    kind: &str,
    setting: &Setting,
) -> Result<(), OutgoingError> {
    let url = setting
        .allowed
        .parse_if_allowed(&config.url)
        .ok_or(OutgoingError::NotDelivered("it is no longer allowed".to_owned()))?;
    let address = Address { url: url.into(), credential: None, auth_header: None };
    let mut request = setting.http.request(Method::POST, &address.url, &address)?.timeout(PATIENCE);
    if let Some(token) = &config.token {
        request = request.header("X-A2A-Notification-Token", token);
    }
    if let Some((auth, credentials)) =
        config.authentication.as_ref().and_then(|auth| Some((auth, auth.credentials.as_ref()?)))
    {
        request = request.header(header::AUTHORIZATION, format!("{} {credentials}", auth.scheme));
    }
    let response = outgoing::send(request.header(header::CONTENT_TYPE, kind).body(body.to_string())).await?;
    Ok(response.error_for_status().map(drop)?)
}

/// Version 1.0 is sent each change, and 0.3 the task as it now stands.
async fn notify(hire: &InboundTask, push: &PushConfig, setting: &Setting) -> Result<(), OutgoingError> {
    let Some(Hook { config, is_old }) = setting.seal.open(push, &hire.caller) else { return Ok(()) };
    if is_old {
        let mut task = view::task(hire, None, true);
        lower(&mut task, Shape::Task, Dialect::OldJsonRpc, false);
        return post(&config, task, "application/json", setting).await;
    }
    let items: Vec<_> = hire.changes_after(hire.pushed).flat_map(|change| view::updates(hire, change)).collect();
    for item in items {
        post(&config, item, "application/a2a+json", setting).await?;
    }
    Ok(())
}

pub async fn deliver(id: TaskId, own: &Client, setting: &Setting) -> Result<(), Refusal> {
    let hire = own.call(&Show { id: id.clone(), revision: None }).await?.task;
    if hire.needs_push() {
        for trouble in join_all(hire.pushes.iter().map(|push| notify(&hire, push, setting))).await {
            if let Err(trouble) = trouble {
                tracing::warn!("a push address of {id} {trouble}; it misses this change");
            }
        }
        own.call(&MarkPushed { id, revision: hire.latest().revision }).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_hook_keeps_its_stored_form() {
        let stored = json!({ "config": { "url": "https://far.example", "taskId": "t-1" }, "is_old": true });
        let advice = "keep the stored names with #[serde(rename)]";
        let hook: Hook = serde_json::from_value(stored.clone()).expect(advice);
        assert_eq!(json!(hook), stored, "{advice}");
    }
}
