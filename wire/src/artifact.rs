//! What an agent asks for.

use policy::edit::Edit;
use policy::{Base, Refusal, limits, refusal, refuse};
use serde::Deserialize;
use serde_json::Value;

use crate::Nonce;
use crate::request::by_kind;

/// An artifact without its `dispatch` and `agent`, which [`sender`] reads.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Artifact {
    #[serde(rename = "change-proposal")]
    Change(Change),
    #[serde(rename = "edit-proposal")]
    Edit(Edits),
    #[serde(rename = "delete-proposal")]
    Delete { path: String, base_sha256: Base, rationale: Prose },
    #[serde(rename = "move-proposal")]
    Move { from: String, to: String, base_sha256: Base, rationale: Prose },
    #[serde(rename = "command-request")]
    Command(Command),
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    pub path: String,
    pub base_sha256: Base,
    pub content: String,
    pub rationale: Prose,
    pub gates: Option<Vec<String>>,
    pub executable: Option<bool>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edits {
    pub path: String,
    pub base_sha256: Base,
    pub edits: Vec<Edit>,
    pub rationale: Prose,
    pub executable: Option<bool>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Command {
    pub argv: Vec<String>,
    pub purpose: Prose,
    pub cwd: Option<String>,
    pub expected_writes: Option<Vec<String>>,
    pub stdin_from_content: Option<Stdin>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stdin {
    pub path: String,
    pub content: String,
}

/// A rationale, purpose or reason that is short enough for the ledger.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Prose(pub String);

impl TryFrom<String> for Prose {
    type Error = Refusal;

    fn try_from(text: String) -> Result<Self, Refusal> {
        if text.len() > limits::PROSE_BYTES {
            refuse!("the text is longer than {} KiB; say it in a few sentences", limits::PROSE_BYTES >> 10);
        }
        Ok(Self(text))
    }
}

/// The artifact's nonce, and the agent that it claims to be from.
pub fn sender(artifact: &Value) -> Result<(Nonce, Option<&Value>), Refusal> {
    let nonce = Nonce::deserialize(&artifact["dispatch"])
        .map_err(|_| refusal!("the artifact has no \"dispatch\"; give the nonce that came with your task"))?;
    Ok((nonce, artifact.get("agent").filter(|agent| !agent.is_null())))
}

impl Artifact {
    pub fn parse(artifact: &Value) -> Result<Self, Refusal> {
        let mut rest = artifact.clone();
        if let Some(fields) = rest.as_object_mut() {
            fields.retain(|key, _| key != "dispatch" && key != "agent");
        }
        by_kind("artifact", rest)
    }
}
