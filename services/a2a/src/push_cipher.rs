//! Encrypts the addresses to which callers want push notifications sent.
//!
//! An address comes with the caller's secrets. Any replica may have to use them, so they must be in the ledger, and
//! they are stored there encrypted.

use a2a::TaskPushNotificationConfig;
use base64::{Engine, engine::general_purpose::STANDARD};
use crewbus_nats::ServiceCredentials;
use crewbus_protocol::{Name, a2a::PushConfig};
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hkdf,
    rand::{SystemRandom, generate},
};
use serde::{Deserialize, Serialize};

/// Where a caller wants push notifications sent, and in which version of A2A.
///
/// The ledger holds this encrypted, where no migration reaches it, so its JSON must not change.
#[derive(Serialize, Deserialize)]
pub struct PushTarget {
    pub config: TaskPushNotificationConfig,
    /// Whether the caller speaks A2A 0.3.
    pub is_old: bool,
}

/// Encrypts and decrypts push addresses, with a key that is derived from the services' credentials.
#[derive(Clone)]
pub struct Seal {
    key: LessSafeKey,
}

impl Seal {
    pub fn new(credentials: &ServiceCredentials) -> Self {
        let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, b"crewbus").extract(credentials.issuer_seed.as_bytes());
        let key = secret.expand(&[b"a2a push"], &CHACHA20_POLY1305).expect("HKDF can derive a key of this length");
        Self { key: LessSafeKey::new(UnboundKey::from(key)) }
    }

    /// Returns the Base64 of a random nonce followed by the ciphertext. It can be decrypted only for the same `caller`.
    pub(crate) fn encrypt(&self, target: &PushTarget, caller: &Name) -> String {
        let nonce: [u8; NONCE_LEN] = generate(&SystemRandom::new()).expect("the system has randomness").expose();
        let mut bytes = serde_json::to_vec(target).expect("a push target is plain data");
        self.key
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(caller.as_str()), &mut bytes)
            .expect("a push target is short enough to encrypt");
        STANDARD.encode([&nonce[..], &bytes].concat())
    }

    /// Returns `None` if `push` was encrypted for another caller, or under other credentials. The credentials can
    /// change when a backup is restored.
    pub(crate) fn decrypt(&self, push: &PushConfig, caller: &Name) -> Option<PushTarget> {
        let mut bytes = STANDARD.decode(&push.sealed).ok()?;
        let (nonce, ciphertext) = bytes.split_first_chunk_mut()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let plaintext = self.key.open_in_place(nonce, Aad::from(caller.as_str()), ciphertext).ok()?;
        serde_json::from_slice(plaintext).ok()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_push_target_keeps_its_stored_form() {
        let stored = json!({ "config": { "url": "https://far.example", "taskId": "t-1" }, "is_old": true });
        let advice = "keep the stored names with #[serde(rename)]";

        let target: PushTarget = serde_json::from_value(stored.clone()).expect(advice);

        assert_eq!(json!(target), stored, "{advice}");
    }
}
