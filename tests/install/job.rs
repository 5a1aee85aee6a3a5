//! What a user does with a fresh installation.

use serde_json::json;

use crate::support::{World, assert_has, binary, text, wait_until};

/// Enrols a repository, has an agent write and test a file, and approves it.
pub fn main_job() -> World {
    let (world, mut brief) = (World::in_session(), World::usual_brief());
    brief["agent_policies"]["coder"]["commands"] = json!([{"prefix": ["cat"], "args": "any"}]);
    world.git(&["init"]);
    world.enrol(&brief);
    world.ctl(&["install-service"]).ok();
    let started = world.run(&["systemctl", "--user", "show", "--property=ExecStart", "agentteams-runner"]).ok();
    assert_has(started, &format!("path={} ;", binary("agentteams-runner").display()));
    world.ctl(&["doctor"]).ok();

    let (nonce, mut mcp) = (world.dispatch("coder"), world.mcp("coder"));
    let write = json!({"dispatch": nonce, "path": "src/a.txt", "content": "hello\n", "base_sha256": "absent", "rationale": "a test"});
    let sid = text(&mcp.ok("write_file", write), "sid");
    let ran = mcp.ok("run_command", json!({"dispatch": nonce, "argv": ["cat", "src/a.txt"], "purpose": "a test"}));
    assert_eq!(ran["stdout"], "hello\n");
    assert_eq!(world.base("src/a.txt"), "absent");
    world.ctl(&["staged", "approve", &sid]).ok();
    assert_eq!(world.read("src/a.txt"), "hello\n");
    world.ctl(&["verify"]).ok();
    let journal = ["journalctl", "--user-unit", "agentteams-runner", "--output=json"];
    wait_until("the row in the journal", || world.run(&journal).stdout.contains("src/a.txt"));

    world.run(&["systemctl", "--user", "stop", "agentteams-runner"]).ok();
    let name = "dev.agentteams.Runner1";
    let activated = world.run(&["busctl", "--user", "call", name, "/dev/agentteams/Runner1", name, "Status"]);
    assert_has(activated.ok(), "serving");
    world
}

pub fn uninstall(world: &World) {
    world.ctl(&["uninstall"]).ok();
    for question in ["is-active", "is-enabled"] {
        assert_ne!(world.run(&["systemctl", "--user", question, "agentteams-runner"]).code, 0, "{question}");
    }
    assert_eq!(world.run(&["ls", "-A"]).ok(), ".git\nbrief.json\nsrc\n");
    world.ctl(&["verify"]).ok();
}
