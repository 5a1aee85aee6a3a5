//! A queue client written from the protocol's description alone.

use std::fs;
use std::path::PathBuf;

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};

use super::{World, wait_for};

const REPLY_KEY: [u8; 32] = [7; 32];

fn hmac(key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    let mut mac = Hmac::<sha2::Sha256>::new_from_slice(key).unwrap();
    parts.iter().for_each(|part| mac.update(part));
    mac.finalize().into_bytes().to_vec()
}

pub fn unseal(reply_key: &[u8], id: &str, file: &[u8]) -> Vec<u8> {
    let (body, tag) = file.strip_prefix(b"ATSEAL1\n").unwrap().split_at(file.len() - 40);
    assert_eq!(tag, hmac(&hmac(reply_key, &[b"agentteams-seal-mac-v1"]), &[b"ATSEAL1\n", id.as_bytes(), body]));
    let (iv, cipher) = body.split_at(16);
    assert!([4096, 65_536, 2_162_688].contains(&cipher.len()));
    let key = hmac(reply_key, &[b"agentteams-seal-enc-v1"]);
    let stream = (0u64..).flat_map(|counter| hmac(&key, &[iv, &counter.to_be_bytes()]));
    let mut plain = cipher.iter().zip(stream).map(|(a, b)| a ^ b);
    let length = plain.by_ref().take(4).fold(0, |length, byte| length << 8 | usize::from(byte));
    plain.take(length).collect()
}

/// A queued request.
pub struct Sent {
    pub id: String,
    pub file: PathBuf,
    root: PathBuf,
}

impl Sent {
    /// The envelope, sealed or plain, if it has come.
    pub fn poll(&self) -> Option<Value> {
        let sealed = fs::read(self.root.join(format!(".agentteams-status/results/{}.sealed", self.id)));
        let bytes = sealed.map(|file| unseal(&REPLY_KEY, &self.id, &file));
        let bytes = bytes.or_else(|_| fs::read(self.root.join(format!(".agentteams/queue-results/{}.json", self.id))));
        Some(serde_json::from_slice(&bytes.ok()?).unwrap())
    }

    /// Waits for the envelope and acknowledges it.
    #[track_caller]
    pub fn answer(&self) -> Value {
        let envelope = wait_for("an answer", || self.poll());
        let _ = fs::write(self.root.join(".agentteams-queue/acks").join(&self.id), "");
        envelope
    }

    /// Asserts success and gives `result`.
    #[track_caller]
    pub fn ok(&self) -> Value {
        let mut envelope = self.answer();
        assert_eq!(envelope["ok"], true, "{envelope}");
        envelope["result"].take()
    }

    #[track_caller]
    pub fn refused(&self, cause: &str) {
        let envelope = self.answer();
        assert_eq!((&envelope["ok"], &envelope["exit"]), (&json!(false), &json!(1)), "{envelope}");
        super::assert_has(super::text(&envelope, "error"), cause);
    }
}

impl World {
    fn slot(&self, directory: &str) -> Sent {
        let id = fs::read_to_string("/proc/sys/kernel/random/uuid").unwrap().trim().replace('-', "");
        Sent { file: self.path(&format!(".agentteams-queue/{directory}/{id}.json")), id, root: self.root.clone() }
    }

    /// Queues a request on the orchestrator channel.
    pub fn send(&self, mut request: Value) -> Sent {
        request["reply_key"] = hex::encode(REPLY_KEY).into();
        self.send_bytes(request.to_string().as_bytes())
    }

    pub fn send_bytes(&self, request: &[u8]) -> Sent {
        let sent = self.slot("requests");
        fs::write(&sent.file, request).and_then(|()| fs::write(sent.file.with_extension("ready"), "")).unwrap();
        sent
    }

    /// Queues a request on the MCP channel.
    pub fn send_as(&self, agent: &str, mut request: Value) -> Sent {
        request["via_agent"] = agent.into();
        let sent = self.slot("mcp-requests");
        let temporary = sent.file.with_file_name(format!(".{}.tmp", sent.id));
        fs::write(&temporary, request.to_string()).and_then(|()| fs::rename(&temporary, &sent.file)).unwrap();
        sent
    }

    /// An artifact that replaces what is at `path` now, or deletes it if `content` is `None`.
    pub fn proposal(&self, nonce: &str, path: &str, content: Option<&str>) -> Value {
        let mut artifact = json!({"kind": "delete-proposal", "dispatch": nonce, "path": path, "rationale": "a test"});
        artifact["base_sha256"] = self.base(path).into();
        if let Some(content) = content {
            (artifact["kind"], artifact["content"]) = ("change-proposal".into(), content.into());
        }
        artifact
    }

    /// Asks, as `coder`, to stage a write.
    pub fn stage(&self, nonce: &str, path: &str, content: &str) -> Sent {
        self.send_as("coder", json!({"kind": "stage-proposal", "artifact": self.proposal(nonce, path, Some(content))}))
    }

    /// Asks, as the orchestrator, to apply a write.
    pub fn apply(&self, nonce: &str, path: &str, content: &str) -> Sent {
        self.send(json!({"kind": "apply-proposal", "artifact": self.proposal(nonce, path, Some(content))}))
    }

    /// Approves a dispatch's whole set, by the digest that `staged show` gives.
    #[track_caller]
    pub fn approve_set(&self, dispatch: &str) -> String {
        let shown = self.ctl(&["staged", "show", "--json", "--dispatch", dispatch]).json();
        self.ctl(&["staged", "approve", &super::text(&shown, "digest")]).ok()
    }

    pub fn staged(&self) -> Vec<Value> {
        self.ctl(&["staged", "list", "--json"]).json()["staged"].as_array().unwrap().clone()
    }
}
