//! What can be asked of the runner.

use policy::{Refusal, Slug, json, refusal, refuse, text};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::seal::ReplyKey;
use crate::staged::Blob;
use crate::{DispatchId, Nonce, places};

/// The directory that a request arrived in. Nothing in a request can claim it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Channel {
    Orchestrator,
    Mcp,
}

impl Channel {
    pub fn directory(self) -> &'static str {
        match self {
            Self::Orchestrator => places::REQUESTS,
            Self::Mcp => places::MCP_REQUESTS,
        }
    }
}

/// Artifacts stay JSON here, so that a malformed one is still charged to its dispatch.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Request {
    IssueDispatch {
        agent: Slug,
        view: Option<DispatchId>,
        from: Option<DispatchId>,
    },
    EndDispatch {
        dispatch_id: DispatchId,
    },
    ApplyProposal {
        artifact: Value,
        dry_run: Option<bool>,
    },
    StageProposal {
        artifact: Value,
    },
    RunRequest {
        artifact: Value,
        dry_run: Option<bool>,
    },
    /// Lists the changes staged after row `after`, as many as fit an envelope.
    ListStaged {
        select: Option<Selection>,
        settled: Option<bool>,
        after: Option<u64>,
    },
    ShowStaged {
        sid: String,
    },
    ApplyStaged {
        sid: String,
        any_branch: Option<bool>,
    },
    RejectStaged {
        sid: String,
        reason: Option<String>,
    },
    ApplySet {
        names: Vec<String>,
        any_branch: Option<bool>,
    },
    RejectSet {
        select: Selection,
        reason: Option<String>,
    },
    RebaseSet {
        select: Selection,
    },
    /// Like `ListStaged`, for the changes that a dispatch sees.
    ListView {
        dispatch: Nonce,
        after: Option<u64>,
    },
    /// The blobs' bytes end to end from `skip` on, as many as fit an envelope.
    ReadContent {
        dispatch: Option<Nonce>,
        blobs: Vec<Blob>,
        skip: usize,
    },
    Undo {
        rows: Option<Vec<u64>>,
        dispatch_id: Option<DispatchId>,
    },
    VerifyLedger {},
    Status {},
}

/// Some staged changes: by sids and set digests (8 digits or more of each), or all of one dispatch.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Selection {
    Names(Vec<String>),
    DispatchId(DispatchId),
}

impl Request {
    pub fn to_json(&self) -> Map<String, Value> {
        let Value::Object(outer) = json::value(self) else { unreachable!("every variant has fields") };
        let Some((kind, Value::Object(mut fields))) = outer.into_iter().next() else { unreachable!("as above") };
        fields.retain(|_, value| !value.is_null());
        fields.insert("kind".into(), kind.into());
        fields
    }

    pub fn is_served_on(&self, channel: Channel) -> bool {
        match self {
            Self::RunRequest { .. } | Self::ReadContent { .. } => true,
            Self::StageProposal { .. } | Self::ListView { .. } => channel == Channel::Mcp,
            _ => channel == Channel::Orchestrator,
        }
    }

    /// Whether serving it changes nothing, so that it leaves no row.
    pub fn only_looks(&self) -> bool {
        use Request::*;
        matches!(
            self,
            ListStaged { .. } | ShowStaged { .. } | ListView { .. } | ReadContent { .. } | VerifyLedger {} | Status {}
        )
    }
}

/// A request file as the runner reads it.
pub struct Received {
    /// The sender's word, to be echoed.
    pub kind: Option<String>,
    pub reply_key: Option<ReplyKey>,
    pub via_agent: Option<Slug>,
    pub request: Result<Request, Refusal>,
    /// About how many bytes of memory it holds.
    pub size: usize,
}

impl Received {
    pub fn parse(bytes: &[u8]) -> Self {
        let (mut fields, size) = match json::parse_weighed(bytes) {
            Ok((Value::Object(fields), size)) => (fields, size),
            Ok(_) => return Self::unreadable(bytes, refusal!("a request is one JSON object with a \"kind\"")),
            Err(fault) => return Self::unreadable(bytes, refusal!("the request cannot be read: {fault}")),
        };
        let reply_key = fields.remove("reply_key").filter(|key| !key.is_null()).map(ReplyKey::deserialize);
        let via_agent = fields.remove("via_agent").and_then(|agent| Slug::deserialize(agent).ok());
        let kind = fields.get("kind").and_then(Value::as_str).map(|kind| text::shorten(kind, 64).into_owned());
        let request = match reply_key {
            Some(Err(_)) => Err(refusal!("reply_key must be 64 hex digits; make one from 32 random bytes")),
            _ => by_kind("request", fields.into()),
        };
        Self { kind, reply_key: reply_key.and_then(Result::ok), via_agent, request, size }
    }

    /// A file that is no JSON. Its sender may be waiting for a sealed answer, so the reply key is picked out of it.
    pub fn unreadable(bytes: &[u8], why: Refusal) -> Self {
        let key_after = |at: usize| {
            let value = bytes[at + 11..].trim_ascii_start().strip_prefix(b":")?.trim_ascii_start();
            serde_json::from_slice(value.get(..66)?).ok()
        };
        let reply_key = memchr::memmem::find_iter(bytes, b"\"reply_key\"").take(4).find_map(key_after);
        Self { kind: None, reply_key, via_agent: None, request: Err(why), size: 0 }
    }
}

/// Reads an object whose `kind` picks the variant. serde's own tagging would lose the key's name from errors.
pub(crate) fn by_kind<T: DeserializeOwned>(what: &str, value: Value) -> Result<T, Refusal> {
    let Value::Object(mut fields) = value else { refuse!("the {what} must be a JSON object") };
    let Some(Value::String(kind)) = fields.remove("kind") else { refuse!("the {what} has no \"kind\"; add one") };
    let tagged = Value::Object(Map::from_iter([(kind, fields.into())]));
    json::shape(tagged).map_err(|fault| refusal!("the {what} is malformed: {}", fault.0.trim_start_matches(".: ")))
}
