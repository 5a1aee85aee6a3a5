//! Records refusals, without letting a sender who has no nonce grow the ledger at will.

use std::time::{Duration, Instant};

use policy::{Refusal, text};
use wire::RequestId;
use wire::ledger::{Row, action};

use super::Engine;

const BURST: u32 = 500;
const REFILL: Duration = Duration::from_secs(60);

/// How many more refusals that no dispatch pays for get a row: a burst, then one a minute.
pub struct Budget {
    left: u32,
    refilled: Instant,
    omitted: u64,
}

impl Default for Budget {
    fn default() -> Self {
        Self { left: BURST, refilled: Instant::now(), omitted: 0 }
    }
}

impl Engine {
    /// `kind` is that of a request that parsed, or `request`.
    pub fn record_refusal(&mut self, id: RequestId, kind: &str, about: &Row, why: &Refusal) {
        if about.dispatch_id.is_none() {
            let Some(left) = self.junk.left.checked_sub(1) else { return self.junk.omitted += 1 };
            self.junk.left = left;
        }
        let agent = about.agent.clone().or(Some("?".into()));
        let reason = Some(text::shorten(&why.0, if about.dispatch_id.is_some() { 2500 } else { 500 }).into());
        self.record(Some(id), [Row { action: format!("{kind}-refused"), agent, reason, ..about.clone() }]);
    }

    pub(super) fn note_omitted_refusals(&mut self) {
        if self.junk.refilled.elapsed() > REFILL {
            self.junk.refilled = Instant::now();
            if self.junk.omitted == 0 {
                self.junk.left = BURST.min(self.junk.left + 1);
            }
            self.record_omitted_refusals();
        }
    }

    pub fn record_omitted_refusals(&mut self) {
        let count = Some(std::mem::take(&mut self.junk.omitted)).filter(|count| *count > 0);
        self.record(None, count.map(|_| Row { count, ..Row::new(action::REFUSALS_OMITTED) }));
    }
}
