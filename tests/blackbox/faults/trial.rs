//! One request, served again and again from different disks, and what must hold each time.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::disk::{Disk, Effect, Image, Loss, NOT_MODELLED};
use super::trace::{Call, Traced};
use crate::support::{Sent, World, text, wait_until};

const QUEUES: [&str; 2] = [".agentteams-queue/requests", ".agentteams-queue/mcp-requests"];
const RESULTS: [&str; 2] = [".agentteams-status/results", ".agentteams/queue-results"];
/// Refusals that do not say that nothing happened.
const OPEN_VERDICTS: [&str; 3] = ["log` shows whether", "hand out the nonce", "its output is lost"];
/// Refusals that a crash alone can cause.
const AFTER_A_CRASH: [&str; 3] = ["hand out the nonce", "its output is lost", "stopped while the command ran"];

/// A state of the disk, and how it came about.
#[derive(Clone)]
pub struct Moment {
    pub disk: Disk,
    pub story: String,
    /// The answer, if the client could have read it by then.
    pub told: Option<Value>,
    /// Whether a client could still be waiting.
    pub awaited: bool,
}

/// All that the request changes. Approving what is staged and undoing what landed shows that stored content is there.
#[derive(Debug, Default, PartialEq)]
struct Outcome {
    rows: usize,
    files: Vec<String>,
    once_undone: Vec<String>,
    once_approved: Vec<String>,
    writes_left: Value,
}

pub struct Trial {
    pub world: World,
    pub sent: Sent,
    /// Of the rows that the request adds if it takes effect.
    action: &'static str,
    pub start: Moment,
    absent: Outcome,
    whole: Outcome,
}

impl Trial {
    /// `ask` queues the request, while the runner is stopped.
    pub fn new(mut world: World, action: &'static str, ask: impl FnOnce(&World) -> Sent) -> Self {
        world.stop();
        let idle = Disk::read(&roots(&world));
        let sent = ask(&world);
        let start = Moment { disk: Disk::read(&roots(&world)), story: action.into(), told: None, awaited: true };
        let mut trial = Self { world, sent, action, start, absent: Outcome::default(), whole: Outcome::default() };
        trial.restart(&idle);
        trial.absent = trial.outcome();
        let answer = trial.restart(&trial.start.disk.clone()).unwrap();
        trial.whole = trial.outcome();
        assert!(answer["ok"] == true && trial.whole.rows > 0, "{answer}");
        trial
    }

    fn answer_files(&self) -> impl Iterator<Item = PathBuf> {
        let file = |(folder, end)| self.world.path(&format!("{folder}/{}.{end}", self.sent.id));
        RESULTS.into_iter().zip(["sealed", "json"]).map(file)
    }

    /// The power fails. Clients end with it, and the harder case is that their answers go too.
    pub fn cut_power(&self, moment: &Moment, loss: Loss) -> Moment {
        let (mut disk, story) = (moment.disk.after(loss), format!("{}, power loss ({loss:?})", moment.story));
        self.answer_files().for_each(|file| _ = disk.apply(&file, &Effect::Remove));
        Moment { disk, story, told: moment.told.clone(), awaited: false }
    }

    /// Runs the runner from `from` under strace. Gives its storage steps, each with the moment after it, or `None`
    /// if an injection hit a call that is not a storage step.
    pub fn trace(&mut self, from: &Moment, injections: &[String]) -> Option<Vec<(Call, Moment)>> {
        self.world.kill();
        from.disk.restore();
        let mut traced = Traced::start(&self.world, injections);
        let is_answer = |path: &Path| RESULTS.iter().any(|folder| path.starts_with(self.world.path(folder)));
        wait_until(&format!("an answer after {}", from.story), || {
            let kept_back = |it: &Call| it.injected && is_answer(&it.path);
            self.sent.poll().is_some()
                || traced.has_ended()
                || (!injections.is_empty() && traced.threads().iter().flatten().any(kept_back))
        });
        let (clean, threads) = (traced.stop(), traced.threads());
        let is_stray = |it: &Call| it.injected && !it.path.starts_with(&self.world.home);
        if threads.iter().flatten().any(is_stray) {
            return None;
        }
        assert!(clean, "the runner did not stay up after {} and {injections:?}", from.story);

        let (mut now, mut steps, answer) = (from.clone(), Vec::new(), self.sent.poll());
        let story = format!("{}, a start {}", from.story, injections.join(" "));
        for call in threads.into_iter().flatten() {
            if call.effect.as_ref().and_then(|effect| now.disk.apply(&call.path, effect)).is_none() && !call.injected {
                continue;
            }
            let file = call.path.file_name().unwrap().display();
            now.story = format!("{story} up to {} #{} on {file}", call.name, call.ordinal);
            if self.answer_files().any(|file| now.disk.has(&file)) {
                now.told = now.told.or(answer.clone());
            }
            steps.push((call, now.clone()));
        }
        let (model, real) = (now.disk.image(), Disk::read(&roots(&self.world)).image());
        let wrong = model.keys().chain(real.keys()).find(|path| model.get(*path) != real.get(*path));
        assert_eq!(wrong, None, "the trace missed a storage step of {story}");
        Some(steps)
    }

    /// Starts the runner on `disk`, and gives the request's answer once it has left the queue.
    pub fn restart(&mut self, disk: &Disk) -> Option<Value> {
        self.world.kill();
        disk.restore();
        self.world.start();
        wait_until("the request to leave the queue", || {
            let marked = self.sent.file.with_extension("ready").exists()
                || self.sent.file.starts_with(self.world.path(QUEUES[1]));
            !marked || !self.sent.file.exists()
        });
        self.sent.poll()
    }

    pub fn check(&mut self, moment: &Moment) {
        let (answer, story) = (self.restart(&moment.disk), &moment.story);
        assert!(answer.is_some() || !moment.awaited, "no answer after {story}");
        let outcome = self.outcome();
        let happened = outcome.rows > 0;
        assert_eq!(&outcome, if happened { &self.whole } else { &self.absent }, "after {story}");
        let says = |answer: &Value, parts: &[&str]| parts.iter().any(|it| answer["error"].to_string().contains(it));
        for answer in moment.told.iter().chain(&answer) {
            let agrees = answer["ok"] == happened || says(answer, &OPEN_VERDICTS);
            assert!(agrees, "the ledger contradicts {answer} after {story}");
        }
        if let Some(answer) = answer.filter(|_| !story.contains("error=")) {
            assert!(answer["ok"] == true || says(&answer, &AFTER_A_CRASH), "{answer} after {story}");
        }
        let known = |name: &str| {
            name.starts_with("proposal-ledger.")
                || name.starts_with("torn-")
                || name == "content"
                || NOT_MODELLED.contains(&name)
        };
        let mut names = fs::read_dir(self.world.state("")).unwrap().map(|it| it.unwrap().file_name());
        assert_eq!(names.find(|name| !known(name.to_str().unwrap())), None, "left behind after {story}");
    }

    /// Like [`Self::check`], where the operator saves `path` before the restart.
    pub fn check_with_edit(&mut self, moment: &Moment, path: &str) {
        self.world.kill();
        moment.disk.restore();
        self.world.write(path, "the operator's");
        let answer = self.restart(&Disk::read(&roots(&self.world))).unwrap();
        let (happened, story) = (self.rows() > 0, format!("{}, then an edit of {path}", moment.story));
        assert_eq!(self.world.read(path), "the operator's", "after {story}");
        assert_eq!(answer["ok"], happened, "{answer} after {story}");
        let others = |files: &[String]| files.iter().filter(|it| !it.starts_with(path)).cloned().collect::<Vec<_>>();
        let expected = if happened { &self.whole.files } else { &self.absent.files };
        assert_eq!(others(&self.files()), others(expected), "after {story}");
    }

    /// Whether the request was refused outright, yet the project is not as it was.
    pub fn has_traces(&self, moment: &Moment) -> bool {
        let source = |disk: &Disk| -> Image {
            disk.image().into_iter().filter(|it| it.0.starts_with(self.world.path("src"))).collect()
        };
        let refused = |told: &Value| told["ok"] == false && !told["error"].to_string().contains(OPEN_VERDICTS[0]);
        moment.told.as_ref().is_some_and(refused) && source(&moment.disk) != source(&self.start.disk)
    }

    fn rows(&self) -> usize {
        self.world.rows(self.action).iter().filter(|row| row["request"] == self.sent.id).count()
    }

    fn files(&self) -> Vec<String> {
        let describe = |(path, file): (PathBuf, Option<(u32, Vec<u8>)>)| {
            let (path, (mode, bytes)) = (path.strip_prefix(&self.world.root).unwrap().display(), file?);
            Some(format!("{path} {mode:o} {}", bytes.escape_ascii()))
        };
        Disk::read(&[self.world.path("src")]).image().into_iter().filter_map(describe).collect()
    }

    fn outcome(&self) -> Outcome {
        let ask = |request| self.world.send(request);
        let verdict = ask(json!({"kind": "verify-ledger"})).ok();
        assert_eq!(verdict["problems"], json!([]));
        let (rows, files) = (self.rows(), self.files());
        let writes_left = ask(json!({"kind": "status"})).ok()["grants"][0]["writes_left"].clone();
        let ledger = self.world.read(self.world.state("proposal-ledger.jsonl"));
        let ours =
            |line: &str| line.contains(&self.sent.id) && line.contains(&format!(r#""action": "{}""#, self.action));
        let numbers: Vec<_> = (1..).zip(ledger.lines()).filter(|(_, line)| ours(line)).map(|it| it.0).collect();
        let staged = ask(json!({"kind": "list-staged"})).ok()["staged"].take();
        let sids: Vec<_> = staged.as_array().unwrap().iter().map(|entry| text(entry, "sid")).collect();
        let files_after = |request, needed: bool| {
            needed.then(|| ask(request).answer());
            self.files()
        };
        let once_undone = files_after(json!({"kind": "undo", "rows": numbers}), files != self.absent.files && rows > 0);
        let once_approved = files_after(json!({"kind": "apply-set", "names": sids}), !sids.is_empty());
        Outcome { rows, files, once_undone, once_approved, writes_left }
    }
}

fn roots(world: &World) -> Vec<PathBuf> {
    ["src"].iter().chain(&QUEUES).chain(&RESULTS).map(|path| world.path(path)).chain([world.state("")]).collect()
}
