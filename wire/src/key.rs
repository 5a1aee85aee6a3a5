//! The secrets: the ledger key and dispatch nonces.

use std::fmt;

use hmac::{Hmac, KeyInit, Mac as _};
use policy::{Hex, Refusal, Sha256, refusal, refuse};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::{DispatchId, Places, owned};

/// HMAC-SHA256 with its key schedule done once. It is wiped on drop.
#[derive(Clone)]
pub(crate) struct Mac(Hmac<sha2::Sha256>);

impl Mac {
    pub(crate) fn new(key: &[u8]) -> Self {
        Self(Hmac::new_from_slice(key).expect("HMAC takes a key of any length"))
    }

    pub(crate) fn of(&self, parts: &[&[u8]]) -> [u8; 32] {
        let mut mac = self.0.clone();
        parts.iter().for_each(|part| mac.update(part));
        mac.finalize().into_bytes().into()
    }

    pub(crate) fn verifies(&self, parts: &[&[u8]], tag: &[u8]) -> bool {
        self.of(parts).ct_eq(tag).into()
    }
}

#[derive(Clone)]
pub struct LedgerKey(pub(crate) Mac);

impl LedgerKey {
    pub fn load(places: &Places) -> Result<Self, Refusal> {
        let path = places.ledger_key();
        let missing =
            || refusal!("there is no ledger key at {}; run `agentteams-ctl init` in a project", path.display());
        let file = owned::read_secret(&path)?.ok_or_else(missing)?;
        let text = file.trim_ascii();
        if text.is_empty() {
            refuse!("{} is empty; put the key back, or remove the file and run `agentteams-ctl init`", path.display());
        }
        // Every child process and crash report would get a copy.
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy();
            let named_as_key = name.ends_with("LEDGER_KEY") && !value.is_empty();
            if named_as_key || value.as_encoded_bytes().trim_ascii() == text {
                refuse!(
                    "the environment variable {name} holds a ledger key; unset it, and keep the key only in {}",
                    path.display()
                );
            }
        }
        Ok(Self::from_text(text))
    }

    /// Makes the key unless there is one.
    pub fn create(places: &Places) -> Result<Self, Refusal> {
        let text = zeroize::Zeroizing::new(format!("{}\n", crate::random::<32>()));
        owned::write_new(&places.ledger_key(), text.as_bytes(), 0o600)?;
        Self::load(places)
    }

    pub(crate) fn from_text(text: &[u8]) -> Self {
        Self(Mac::new(text))
    }

    /// The only form in which a nonce is stored.
    pub fn fingerprint(&self, nonce: &Nonce) -> Sha256 {
        Hex(self.0.of(&[b"dispatch:", nonce.0.as_bytes()]))
    }
}

/// What a sender presents as its dispatch. Any text loads, so that a malformed one is just an unknown one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Nonce(String);

impl Nonce {
    pub fn fresh() -> Self {
        Self(crate::random::<16>().to_string())
    }

    /// The public id of the dispatch that has this nonce.
    pub fn dispatch_id(&self) -> DispatchId {
        let hash = Sha256::of(format!("dispatch-id:{}", self.0));
        Hex(std::array::from_fn(|at| hash.0[at]))
    }
}

impl From<String> for Nonce {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Nonce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Nonce(..)")
    }
}
