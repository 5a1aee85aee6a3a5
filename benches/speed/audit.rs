//! The audit of a large team, as a whole process.

use crate::measure::{finish, race, row};
use crate::support::{World, binary};

const AGENTS: usize = 1000;

pub fn run() {
    let (world, mut brief) = (World::new(), World::usual_brief());
    brief["privilege_profile"] = "confined".into();
    world.write("brief.json", brief.to_string());
    let body = "Read the change, then say what is wrong with it and how to mend it.\n".repeat(45);
    for number in 0..AGENTS {
        // An unquoted colon is common, and takes a second reading.
        let description = ["Reviews the changes to one area of the code", "Use when: one area has changed"][number % 2];
        let keys =
            format!("name: agent-{number}\ndescription: {description}\ntools: Read, Grep, Edit\nmodel: inherit\n");
        world
            .write(format!(".claude/agents/area-{}/agent-{number}.md", number % 10), format!("---\n{keys}---\n{body}"));
    }
    world.ctl(&["narrow", "--write"]).ok();
    let mut audit = |_| finish(world.command(binary("agentteams-ctl")).arg("audit"));
    let [ours, floor] = race(100, [&mut audit, &mut |_| finish(&mut world.command("/usr/bin/true"))]);
    row("audit of 1,000 agents of 4 KiB", ours.median(), "/usr/bin/true", floor.median(), Some(50.0));
}
