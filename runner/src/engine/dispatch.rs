//! Issues and ends dispatches, and tells who a sender is.

use jiff::Timestamp;
use policy::grant::time;
use policy::{Brief, Refusal, Slug, Tool, limits, refusal, refuse, text};
use serde_json::{Value, json};
use wire::ledger::{Row, action};
use wire::request::Channel;
use wire::{DispatchId, Nonce, artifact};

use super::state::Dispatch;
use super::{Engine, Halt, Served, Turn};
use crate::confine::Confiner;

/// A sender whose nonce holds and who may still act.
pub struct Sender {
    pub agent: Slug,
    pub dispatch: DispatchId,
}

impl Sender {
    pub fn row(&self) -> Row {
        Row { agent: Some(self.agent.to_string()), dispatch_id: Some(self.dispatch), ..Row::default() }
    }

    /// On the MCP channel, refuses a tool that the brief does not give this agent.
    pub fn check_tool(&self, turn: &Turn<'_>, tool: Tool) -> Result<(), Halt> {
        if turn.channel == Channel::Mcp && !turn.approved?.policy.brief().tools(self.agent.as_str()).contains(&tool) {
            refuse!(
                "{} does not have {tool}; the operator can add {} to its mcp_grants",
                self.agent,
                text::list(tool.granted_by())
            );
        }
        Ok(())
    }
}

pub(super) fn unknown(id: DispatchId) -> Refusal {
    refusal!("dispatch {id} is unknown or over; `agentteams-ctl staged list` shows the ids")
}

impl Engine {
    pub(super) fn issue(
        &mut self,
        turn: &mut Turn<'_>,
        agent: &Slug,
        view: Option<DispatchId>,
        from: Option<DispatchId>,
    ) -> Served {
        let policy = &turn.approved?.policy;
        if !policy.brief().knows(agent.as_str()) {
            refuse!("the brief has no agent {agent}; its agents are: {}", text::list(policy.brief().agents()));
        }
        turn.work.about.agent = Some(agent.to_string());
        if view.is_some() && from.is_some() {
            refuse!("a dispatch either reviews a set or reworks it; give view or from, not both");
        }
        if self.state.dispatches().len() >= limits::LIVE_DISPATCHES {
            refuse!("{} dispatches are live; end some with `agentteams-ctl dispatch --end`", limits::LIVE_DISPATCHES);
        }
        self.store.check_room(0)?;
        let unused = |nonce: &Nonce| self.state.dispatch(nonce.dispatch_id()).is_none();
        let nonce = std::iter::repeat_with(Nonce::fresh).find(unused).expect("the supply is endless");
        let sender = Sender { agent: agent.clone(), dispatch: nonce.dispatch_id() };
        let view = view.map(|id| self.pending_set(id)).transpose()?;
        let (restaged, reason) = from.map(|id| self.rework(turn, &sender, id)).transpose()?.unwrap_or_default();
        let shown: Vec<_> = view.iter().flatten().map(|entry| entry.path.as_str()).collect();
        let staged =
            restaged.iter().filter(|row| row.action == action::STAGE_PROPOSAL).filter_map(|row| row.path.as_deref());
        let result = json!({
            "nonce": nonce, "dispatch_id": sender.dispatch, "agent": agent,
            "expires": time(turn.now + limits::DISPATCH_LIFE), "max_uses": policy.brief().max_uses(agent.as_str()),
            "paths": staged.chain(shown).collect::<Vec<_>>(), "reason": reason,
        });
        let nonce_mac = Some(self.key.fingerprint(&nonce));
        let issued = Row { action: action::ISSUE_DISPATCH.into(), nonce_mac, view, reason, ..sender.row() };
        self.record(Some(turn.id), [issued].into_iter().chain(restaged));
        if !policy.brief().commands(agent.as_str()).is_empty() || !policy.brief().proposal_gates.is_empty() {
            turn.confiner.warm(policy);
        }
        Ok(result.into())
    }

    /// Its staged changes stay, to be approved or rejected.
    pub(super) fn end(&mut self, turn: &mut Turn<'_>, id: DispatchId) -> Served {
        let dispatch = self.state.dispatch(id).filter(|dispatch| !dispatch.ended).ok_or_else(|| unknown(id))?;
        let result =
            json!({"dispatch_id": id, "agent": dispatch.agent, "ended": true, "still_staged": dispatch.staged.len()});
        let row =
            Row { agent: Some(dispatch.agent.to_string()), dispatch_id: Some(id), ..Row::new(action::END_DISPATCH) };
        self.record(Some(turn.id), [row]);
        self.free_layers(turn.approved?.policy.brief(), turn.confiner, turn.now);
        Ok(result.into())
    }

    /// Whether this request runs a command for a dispatch that has been ended.
    pub fn is_orphan(&self, request: wire::RequestId) -> bool {
        let dispatch = self.state.running.get(&request).and_then(|(_, start)| self.state.dispatch(start.dispatch_id?));
        dispatch.is_some_and(|dispatch| dispatch.ended)
    }

    /// Frees the layers of dispatches that can run no further command.
    pub(super) fn free_layers(&mut self, brief: &Brief, confiner: &Confiner, now: Timestamp) {
        let can_run = |it: &Dispatch| !it.is_over(now) && it.uses < brief.max_uses(it.agent.as_str());
        let done = |id: &DispatchId| !self.state.is_running(*id) && !self.state.dispatch(*id).is_some_and(can_run);
        self.confined.extract_if(done).for_each(|id| confiner.end(&id.to_string()));
    }

    /// The live dispatch that `nonce` stands for, if it may be used on this channel.
    pub(super) fn identify(&self, turn: &Turn<'_>, nonce: &Nonce) -> Result<&Dispatch, Halt> {
        let own = |it: &&Dispatch| turn.channel == Channel::Orchestrator || turn.via_agent == Some(&it.agent);
        let known = self.state.dispatch(nonce.dispatch_id()).filter(|it| it.nonce_mac == self.key.fingerprint(nonce));
        // The same words for all of these, so that an agent cannot probe for another's nonce.
        let Some(dispatch) = known.filter(own).filter(|dispatch| !dispatch.is_over(turn.now)) else {
            refuse!(
                "the dispatch nonce is unknown, expired or not this agent's; ask the orchestrator for a new dispatch"
            );
        };
        let agent = &dispatch.agent;
        match (turn.channel, turn.approved?.policy.brief().mcp_grants.contains_key(agent)) {
            (Channel::Mcp, false) => {
                refuse!("{agent} is not in mcp_grants; return an artifact to the orchestrator instead")
            }
            (Channel::Orchestrator, true) => {
                refuse!("{agent} is in mcp_grants, so it must ask through its own MCP tools")
            }
            _ => Ok(dispatch),
        }
    }

    /// Identifies the sender of an artifact, and checks that its dispatch is not used up.
    pub(super) fn admit(&self, turn: &mut Turn<'_>, artifact: &Value) -> Result<Sender, Halt> {
        let (nonce, claimed) = artifact::sender(artifact)?;
        let dispatch = self.identify(turn, &nonce)?;
        let (agent, uses) = (&dispatch.agent, turn.approved?.policy.brief().max_uses(dispatch.agent.as_str()));
        turn.work.about.agent = Some(agent.to_string());
        if dispatch.attempts >= uses.saturating_mul(limits::ATTEMPTS_PER_USE) {
            refuse!(
                "this dispatch has made all {} of its attempts; ask the orchestrator for a new one",
                dispatch.attempts
            );
        }
        turn.work.about.dispatch_id = Some(dispatch.id);
        if dispatch.uses >= uses {
            refuse!(
                "this dispatch has spent its {uses} uses (max_uses); ask the orchestrator for a new one, with --from {}",
                dispatch.id
            );
        }
        if claimed.is_some_and(|claimed| claimed != agent.as_str()) {
            refuse!("the artifact names another agent than its dispatch, which is {agent}'s; leave \"agent\" out");
        }
        Ok(Sender { agent: agent.clone(), dispatch: dispatch.id })
    }

    /// A dry run leaves no row, but it may run gates, so it is not free.
    pub(super) fn count_dry_run(&mut self, sender: &Sender) {
        self.state.dispatch_mut(sender.dispatch).into_iter().for_each(|dispatch| dispatch.attempts += 1);
    }
}
