use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::{at_each_abi, only_outside};
use crate::support::{World, as_normal_user, brief_running};

#[test]
fn a_command_cannot_read_keys_state_queue_or_credentials() {
    as_normal_user(|| {
        at_each_abi(|mut world, _| {
            let in_project = [".env", "a/b/c/.env.local", "node_modules/x/.npmrc", "deploy/.ssh/config", ".mcp.json"];
            let in_home = [".ssh/id_ed25519", "notes.txt", ".cache/other-tool/token", ".nvm/.npmrc"];
            in_project.iter().for_each(|path| world.write(path, "dummy"));
            in_home.iter().for_each(|path| world.write(world.home.join(path), "dummy"));
            symlink(world.home.join(".ssh/id_ed25519"), world.path("shortcut")).unwrap();
            world.write(".env.example", "open");
            world.git(&["init", "-q"]);
            world.git(&["remote", "add", "origin", "https://me:DUMMY@example.com/a.git"]);
            world.git(&["config", "http.extraheader", "Authorization: DUMMY"]);
            world.enrol(&brief_running(&[]));
            world.start();
            let shell = world.shell();
            let ours = [
                world.config("keys/proposal-ledger.key"),
                world.state("proposal-ledger.jsonl"),
                world.path("shortcut"),
            ];
            for path in
                in_project.map(|it| world.path(it)).into_iter().chain(in_home.map(|it| world.home.join(it))).chain(ours)
            {
                only_outside(&world, &shell, &format!("cat '{}'", path.display()));
            }
            for script in
                ["ls .agentteams-queue/requests", "ls .agentteams-status", "ls .agentteams", "grep DUMMY .git/config"]
            {
                only_outside(&world, &shell, script);
            }
            assert_eq!(
                shell.script("cat .env.example; git remote get-url origin").ok(),
                "openhttps://example.com/a.git\n"
            );
        });
    });
}

#[test]
fn the_list_of_hidden_files_follows_the_disk() {
    as_normal_user(|| {
        let world = World::serving(&brief_running(&[]));
        let shell = world.shell();
        let shown = || shell.script("grep -rl dummy . | sort").ok();
        world.write("a/plain", "dummy");
        assert_eq!(shown(), "./a/plain\n");

        fs::rename(world.path("a/plain"), world.path("a/.env")).unwrap();
        world.write(world.outside("incoming/deep/er/.env"), "dummy");
        fs::rename(world.outside("incoming"), world.path("b")).unwrap();
        assert_eq!(shown(), "");

        // Two directories trade places, and each then gets a file under its new name.
        [("a", "c"), ("b", "a"), ("c", "b")]
            .iter()
            .for_each(|(from, to)| fs::rename(world.path(from), world.path(to)).unwrap());
        assert_eq!(shown(), "");
        ["a/deep/x.key", "b/y.key"].iter().for_each(|path| world.write(path, "dummy"));
        assert_eq!(shown(), "");

        // More events than the kernel's queue holds.
        let limit: usize = world.read("/proc/sys/fs/inotify/max_queued_events").trim().parse().unwrap();
        (0..limit.min(100_000) / 2).for_each(|number| world.write(format!("b/{}", number % 2), "x"));
        (0..limit.min(100_000) / 2).for_each(|number| world.write(format!("b/{}", number % 2), "xx"));
        world.write("b/late.pem", "dummy");
        fs::rename(world.path("b/.env"), world.path("b/plain")).unwrap();
        assert_eq!(shown(), "./b/plain\n");

        world.write("shut/.env", "dummy");
        world.run(&["chmod", "100", "shut"]).ok();
        only_outside(&world, &shell, "cat shut/.env");
    });
}

/// Root owns the system's files and needs no capability to change them, so this also runs as the current user.
fn cannot_change_the_host() {
    at_each_abi(|mut world, _| {
        let targets = ["data/file", ".pyenv/file", "bin/file"].map(|path| world.home.join(path));
        targets.iter().for_each(|path| world.write(path, "as it was"));
        world.write("src/file", "as it was");
        world.add_to_path(&world.home.join("bin"));
        let mut brief = brief_running(&[]);
        brief["agent_policies"]["coder"]["read"] = json!(["~/data"]);
        world.enrol(&brief);
        world.start();
        let shell = world.shell();
        for path in targets.iter().map(|path| path.display()) {
            assert_eq!(shell.script(&format!("cat {path}")).ok(), "as it was");
            for change in ["chmod 600", "touch", "truncate -s 0", "rm"] {
                only_outside(&world, &shell, &format!("{change} {path}"));
            }
        }
        let writable =
            shell.script("awk '$6 ~ /^rw/ { print $5 }' /proc/self/mountinfo | grep -E '^/($|usr|etc|proc|dev/null)'");
        assert_eq!(writable.stdout, "");

        let before = world.run(&["stat", "-c", "%a %y %s", "src/file", "src", "brief.json"]).ok();
        shell.script("chmod 600 src/file brief.json; chmod 700 src; touch src/file ~/stray /tmp/stray").ok();
        assert_eq!(world.run(&["stat", "-c", "%a %y %s", "src/file", "src", "brief.json"]).ok(), before);
        assert!(!world.home.join("stray").exists());
        assert_eq!(shell.script("ls /tmp ~").ok().matches("stray").count(), 0);
    });
}

#[test]
fn a_command_cannot_change_anything_outside_its_view() {
    cannot_change_the_host();
}

#[test]
fn a_normal_users_command_cannot_either() {
    as_normal_user(cannot_change_the_host);
}

#[test]
fn a_read_path_that_leads_to_the_keys_is_refused() {
    let mut brief = brief_running(&[]);
    brief["agent_policies"]["coder"]["read"] = json!(["~/data"]);
    let world = World::serving(&brief);
    world.shell().script("true").ok();
    symlink(world.config("keys"), world.home.join("data")).unwrap();
    world.shell().send_script("ls ~/data").refused("agents must not reach");
}
