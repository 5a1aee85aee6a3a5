//! Sampling and printing.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub use crate::support::memory;

/// Sorted times.
pub struct Samples(Vec<Duration>);

impl Samples {
    pub fn median(&self) -> Duration {
        self.0[self.0.len() / 2]
    }

    pub fn p99(&self) -> Duration {
        self.0[self.0.len() * 99 / 100]
    }
}

impl FromIterator<Duration> for Samples {
    fn from_iter<I: IntoIterator<Item = Duration>>(times: I) -> Self {
        let mut times: Vec<_> = times.into_iter().collect();
        times.sort();
        Self(times)
    }
}

pub fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Runs the rivals in turns, so that a slow moment of the machine hits them all. Each gets the number of its run.
pub fn race<const N: usize>(runs: usize, mut rivals: [&mut dyn FnMut(usize); N]) -> [Samples; N] {
    let (warm_up, turn) = (runs.div_ceil(10), runs.div_ceil(20));
    let mut times = [const { Vec::new() }; N];
    for first in (0..warm_up + runs).step_by(turn) {
        for (rival, times) in rivals.iter_mut().zip(&mut times) {
            times.extend((first..(first + turn).min(warm_up + runs)).map(|run| time(|| rival(run))));
        }
    }
    times.map(|times| times.into_iter().skip(warm_up).collect())
}

/// Runs a whole process, which must succeed, and drops its output.
pub fn finish(command: &mut Command) {
    assert!(command.stdin(Stdio::null()).stdout(Stdio::null()).status().unwrap().success(), "{command:?}");
}

/// Prints a time beside its baseline. The target is met at `at_most` times the baseline.
pub fn row(work: &str, ours: Duration, baseline: &str, theirs: Duration, at_most: Option<f64>) {
    let ratio = ours.as_secs_f64() / theirs.as_secs_f64();
    let verdict = at_most.map_or(String::new(), |limit| format!("target {limit}x: {}", verdict(ratio <= limit)));
    println!("  {work:<52} {:>11} | {baseline:<44} {:>11} | {ratio:>6.2}x  {verdict}", millis(ours), millis(theirs));
}

/// Prints a figure that has a fixed limit in place of a baseline.
pub fn bounded(work: &str, figure: f64, unit: &str, at_most: f64) {
    println!(
        "  {work:<52} {:>11} | target {at_most} {unit}: {}",
        format!("{figure:.1} {unit}"),
        verdict(figure <= at_most)
    );
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

fn millis(time: Duration) -> String {
    format!("{:.3} ms", time.as_secs_f64() * 1000.0)
}

/// Installs a peer from npm under the build directory, once, and gives the path of its program.
pub fn npm_program(package: &str, program: &str) -> Option<PathBuf> {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("peers");
    let path = prefix.join("node_modules/.bin").join(program);
    if !path.exists() {
        let _ = Command::new("npm").args(["install", "--silent", package, "--prefix"]).arg(&prefix).status();
    }
    path.exists().then_some(path).or_else(|| {
        println!("  SKIPPED: npm could not install {package}");
        None
    })
}
