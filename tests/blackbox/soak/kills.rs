//! SIGKILL at random moments, under concurrent clients and an operator who edits the same files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Child;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{assert_rows_explain_files, assert_sound};
use crate::support::{Sent, World, assert_has, binary, sha256, text, wait_for, wait_until};

const CLIENTS: usize = 16;
/// Each round has a new project, so that a start stays short and the kills find the runner at work.
const KILLS_PER_ROUND: u64 = 25;
const SHARED: [&str; 2] = ["src/shared/a", "src/shared/b"];

struct Runner(Child);

impl Runner {
    fn start(world: &World) -> Self {
        let log = File::create(world.outside("runner.log")).unwrap();
        Self(world.command(binary("agentteams-runner")).stderr(log).spawn().unwrap())
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

struct Client<'a> {
    world: &'a World,
    answers: usize,
    /// The requests that it was told had landed, once for each file.
    landed: Vec<String>,
}

impl Client<'_> {
    /// Polls at leisure, because sixteen busy loops would starve the runner.
    fn answer(&mut self, sent: &Sent) -> Value {
        wait_for("an answer", || {
            sleep(Duration::from_millis(5));
            sent.poll()
        });
        self.answers += 1;
        sent.answer()
    }

    fn ok(&mut self, sent: &Sent) -> Value {
        let mut answer = self.answer(sent);
        assert_eq!(answer["ok"], true, "{answer}");
        answer["result"].take()
    }

    fn dispatch(&mut self, agent: &str) -> String {
        loop {
            let answer = self.answer(&self.world.send(json!({"kind": "issue-dispatch", "agent": agent})));
            match answer["error"].as_str() {
                Some(error) => assert_has(error, "dispatch again"),
                None => return text(&answer["result"], "nonce"),
            }
        }
    }

    fn apply(&mut self, nonce: &str, path: &str, content: &str) {
        let sent = self.world.apply(nonce, path, content);
        self.ok(&sent);
        assert_eq!(self.world.read(path), content);
        self.landed.push(sent.id);
    }

    fn stage_and_approve(&mut self, nonce: &str, paths: [String; 3], content: &str) {
        let sids = paths
            .each_ref()
            .map(|path| self.world.stage(nonce, path, content))
            .map(|sent| text(&self.ok(&sent), "sid"));
        let sent = self.world.send(json!({"kind": "apply-set", "names": sids}));
        self.ok(&sent);
        paths.iter().for_each(|path| assert_eq!(self.world.read(path), content));
        self.landed.extend(paths.map(|_| sent.id.clone()));
    }

    /// Adds a line to whatever the file holds. Only this may be refused.
    fn append(&mut self, nonce: &str, path: &str, line: &str) {
        let before = self.world.read(path);
        let mut artifact = self.world.proposal(nonce, path, Some(&format!("{before}{line}")));
        artifact["base_sha256"] = sha256(before).into();
        let sent = self.world.send(json!({"kind": "apply-proposal", "artifact": artifact}));
        match self.answer(&sent)["error"].as_str() {
            Some(error) => assert_has(error, "stale base"),
            None => self.landed.push(sent.id),
        }
    }

    fn work(mut self, number: usize, over: &AtomicBool) -> Self {
        let nonce = self.dispatch(if number.is_multiple_of(4) { "coder" } else { "producer" });
        for content in (0..).map(|turn| format!("{number}.{turn}\n")).take_while(|_| !over.load(Relaxed)) {
            match number % 4 {
                0 => self.stage_and_approve(
                    &nonce,
                    ["a", "b", "deep/c"].map(|name| format!("src/{number}/{name}")),
                    &content,
                ),
                1 => self.append(&nonce, SHARED[number / 4 % 2], &content),
                _ => self.apply(&nonce, &format!("src/own/{number}"), &content),
            }
        }
        self
    }
}

/// Saves the shared files again and again. Agents only append, so each save must stay at the top until the next.
fn operate(world: &World, over: &AtomicBool) -> usize {
    let mut saves = 0;
    while !over.load(Relaxed) {
        saves += 1;
        let (path, content) = (SHARED[saves % 2], format!("save {saves}\n"));
        fs::write(world.path("saving"), &content)
            .and_then(|()| fs::rename(world.path("saving"), world.path(path)))
            .unwrap();
        sleep(Duration::from_millis(saves as u64 * 37 % 150));
        wait_until(&format!("{path} to keep the operator's save"), || world.read(path).starts_with(&content));
    }
    saves
}

/// Sets the flag on a panic too, so that the scope's threads end.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn round(seed: u64, kills: u64) -> [(&'static str, usize); 6] {
    let (mut world, mut dice, over) = (World::usual(), Rng::with_seed(seed), &AtomicBool::new(false));
    SHARED.iter().for_each(|path| world.write(path, ""));
    world.stop();
    let (world, ledger) = (&world, world.state("proposal-ledger.jsonl"));
    let length = || ledger.metadata().unwrap().len();
    scope(|scope| {
        let finish = Finish(over);
        let client = move |number| Client { world, answers: 0, landed: Vec::new() }.work(number, over);
        let clients: Vec<_> = (0..CLIENTS).map(|number| scope.spawn(move || client(number))).collect();
        let (operator, mut start_time) = (scope.spawn(move || operate(world, over)), Duration::ZERO);
        for _ in 0..kills {
            let (before, began, mut runner) = (length(), Instant::now(), Runner::start(world));
            let grow = |bytes: u64| {
                wait_until("new rows", || length() > before + bytes || clients.iter().any(|it| it.is_finished()));
            };
            // One kill in five falls somewhere in the start, and so in recovery.
            if dice.u8(..5) == 0 {
                sleep(start_time.mul_f64(1.2 * dice.f64()));
            } else {
                grow(0);
                start_time = began.elapsed();
                grow(dice.u64(..60_000));
                sleep(Duration::from_micros(dice.u64(..5000)));
            }
            assert_eq!(runner.0.try_wait().unwrap(), None, "the runner ended by itself");
        }
        let _runner = Runner::start(world);
        drop(finish);
        let clients: Vec<_> = clients.into_iter().map(|client| client.join().unwrap()).collect();
        let saves = operator.join().unwrap();

        assert_sound(world);
        let mut rows = [world.rows("apply-proposal"), world.rows("apply-staged")].concat();
        let mut recorded: Vec<_> = rows.iter().map(|row| text(row, "request")).collect();
        let mut told: Vec<_> = clients.iter().flat_map(|client| client.landed.clone()).collect();
        recorded.sort();
        told.sort();
        assert_eq!(recorded, told);
        rows.retain(|row| !SHARED.contains(&&*text(row, "path")));
        assert_rows_explain_files(world, &rows);
        assert_eq!(world.staged(), [] as [Value; 0]);
        let taken_back =
            world.rows("write-abort").into_iter().filter(|row| text(row, "reason").contains("runner stopped"));
        [
            ("kills", kills as usize),
            ("answers", clients.iter().map(|client| client.answers).sum()),
            ("files written", told.len()),
            ("writes taken back", taken_back.count()),
            ("ledger repairs", world.rows("repair").len()),
            ("operator's saves", saves),
        ]
    })
}

#[test]
fn nothing_is_lost_or_done_twice() {
    let kills = std::env::var("AGENTTEAMS_TEST_KILLS").map_or(50, |kills| kills.parse().unwrap());
    let mut totals = BTreeMap::<_, usize>::new();
    for done in (0..kills).step_by(KILLS_PER_ROUND as usize) {
        for (what, count) in round(done, KILLS_PER_ROUND.min(kills - done)) {
            *totals.entry(what).or_default() += count;
        }
    }
    println!("{totals:?}");
    assert!(totals["files written"] > 0);
}
