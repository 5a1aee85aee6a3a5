//! Random histories, played on the real runner and on a reference model, which must agree after every step.

use std::collections::BTreeMap;
use std::fs;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::{World, sha256, text};

/// The last is in scope only under the wide policy.
const PATHS: [&str; 4] = ["src/a", "src/b", "src/deep/c", "src/wide"];
const USES: u32 = 8;
const STEPS: usize = 250;

/// A file's content, or `None` if it does not exist.
type Version = Option<String>;

#[derive(Clone)]
struct Change {
    path: &'static str,
    before: Version,
    after: Version,
}

#[derive(Default)]
struct Dispatch {
    nonce: String,
    id: String,
    agent: &'static str,
    uses: u32,
    attempts: u32,
    ended: bool,
    /// With their sids.
    staged: BTreeMap<&'static str, (String, Change)>,
}

#[derive(Default)]
struct Model {
    files: BTreeMap<&'static str, Version>,
    dispatches: Vec<Dispatch>,
    /// By row number.
    landed: Vec<(u64, Change)>,
    /// Whether the approved policy, and the one in the brief, is the wide one.
    wide: bool,
    brief_is_wide: bool,
    /// Whether it was signed for the wide policy, and the writes left.
    grant: Option<(bool, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verb {
    Write,
    Edit,
    Delete,
}

impl Model {
    fn file(&self, path: &str) -> Version {
        self.files.get(path).cloned().flatten()
    }

    fn is_paused(&self) -> bool {
        self.wide != self.brief_is_wide
    }

    fn in_scope(&self, path: &str) -> bool {
        self.wide || path != PATHS[3]
    }

    /// The change that a proposal stands for and whether it lands at once, or `None` if it is refused.
    fn propose(
        &self,
        by: &Dispatch,
        verb: Verb,
        path: &'static str,
        base: &Version,
        word: &str,
    ) -> Option<(Change, bool)> {
        let (on_disk, staged) = (self.file(path), by.staged.get(path).map(|(_, change)| change));
        let (before, staged) = match staged {
            _ if by.uses >= USES || !self.in_scope(path) => return None,
            _ if *base == on_disk => (on_disk.clone(), staged.filter(|staged| staged.before == on_disk)),
            Some(staged) if *base == staged.after => (staged.before.clone(), Some(staged)),
            _ => return None,
        };
        let after = match verb {
            Verb::Write => Some(format!("text {word}")),
            Verb::Edit => {
                let latest = staged.and_then(|staged| staged.after.as_ref()).or(base.as_ref())?;
                Some(latest.replace("text", &format!("text {word}")))
            }
            Verb::Delete => base.as_ref().map(|_| None)?,
        };
        let granted = after.is_some() && self.grant.is_some_and(|(wide, left)| wide == self.wide && left > 0);
        let lands = by.agent == "producer" || granted;
        (!lands || before == on_disk).then_some((Change { path, before, after }, lands))
    }

    /// Notes changes as landed, under the row numbers in `result`.
    fn land(&mut self, changes: Vec<Change>, result: &Value) {
        for change in changes {
            let mut receipts = result["changes"].as_array().into_iter().flatten().chain([result]);
            let row = receipts.find(|receipt| receipt["path"] == change.path).unwrap()["row"].as_u64().unwrap();
            self.files.insert(change.path, change.after.clone());
            self.landed.push((row, change));
        }
    }
}

fn brief(wide: bool) -> Value {
    let (mut brief, policy) =
        (World::usual_brief(), json!({"write_scopes": PATHS[..3 + usize::from(wide)], "max_uses": USES}));
    brief["agent_policies"] = json!({"coder": policy, "producer": policy});
    brief["mcp_grants"]["coder"]["approval"] = "direct".into();
    brief
}

struct Game {
    world: World,
    model: Model,
    dice: Rng,
    /// How often each kind of request was served and refused.
    tally: BTreeMap<(String, bool), usize>,
}

impl Game {
    /// Asserts that the request is served exactly if `expected`, and gives its result.
    #[track_caller]
    fn ask(&mut self, request: Value, expected: bool) -> Option<Value> {
        let kind = text(&request, "kind");
        let sent = if kind == "stage-proposal" {
            self.world.send_as("coder", request.clone())
        } else {
            self.world.send(request.clone())
        };
        let (mut answer, expected) = (sent.answer(), expected && !self.model.is_paused());
        println!("{request}\n  {answer}");
        assert_eq!(answer["ok"], expected);
        *self.tally.entry((kind, expected)).or_default() += 1;
        expected.then(|| answer["result"].take())
    }

    /// One of the last `count` of `length` things.
    fn recent(&mut self, length: usize, count: usize) -> Option<usize> {
        self.dice.choice(length.saturating_sub(count)..length)
    }

    fn step(&mut self) -> Option<()> {
        let (path, word) = (self.dice.choice(PATHS)?, self.dice.u32(..).to_string());
        let dispatch = self.recent(self.model.dispatches.len(), 3);
        match self.dice.u8(..100) {
            _ if self.model.is_paused() && self.dice.bool() => {
                println!("{}", self.world.ctl(&["reload", "--yes"]).ok());
                self.model.wide = self.model.brief_is_wide;
            }
            0..9 => self.dispatch()?,
            9..55 => self.propose(dispatch?, path, &word)?,
            55..70 => self.settle(true)?,
            70..73 => self.settle(false)?,
            73..82 => self.undo()?,
            82..88 => {
                println!("the operator saves {path}");
                self.world.write(path, format!("text {word}"));
                self.model.files.insert(path, Some(format!("text {word}")));
            }
            88..90 => {
                let Dispatch { id, ended: false, .. } = &self.model.dispatches[dispatch?] else { return None };
                self.ask(json!({"kind": "end-dispatch", "dispatch_id": id}), true)?;
                self.model.dispatches[dispatch?].ended = true;
            }
            90..93 if !self.model.is_paused() => self.change_grant(),
            90..95 => {
                self.model.brief_is_wide ^= true;
                println!("the brief changes");
                self.world.write("brief.json", brief(self.model.brief_is_wide).to_string());
            }
            roll => {
                println!("a restart");
                if roll < 97 {
                    self.world.stop()
                } else {
                    self.world.kill()
                }
                self.world.start();
            }
        }
        Some(())
    }

    fn dispatch(&mut self) -> Option<()> {
        let agent = self.dice.choice(["coder", "coder", "producer"])?;
        let result = self.ask(json!({"kind": "issue-dispatch", "agent": agent}), true)?;
        let (nonce, id) = (text(&result, "nonce"), text(&result, "dispatch_id"));
        self.model.dispatches.push(Dispatch { nonce, id, agent, ..Dispatch::default() });
        Some(())
    }

    fn propose(&mut self, index: usize, path: &'static str, word: &str) -> Option<()> {
        let (by, verb) =
            (&self.model.dispatches[index], self.dice.choice([Verb::Write, Verb::Write, Verb::Edit, Verb::Delete])?);
        let base = match (self.dice.u8(..10), by.staged.get(path)) {
            (0, _) => None,
            (1, _) => Some("never there".into()),
            (2..7, Some((_, staged))) => staged.after.clone(),
            _ => self.model.file(path),
        };
        let mut artifact =
            self.world.proposal(&by.nonce, path, (verb == Verb::Write).then_some(&*format!("text {word}")));
        artifact["base_sha256"] = base.as_ref().map_or("absent".into(), sha256).into();
        if verb == Verb::Edit {
            (artifact["kind"], artifact["edits"]) =
                ("edit-proposal".into(), json!([{"old": "text", "new": format!("text {word}")}]));
        }
        let admitted = !by.ended && by.attempts < 4 * USES && !self.model.is_paused();
        let verdict = self.model.propose(by, verb, path, &base, word).filter(|_| admitted);
        let kind = if by.agent == "coder" { "stage-proposal" } else { "apply-proposal" };
        self.model.dispatches[index].attempts += u32::from(admitted);
        let result = self.ask(json!({"kind": kind, "artifact": artifact}), verdict.is_some())?;
        let ((change, lands), by) = (verdict?, &mut self.model.dispatches[index]);
        assert_eq!(result["written"], lands);
        by.uses += 1;
        by.staged.remove(path);
        if lands {
            self.model.grant.iter_mut().for_each(|(_, left)| *left -= u32::from(kind == "stage-proposal"));
            self.model.land(vec![change], &result);
        } else if change.before.is_some() || change.after.is_some() {
            by.staged.insert(path, (text(&result, "sid"), change));
        }
        Some(())
    }

    /// Approves or rejects most of one set.
    fn settle(&mut self, approve: bool) -> Option<()> {
        let waiting: Vec<_> =
            self.model.dispatches.iter().enumerate().filter(|(_, it)| !it.staged.is_empty()).collect();
        let (index, dispatch) = *self.dice.choice(&waiting[waiting.len().saturating_sub(2)..])?;
        let chosen = dispatch.staged.values().filter(|_| self.dice.u8(..5) > 0).cloned();
        let (sids, changes): (Vec<_>, Vec<_>) = chosen.unzip();
        let fits = |change: &Change| self.model.in_scope(change.path) && self.model.file(change.path) == change.before;
        let result = match approve {
            true => {
                self.ask(json!({"kind": "apply-set", "names": sids}), !sids.is_empty() && changes.iter().all(fits))?
            }
            false => self.ask(json!({"kind": "reject-set", "select": {"names": sids}}), !sids.is_empty())?,
        };
        self.model.dispatches[index].staged.retain(|_, (sid, _)| !sids.contains(sid));
        approve.then(|| self.model.land(changes, &result))
    }

    fn undo(&mut self) -> Option<()> {
        let index = self.recent(self.model.landed.len(), 5)?;
        let (row, Change { path, before, after }) = self.model.landed[index].clone();
        let result = self.ask(json!({"kind": "undo", "rows": [row]}), self.model.file(path) == after)?;
        self.model.land(vec![Change { path, before: after, after: before }], &result);
        Some(())
    }

    fn change_grant(&mut self) {
        let writes = self.dice.u32(u32::from(self.model.grant.is_none())..6);
        let ran = match writes {
            0 => self.world.ctl(&["revoke", "coder"]),
            _ => self.world.ctl(&["grant", "coder", "--yes", "--max-writes", &writes.to_string()]),
        };
        println!("{}", ran.ok());
        self.model.grant = (writes > 0).then_some((self.model.wide, writes));
    }

    fn compare(&self) {
        for path in PATHS {
            assert_eq!(fs::read_to_string(self.world.path(path)).ok(), self.model.file(path), "{path}");
        }
        if self.model.is_paused() {
            return;
        }
        let listing = self.world.send(json!({"kind": "list-staged"})).ok();
        let real =
            listing["staged"].as_array().unwrap().iter().map(|it| (text(it, "sid"), it["content_sha256"].clone()));
        let staged = self.model.dispatches.iter().flat_map(|dispatch| dispatch.staged.values());
        let expected = staged.map(|(sid, change)| (sid.clone(), json!(change.after.as_ref().map(sha256))));
        assert_eq!(real.collect::<BTreeMap<_, _>>(), expected.collect());
    }
}

#[test]
fn the_runner_follows_the_model() {
    let seeds = std::env::var("AGENTTEAMS_TEST_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    let (mut tally, mut direct_writes) = (BTreeMap::new(), 0);
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut game =
            Game { world: World::serving(&brief(false)), model: Model::default(), dice: Rng::with_seed(seed), tally };
        for _ in 0..STEPS {
            game.step();
            game.compare();
        }
        game.world.ctl(&["verify"]).ok();
        let landing = ["apply-proposal", "delete-proposal", "apply-staged", "apply-direct", "undo"];
        assert_eq!(landing.map(|action| game.world.rows(action).len()).iter().sum::<usize>(), game.model.landed.len());
        direct_writes += game.world.rows("apply-direct").len();
        tally = game.tally;
    }
    println!("{direct_writes} direct writes; {tally:?}");
    for kind in ["stage-proposal", "apply-proposal", "apply-set", "undo"] {
        assert!(
            [true, false].iter().all(|served| tally.contains_key(&(kind.into(), *served))),
            "{kind} is not covered"
        );
    }
    assert!(direct_writes > 0);
}
