//! Chooses the faults for a trial: every one, or a sample.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use fastrand::Rng;

use super::disk::{Effect, Loss};
use super::trace::Call;
use super::trial::{Moment, Trial};

/// The calls that go on failing when a disk stays broken. Answers, which may be on another, still get through.
const DURABLE_CALLS: [&str; 8] =
    ["pwrite64", "fsync", "fdatasync", "ftruncate", "fchmod", "renameat2", "mkdirat", "unlinkat"];

/// How many faults in a row are tried in every combination: 1 for the request's own steps, 2 for recovery too.
pub fn exhaustive_depth() -> usize {
    std::env::var("AGENTTEAMS_TEST_FAULTS").map_or(0, |depth| depth.parse().unwrap())
}

#[derive(Debug, Default)]
pub struct Counts {
    steps: usize,
    errors: usize,
    /// Runs in which an error hit some other call. They prove nothing and are not judged.
    missed: usize,
    recoveries: usize,
    checks: usize,
}

pub struct Sweep {
    trial: Trial,
    /// Whether the faults being chosen are the first or the second.
    depth: usize,
    dice: Rng,
    hasher: RandomState,
    seen: HashSet<u64>,
    counts: Counts,
}

impl Sweep {
    pub fn run(trial: Trial) -> Counts {
        let (start, (hasher, seen, counts)) = (trial.start.clone(), Default::default());
        let mut sweep = Self { trial, depth: 1, dice: Rng::with_seed(1), hasher, seen, counts };
        let steps = sweep.trial.trace(&start, &[]).unwrap();
        sweep.counts.steps = steps.len();
        let stops = sweep.stops(&steps);
        // A request that has just been answered has the most to lose.
        let answered = steps.iter().map(|it| &it.1).find(|moment| moment.told.is_some()).unwrap();
        sweep.check(&sweep.trial.cut_power(answered, Loss::Everything));
        sweep.some(12, stops.clone()).iter().for_each(|moment| sweep.check(moment));
        sweep.errors(&start, &steps, 4, true);
        let (pending, ledger) = (|it: &Moment| it.told.is_none(), sweep.trial.world.state("proposal-ledger.jsonl"));
        // After a power loss there is something to recover only if the ledger has changed.
        let rows = |it: &Moment| it.disk.image().remove(&ledger);
        let stops = stops.into_iter().filter(|it| pending(it) && (it.awaited || rows(it) != rows(&start))).collect();
        sweep.depth = 2;
        sweep.some(1 + 4 * exhaustive_depth(), stops).iter().for_each(|moment| sweep.recovery(moment));
        sweep.counts
    }

    fn some<T>(&mut self, count: usize, mut all: Vec<T>) -> Vec<T> {
        if self.depth > exhaustive_depth() {
            self.dice.shuffle(&mut all);
            all.truncate(count);
        }
        all
    }

    fn fingerprint(&self, moment: &Moment) -> u64 {
        self.hasher.hash_one((moment.disk.image(), moment.told.is_some()))
    }

    fn check(&mut self, moment: &Moment) {
        if self.seen.insert(self.fingerprint(moment)) {
            self.counts.checks += 1;
            self.trial.check(moment);
        }
    }

    /// The distinct states that a kill or a power loss after one of `steps` can leave.
    fn stops(&mut self, steps: &[(Call, Moment)]) -> Vec<Moment> {
        let mut stops: Vec<_> = steps.iter().map(|(_, moment)| moment.clone()).collect();
        for (_, moment) in steps {
            let losses = [Loss::Everything, Loss::Content, Loss::Random(self.dice.u64(..1000))];
            stops.extend(losses.map(|loss| self.trial.cut_power(moment, loss)));
        }
        let mut seen = HashSet::new();
        stops.retain(|moment| seen.insert(self.fingerprint(moment)));
        stops
    }

    /// Fails each step: once with ENOSPC, once with EIO and, if `lasting`, with EIO from there on.
    fn errors(&mut self, from: &Moment, steps: &[(Call, Moment)], sample: usize, lasting: bool) {
        let fail =
            |call: &Call, error: &str, end: &str| format!("{}:error={error}:when={}{end}", call.name, call.ordinal);
        let mut faults = Vec::new();
        // The loader opens files too, so an open cannot be aimed at. A file system without inodes tests those.
        for (at, (call, _)) in steps.iter().enumerate().filter(|(_, (call, _))| !call.name.starts_with("open")) {
            faults.extend(["ENOSPC", "EIO"].map(|error| (vec![fail(call, error, "")], false)));
            let from_here = |name: &str| {
                let next = steps[at..].iter().find(|(call, _)| call.name == name).map(|(call, _)| call.ordinal);
                let last = steps[..at].iter().rfind(|(call, _)| call.name == name).map(|(call, _)| call.ordinal);
                format!("{name}:error=EIO:when={}+", next.unwrap_or(last.unwrap_or(0) + 1))
            };
            faults.extend(
                (lasting && DURABLE_CALLS.contains(&&*call.name)).then(|| (DURABLE_CALLS.map(from_here).into(), true)),
            );
        }
        for (injections, lasts) in self.some(sample, faults) {
            let steps = self.trial.trace(from, &injections).filter(|steps| steps.iter().any(|(call, _)| call.injected));
            let Some((_, end)) = steps.as_ref().and_then(|steps| steps.last()) else {
                self.counts.missed += 1;
                continue;
            };
            self.counts.errors += 1;
            assert!(lasts || !self.trial.has_traces(end), "a refused write left something after {}", end.story);
            self.check(end);
            // A disk that takes no row cannot keep a refused request from coming back with the power.
            if !lasts {
                self.check(&self.trial.cut_power(end, Loss::Everything));
            }
            // A kill right after a failed sync leaves pages that can be read, but will never reach the disk.
            let failed = steps.iter().flatten().find(|(call, _)| call.injected && call.name == "fdatasync");
            if let Some((_, moment)) = failed.filter(|_| !lasts) {
                let (_, end) = self.trial.trace(moment, &[]).unwrap().pop().unwrap();
                self.check(&self.trial.cut_power(&end, Loss::Everything));
            }
        }
    }

    /// Faults in the start that follows a stop.
    fn recovery(&mut self, from: &Moment) {
        self.counts.recoveries += 1;
        let mut steps = self.trial.trace(from, &[]).unwrap();
        // What the first run left unsynced, the second must not rely on.
        self.check(&self.trial.cut_power(&steps.last().unwrap().1, Loss::Everything));
        steps.truncate(steps.iter().take_while(|(call, _)| !self.is_service(call)).count());
        let stops = self.stops(&steps);
        self.some(3, stops).iter().for_each(|moment| self.check(moment));
        if from.awaited {
            self.errors(from, &steps, 1, false);
        }
    }

    /// Whether a step is no longer recovery, but part of serving the request anew or of answering it.
    fn is_service(&self, call: &Call) -> bool {
        let starts =
            matches!(&call.effect, Some(Effect::Write(_, rows)) if rows.starts_with(br#"{"action": "write-start""#));
        starts
            || call.path.starts_with(self.trial.world.state("content"))
            || call.path.to_str().unwrap().contains(&self.trial.sent.id)
    }
}
