//! The runner under load, and how cost grows with size.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::measure::{Samples, bounded, memory, race, row, time};
use crate::support::{World, text};

/// Ten times the size may take ten times as long, and a fifth more for noise.
const IN_PROPORTION: Option<f64> = Some(12.0);

pub fn run() {
    growth();
    bursts();
    crowd();
}

fn growth() {
    let world = World::usual();
    let (coder, producer) = (world.dispatch("coder"), world.dispatch("producer"));
    for (usual, runs) in [(10, 200), (400, 20)] {
        let contents = [10 * usual, usual].map(|kibibytes: usize| "let a = \"é\\n\";\n".repeat(kibibytes * 64));
        let write = |which: usize, run| {
            drop(world.apply(&producer, &format!("src/{usual}-{which}-{run}"), &contents[which]).ok())
        };
        let [large, small] = race(runs, [&mut |run| write(0, run), &mut |run| write(1, run)]);
        row(
            &format!("apply of {} KiB", 10 * usual),
            large.median(),
            &format!("{usual} KiB"),
            small.median(),
            IN_PROPORTION,
        );
    }
    let approve = |files: usize| {
        let set = |run| {
            let sent: Vec<_> =
                (0..files).map(|file| world.stage(&coder, &format!("src/set-{files}-{run}/{file}"), "a")).collect();
            let names: Vec<_> = sent.iter().map(|sent| text(&sent.ok(), "sid")).collect();
            time(|| world.send(json!({"kind": "apply-set", "names": names})).ok())
        };
        (0..9).map(set).collect::<Samples>().median()
    };
    row("approval of a set of 200 files", approve(200), "20 files", approve(20), IN_PROPORTION);
}

/// Gives the time to answer the whole burst, and that of a neighbour's staged writes meanwhile.
fn burst(world: &World, neighbour: &World, requests: usize) -> (Duration, Samples) {
    let (nonce, mut writes) = (neighbour.dispatch("coder"), Vec::new());
    world.signal(Signal::STOP);
    let last = (0..requests).map(|_| world.send_bytes(b"junk")).reduce(|_, next| next).unwrap();
    world.signal(Signal::CONT);
    let whole = time(|| {
        while writes.is_empty() || last.file.exists() {
            writes.push(time(|| neighbour.stage(&nonce, "src/a", "a").ok()));
        }
    });
    (whole, writes.into_iter().collect())
}

fn bursts() {
    let world = World::usual();
    let neighbour = world.beside(&World::usual_brief());
    let nonce = neighbour.dispatch("coder");
    let [calm] = race(200, [&mut |_| drop(neighbour.stage(&nonce, "src/a", "a").ok())]);
    let ((small, _), (large, meanwhile)) = (burst(&world, &neighbour, 10_000), burst(&world, &neighbour, 100_000));
    row("burst of 100,000 bad requests", large, "10,000", small, IN_PROPORTION);
    row("staged write in another project meanwhile", meanwhile.median(), "with no burst", calm.median(), None);
    bounded("the runner's peak memory in the burst", memory(world.runner_pid(), "VmHWM"), "MiB", 64.0);
}

fn crowd() {
    let first = World::usual();
    let others: Vec<_> = (1..20).map(|_| first.beside(&World::usual_brief())).collect();
    let writes = |agents: usize| {
        let worlds = [&first].into_iter().chain(&others).cycle().take(agents);
        let senders: Vec<_> = worlds.map(|world| (world, world.dispatch("coder"))).collect();
        time(|| {
            std::thread::scope(|scope| {
                for (world, nonce) in &senders {
                    scope.spawn(move || (0..6400 / agents).for_each(|_| drop(world.stage(nonce, "src/a", "a").ok())));
                }
            })
        })
    };
    row("6,400 staged writes by 64 agents on 20 projects", writes(64), "by one agent", writes(1), Some(1.0));
    bounded("the runner's peak memory with 20 projects", memory(first.runner_pid(), "VmHWM"), "MiB", 64.0);
}
