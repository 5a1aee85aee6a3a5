use std::os::unix::fs::symlink;

use crate::support::{World, as_normal_user, assert_has, brief_running};

fn commit_all(world: &World, directory: &str) {
    world.git(&["-C", directory, "init", "-q"]);
    world.git(&["-C", directory, "add", "-A"]);
    world.git(&["-C", directory, "commit", "-qm", "start"]);
}

#[test]
fn git_works_with_a_modified_submodule_and_a_nested_repository() {
    as_normal_user(|| {
        let mut world = World::new();
        let library = world.outside("library");
        world.write(library.join("test.pem"), "tracked\n");
        commit_all(&world, library.to_str().unwrap());
        world.write("src/a", "old\n");
        world.write(".claude/settings.json", "{}");
        world.write(".claude/agents/coder.md", "an agent");
        world.git(&["init", "-q"]);
        world.git(&["-c", "protocol.file.allow=always", "submodule", "add", library.to_str().unwrap(), "logs"]);
        world.git(&["-C", "logs", "remote", "set-url", "origin", "https://me:TOKEN@example.com/library"]);
        world.enrol(&brief_running(&["git"]));
        commit_all(&world, ".");
        world.write("logs/test.pem", "modified\n");
        world.write("nested/b", "");
        commit_all(&world, "nested");
        world.start();

        let shell = world.shell();
        assert_eq!(shell.run(&["git", "status", "-s"]).ok(), world.git(&["status", "-s"]));
        shell.stage("src/a", "new\n");
        assert_has(shell.run(&["git", "diff", "--submodule=diff"]).ok(), "+modified");
        assert_has(shell.run(&["git", "diff"]).ok(), "-old\n+new");
        assert_eq!(shell.script("cat .claude/*.json .claude/agents/*; grep -rl TOKEN .git").stdout, "an agent");

        // What a command does to `.git` is dropped, and what the operator does shows at once.
        shell.script("git add -A 2>&1 && git branch mine").ok();
        world.git(&["branch", "config"]);
        assert_eq!(shell.script("git diff --cached --stat; git branch --list mine config").ok(), "  config\n");
    });
}

#[test]
fn git_works_in_a_linked_work_tree_and_shows_nothing_else_of_the_main_one() {
    let mut world = World::new();
    world.write("src/a", "old\n");
    commit_all(&world, ".");
    world.git(&["remote", "add", "origin", "https://me:TOKEN@example.com/a"]);
    world.write("private-notes", "");
    let (main, linked) = (world.root.clone(), world.home.join("linked, with: odd\\name"));
    world.git(&["worktree", "add", "-q", "--detach", linked.to_str().unwrap()]);
    world.root = linked;
    world.enrol(&brief_running(&["git", "ls"]));
    world.start();
    let shell = world.shell();
    shell.stage("src/a", "new\n");
    assert_eq!(shell.run(&["git", "status", "-s"]).ok(), " M src/a\n?? brief.json\n");
    assert_eq!(shell.run(&["git", "remote", "get-url", "origin"]).ok(), "https://example.com/a\n");
    assert_eq!(shell.run(&["ls", "-A", main.to_str().unwrap()]).ok(), ".git\n");
    shell.run(&["git", "add", "src/a"]).ok();
    assert_eq!(world.git(&["diff", "--cached"]) + &shell.run(&["git", "diff", "--cached"]).ok(), "");
}

#[test]
fn tracked_files_are_known_in_every_format_of_the_index() {
    for (format, change) in [
        ("sha1", "--index-version=2"),
        ("sha1", "--index-version=4"),
        ("sha1", "--split-index"),
        ("sha256", "--index-version=3"),
    ] {
        let world = World::serving(&brief_running(&[]));
        let long = format!("a/{}/one.pem", "n".repeat(200));
        [&long, "b/credentials/mod.py", "b/credentials/local", "b/two.key", "b/mine.key"]
            .iter()
            .for_each(|it| world.write(it, ""));
        world.git(&["init", "-q", "--object-format", format]);
        world.git(&["add", &long, "b/credentials/mod.py"]);
        world.git(&["add", "--intent-to-add", "b/two.key"]);
        world.git(&["update-index", change]);
        let (shell, list) = (world.shell(), "find a b -type f | sort");
        assert_eq!(shell.script(list).ok(), format!("{long}\nb/credentials/mod.py\nb/two.key\n"), "{format} {change}");
        if change != "--split-index" {
            world.git(&["rm", "-q", "--cached", &long, "b/two.key"]);
            assert_eq!(shell.script(list).ok(), "b/credentials/mod.py\n");
        }
    }
}

#[test]
fn dotfiles_that_are_links_work_and_no_placeholder_appears() {
    let mut world = World::new();
    for name in [".cache", ".cargo", ".local"] {
        std::fs::create_dir_all(world.outside(name).join("registry")).unwrap();
        symlink(world.outside(name), world.home.join(name)).unwrap();
    }
    world.write(world.home.join("dotfiles/env"), "secret");
    symlink(world.home.join("dotfiles/env"), world.path(".env")).unwrap();
    symlink("dangling", world.path(".mcp.json")).unwrap();
    let mut brief = brief_running(&[]);
    brief["protected_paths"] = serde_json::json!(["not/there", "src/nor-this"]);
    world.enrol(&brief);
    world.start();
    let before = world.run(&["ls", "-A"]).ok();
    assert_eq!(world.shell().script("touch ~/.cache/x ~/.cargo/registry/x; ls -A").ok(), "brief.json\n");
    assert_eq!(world.run(&["ls", "-A"]).ok(), before);
    assert!(!world.outside(".cache/x").exists() && !world.outside(".cargo/registry/x").exists());
}

#[test]
fn git_and_its_rules_work_in_a_folder_of_a_repository() {
    let mut world = World::new();
    world.write("app/src/a", "old\n");
    world.write("sibling/b", "");
    world.write(".gitignore", "/app/out\n");
    world.write(world.home.join(".config/git/ignore"), "*.mine\n");
    commit_all(&world, ".");
    world.root = world.path("app");
    world.write("brief.json", brief_running(&[]).to_string());
    world.ctl(&["init", "--yes", "--project", "."]).ok();
    world.start();
    let shell = world.shell();
    shell.stage("src/a", "new\n");
    assert_eq!(shell.script("touch out; git status -s; touch x.mine").ok(), " M src/a\n?? brief.json\n");
    assert_eq!(shell.script("ls ..").ok(), "app\n");

    world.write("../.gitignore", "*\n");
    world.shell().script("touch src/made").ok();
    assert_eq!(world.staged_paths(), ["src/a", "src/made"]);
}

#[test]
fn filters_work_and_copies_of_the_configuration_are_hidden() {
    let mut world = World::new();
    world.write(world.home.join("bin/shout"), "#!/bin/sh\ntr a-z A-Z");
    world.run(&["chmod", "755", world.home.join("bin/shout").to_str().unwrap()]).ok();
    world.add_to_path(&world.home.join("bin"));
    world.git(&["init", "-q"]);
    world.git(&["config", "filter.big.clean", "shout clean -- %f"]);
    world.git(&["config", "filter.blank.clean", "sed s/HUNTER2/x/"]);
    world.write(".gitattributes", "*.big filter=big\n");
    world.write("a.big", "lower");
    commit_all(&world, ".");
    ["config~", "#config#", ".config.swp"].iter().for_each(|name| world.write(format!(".git/{name}"), "HUNTER2"));
    world.enrol(&brief_running(&[]));
    world.start();
    assert_eq!(world.shell().script("touch a.big; git status -suno; grep -rl HUNTER2 .git; echo end").ok(), "end\n");
}
