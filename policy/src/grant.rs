//! Signed grants, which let an agent's writes land without approval.

use std::collections::{BTreeMap, BTreeSet};

use ed25519_dalek::pkcs8::DecodePublicKey;
use ed25519_dalek::{Signature, VerifyingKey};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::brief::Approval;
use crate::{Brief, Hex, Refusal, Sha256, Slug, Tool, json, refusal, refuse};

pub const SERVER: &str = "agentteams_runner";
pub const MAX_DAYS: i64 = 30;
pub const MAX_WRITES: u32 = 500;
pub const MAX_GRANTS: usize = 3;
const DOMAIN: &[u8] = b"agentteams-mcp-direct-grant-v1|";

/// The signed fields of a grant. Times stay text, because the signature covers their spelling.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    pub grant_id: String,
    pub agent: Slug,
    pub server: String,
    pub map_version: String,
    pub tools: Vec<Tool>,
    pub approval: Approval,
    pub write_scopes: Vec<String>,
    pub gates: BTreeMap<String, Sha256>,
    pub server_sha256: Sha256,
    pub issued: String,
    pub expires: String,
    pub max_writes: u32,
    pub key_id: String,
}

/// What the operator chooses for a new grant. The rest follows from the policy.
pub struct Wish {
    pub grant_id: String,
    pub agent: Slug,
    pub server_sha256: Sha256,
    pub issued: Timestamp,
    pub expires: Timestamp,
    pub max_writes: u32,
    pub key_id: String,
}

impl Terms {
    /// The only terms that `brief` supports for this wish.
    pub fn draft(brief: &Brief, wish: Wish) -> Result<Self, Refusal> {
        let Wish { grant_id, agent, server_sha256, issued, expires, max_writes, key_id } = wish;
        let Some(granted) = brief.mcp_grants.get(&agent).filter(|granted| granted.approval == Approval::Direct) else {
            refuse!(
                "the approved policy does not have \"approval\": \"direct\" in mcp_grants.{agent}; add it and reload"
            );
        };
        let scopes = brief.scopes(agent.as_str());
        if brief.proposal_gates.is_empty() && !scopes.iter().all(|scope| scope.is_single_file()) {
            refuse!("direct writes need a gate in proposal_gates, or write_scopes that name single files; add one");
        }
        if expires <= issued || expires.duration_since(issued) > SignedDuration::from_hours(24 * MAX_DAYS) {
            refuse!("a grant must end after it starts and last at most {MAX_DAYS} days");
        }
        if !(1..=MAX_WRITES).contains(&max_writes) {
            refuse!("a grant allows 1 to {MAX_WRITES} writes");
        }
        let mut write_scopes: Vec<_> = scopes.iter().map(|scope| scope.as_str().to_owned()).collect();
        write_scopes.sort();
        let gate_hash = |name: &String| Sha256::of(json::spaced(&brief.keys()["proposal_gates"][name]));
        Ok(Self {
            grant_id,
            agent,
            server: SERVER.into(),
            map_version: "1".into(),
            tools: Tool::ALL.into_iter().filter(|tool| granted.tools.contains(tool)).collect(),
            approval: Approval::Direct,
            write_scopes,
            gates: brief.proposal_gates.keys().map(|name| (name.clone(), gate_hash(name))).collect(),
            server_sha256,
            issued: time(issued),
            expires: time(expires),
            max_writes,
            key_id,
        })
    }

    /// The bytes that are signed.
    pub fn payload(&self) -> Vec<u8> {
        [DOMAIN, &json::compact(&json::value(self))].concat()
    }

    /// The record for the grants file.
    pub fn signed(&self, signature: &Signature) -> Value {
        let mut record = json::value(self);
        record["signature"] = hex::encode(signature.to_bytes()).into();
        record
    }
}

/// A time as grants and the ledger spell it.
pub fn time(at: Timestamp) -> String {
    at.strftime("%Y-%m-%dT%H:%M:%S+00:00").to_string()
}

/// A grant id that holds only in `project`. No other signed field names the project.
pub fn id_for(random: Hex<8>, project: &str) -> String {
    format!("{random}{}", &Sha256::of(format!("{random}{project}")).to_string()[..16])
}

pub fn id_belongs_to(grant_id: &str, project: &str) -> bool {
    grant_id.get(..16).and_then(|half| half.parse().ok()).is_some_and(|random| id_for(random, project) == grant_id)
}

/// All that a project's grants are judged against.
pub struct Facts<'a> {
    pub brief: &'a Brief,
    pub project: &'a str,
    /// SPKI PEM text by key id, or why that key cannot be used.
    pub keys: &'a dyn Fn(&str) -> Result<String, Refusal>,
    pub pinned: &'a BTreeSet<Sha256>,
    /// Grants with another kind of id that the operator has been shown, by the hash of their payload.
    pub adopted: &'a BTreeMap<String, Sha256>,
    pub revoked: &'a dyn Fn(&str) -> bool,
    /// When the ledger was started anew. The count of writes under any earlier grant is lost.
    pub recovered: Option<Timestamp>,
    pub now: Timestamp,
}

/// A grant whose signature and terms hold.
#[derive(Debug, PartialEq, Eq)]
pub struct Verified {
    terms: Terms,
    issued: Timestamp,
    expires: Timestamp,
}

impl Verified {
    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// Whether one more write may land after `spent` of them.
    pub fn admits(&self, spent: u32, now: Timestamp) -> Result<(), Refusal> {
        if now < self.issued {
            refuse!("it is issued in the future ({}); check the clock", self.terms.issued);
        }
        if now >= self.expires {
            refuse!("it expired at {}", self.terms.expires);
        }
        if spent >= self.terms.max_writes {
            refuse!("all {} of its writes are spent", self.terms.max_writes);
        }
        Ok(())
    }
}

/// One verdict for each record, in order.
pub fn judge(records: &[Value], facts: &Facts<'_>) -> Vec<Result<Verified, Refusal>> {
    let alone = |record: &Value| {
        let grant = verify(record, facts)?;
        if records.iter().filter(|other| other["agent"] == record["agent"]).count() > 1 {
            refuse!("there are two grants for {}, which voids both", grant.terms.agent);
        }
        Ok(grant)
    };
    let verdicts: Vec<_> = records.iter().map(alone).collect();
    if verdicts.iter().flatten().count() <= MAX_GRANTS {
        return verdicts;
    }
    let too_many = || refusal!("there are more than {MAX_GRANTS} valid grants, which voids all; revoke one");
    verdicts.into_iter().map(|verdict| verdict.and_then(|_| Err(too_many()))).collect()
}

/// Splits a record into its terms and its signature.
pub fn parse(record: &Value) -> Result<(Terms, Signature), Refusal> {
    let mut fields = record.clone();
    let signature = fields.as_object_mut().and_then(|fields| fields.remove("signature")).unwrap_or_default();
    let signature: Hex<64> = json::shape(signature).map_err(|fault| refusal!("its signature is malformed: {fault}"))?;
    let terms = json::shape(fields).map_err(|fault| refusal!("the record is malformed: {fault}"))?;
    Ok((terms, Signature::from_bytes(&signature.0)))
}

fn verify(record: &Value, facts: &Facts<'_>) -> Result<Verified, Refusal> {
    let (terms, signature) = parse(record)?;
    let (key_id, payload) = (&terms.key_id, terms.payload());
    let key = VerifyingKey::from_public_key_pem(&(facts.keys)(key_id)?)
        .map_err(|_| refusal!("the verify key {key_id:?} is not an Ed25519 public key in SPKI PEM"))?;
    if key.verify_strict(&payload, &signature).is_err() {
        refuse!("its signature does not verify with key {key_id:?}: a field was changed, or another key signed it");
    }
    if !id_belongs_to(&terms.grant_id, facts.project)
        && facts.adopted.get(&terms.grant_id) != Some(&Sha256::of(payload))
    {
        refuse!("it was not issued for this project, nor adopted by `agentteams-ctl init`");
    }
    let instant = |text: &str| text.parse::<Timestamp>().map_err(|_| refusal!("{text:?} is not a time"));
    let (issued, expires) = (instant(&terms.issued)?, instant(&terms.expires)?);
    if facts.recovered.is_some_and(|at| issued < at) {
        refuse!("the ledger was recovered after it was issued, so its count of writes is lost");
    }
    if (facts.revoked)(&terms.grant_id) {
        refuse!("it was revoked");
    }
    let Terms { grant_id, agent, server_sha256, max_writes, key_id, .. } = terms.clone();
    let due = Terms::draft(facts.brief, Wish { grant_id, agent, server_sha256, issued, expires, max_writes, key_id })?;
    let drift = [
        ("server", terms.server != due.server || terms.map_version != due.map_version),
        ("approval", terms.approval != due.approval),
        ("tools", terms.tools != due.tools),
        ("write_scopes", terms.write_scopes != due.write_scopes),
        ("gates", terms.gates != due.gates),
    ];
    if let Some((field, _)) = drift.iter().find(|(_, differs)| *differs) {
        refuse!("it differs from the approved policy in {field}");
    }
    if !facts.pinned.contains(&terms.server_sha256) {
        refuse!("its server_sha256 is not the hash of a pinned server");
    }
    let grant = Verified { terms, issued, expires };
    grant.admits(0, facts.now)?;
    Ok(grant)
}
