//! The runner's answer to one request.

use policy::{Refusal, limits, text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{RequestId, is_default};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit: Option<u8>,
}

impl Answer {
    pub fn into_result(self) -> Result<Value, Refusal> {
        if self.ok { Ok(self.result.unwrap_or_default()) } else { Err(Refusal(self.error.unwrap_or_default())) }
    }
}

impl From<Value> for Answer {
    fn from(result: Value) -> Self {
        Self { ok: true, result: Some(result), ..Self::default() }
    }
}

impl From<Refusal> for Answer {
    fn from(refusal: Refusal) -> Self {
        Self { error: Some(text::shorten(&refusal.0, limits::PROSE_BYTES).into()), exit: Some(1), ..Self::default() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub id: RequestId,
    pub kind: Option<String>,
    #[serde(flatten)]
    pub answer: Answer,
    pub queue_wait_ms: u64,
    pub serve_ms: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub result_cut: bool,
}

impl Envelope {
    /// The envelope as JSON, with its result cut until it is within the limit.
    pub fn into_bytes(mut self) -> Vec<u8> {
        loop {
            let bytes = serde_json::to_vec(&self).expect("an envelope is plain data");
            match &mut self.answer.result {
                Some(result) if bytes.len() > limits::ENVELOPE_BYTES => halve_largest(result),
                _ => return bytes,
            }
            self.result_cut = true;
        }
    }
}

fn halve_largest(value: &mut Value) {
    match value {
        Value::String(long) => *long = text::shorten(long, long.len() / 2).into(),
        Value::Array(items) => items.truncate(items.len() / 2),
        Value::Object(fields) => {
            fields.values_mut().max_by_key(|it| it.to_string().len()).into_iter().for_each(halve_largest)
        }
        _ => {}
    }
}
