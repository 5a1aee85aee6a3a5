//! Real tools, for an unprivileged user under the real unit, with nothing in the brief but their names.

use std::fs;

use crate::support::{World, assert_has, brief_running, skip, under_user_manager, with_rust};

/// The test passes on disk, fails with `broken` staged, and passes again with that undone by a further edit.
fn edit_and_test(world: &World, argv: &[&str], path: &str, broken: &str) {
    world.enrol(&brief_running(&argv[..1]));
    world.start_service();
    let (shell, good) = (world.shell(), world.read(path));
    shell.run(argv).ok();
    shell.stage(path, broken);
    let failed = shell.run(argv);
    assert_ne!(failed.code, 0, "{failed:?}");
    assert_has(failed.stdout + &failed.stderr, "41");
    shell.stage(path, &format!("{good}\n"));
    shell.run(argv).ok();
    assert_eq!((world.read(path), world.staged_paths()), (good, vec![path.to_owned()]));
}

fn lacks(world: &World, check: &str) -> bool {
    let lacks = world.run(&["sh", "-c", check]).code != 0;
    if lacks {
        skip(&format!("`{check}` fails"));
    }
    lacks
}

#[test]
fn cargo_with_a_dependency() {
    with_rust(|| {
        under_user_manager(|| {
            let mut world = World::in_session();
            world.install_rust();
            let manifest = |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
            // The dependency comes from git, and so from the cache in the cargo home.
            let (upstream, git) = (world.outside("upstream"), |world: &World, args: &[&str]| {
                world.git(&[&["-C", world.outside("upstream").to_str().unwrap()], args].concat())
            });
            world.write(upstream.join("Cargo.toml"), manifest("answer"));
            world.write(upstream.join("src/lib.rs"), "pub const IT: u8 = 42;");
            for args in [&["init", "-q"][..], &["add", "-A"], &["commit", "-qm", "x"]] {
                git(&world, args);
            }
            let dependency = format!("[dependencies]\nanswer.git = 'file://{}'", upstream.display());
            world.write("Cargo.toml", manifest("app") + &dependency);
            let source = |value| format!("#[test] fn it() {{ assert_eq!(answer::IT, {value}); }}");
            world.write("src/lib.rs", source(42));
            world.run(&["cargo", "fetch"]).ok();
            world.write(world.home.join(".cargo/credentials.toml"), "[registry]\ntoken = 'SECRET'");
            world.write(world.home.join(".cargo/config.toml"), "[registry]\ntoken = 'SECRET'\n[build]\njobs = 2");
            edit_and_test(&world, &["cargo", "test"], "src/lib.rs", &source(41));
            assert_eq!(world.shell().script("cat ~/.cargo/*.toml").ok(), "[registry]\n\n[build]\njobs = 2\n");
            assert!(!world.path("target").exists());
        });
    });
}

const PYTEST: &str = "
import asyncio, concurrent.futures, http.server, threading, urllib.request
from answer import IT

def test_asyncio():
    assert asyncio.run(asyncio.sleep(0, IT)) == 42

def test_pool():
    with concurrent.futures.ProcessPoolExecutor(2) as pool:
        assert list(pool.map(abs, [-1, -2])) == [1, 2]

def test_server(tmp_path):
    server = http.server.HTTPServer(('127.0.0.1', 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.handle_request).start()
    assert urllib.request.urlopen(f'http://localhost:{server.server_port}/').status == 200
";

#[test]
fn pytest_in_a_virtual_environment() {
    under_user_manager(|| {
        let world = World::in_session();
        if lacks(&world, "python3 -c 'import pytest'") {
            return;
        }
        // The interpreter is where a version manager would put it.
        let python = world.home.join(".pyenv/versions/3/bin/python3");
        world.run(&["sh", "-c", r#"install -D "$(command -v python3)" "$0""#, python.to_str().unwrap()]).ok();
        world.run(&[python.to_str().unwrap(), "-m", "venv", "--without-pip", "--system-site-packages", ".venv"]).ok();
        world.write("src/answer.py", "IT = 42");
        world.write("src/test_it.py", PYTEST);
        edit_and_test(&world, &[".venv/bin/python", "-m", "pytest", "-q"], "src/answer.py", "IT = 41");
    });
}

#[test]
fn npm_from_a_version_manager() {
    under_user_manager(|| {
        let mut world = World::in_session();
        if lacks(&world, "npm --version") {
            return;
        }
        let prefix = world.home.join(".nvm/versions/node/v0");
        let install = r#"install -D "$(command -v node)" "$0/bin/node" && mkdir -p "$0/lib" &&
            cp -RL "$(dirname "$(readlink -f "$(command -v npm)")")/.." "$0/lib/npm" && ln -s ../lib/npm/bin/npm-cli.js "$0/bin/npm""#;
        world.run(&["sh", "-c", install, prefix.to_str().unwrap()]).ok();
        world.add_to_path(&prefix.join("bin"));
        world.write("package.json", r#"{"scripts": {"test": "node src/test.js"}}"#);
        world.write("src/test.js", "require('assert').equal(require('./answer'), 42)");
        world.write("src/answer.js", "module.exports = 42");
        edit_and_test(&world, &["npm", "test"], "src/answer.js", "module.exports = 41");
    });
}

#[test]
fn go_test() {
    under_user_manager(|| {
        let world = World::in_session();
        if lacks(&world, "go version") {
            return;
        }
        world.write("go.mod", "module example.com/app\ngo 1.19\n");
        world.write("src/it.go", "package app\nconst It = 42");
        let test = "package app\nimport \"testing\"\nfunc TestIt(t *testing.T) { if It != 42 { t.Fatal(It) } }";
        world.write("src/it_test.go", test);
        edit_and_test(&world, &["go", "test", "./..."], "src/it.go", "package app\nconst It = 41");
    });
}

#[test]
fn make_with_a_compiler() {
    under_user_manager(|| {
        let world = World::in_session();
        if lacks(&world, "make --version && cc --version") {
            return;
        }
        world.write(".gitignore", "/app\n");
        world.write("Makefile", "check: app\n\t./app\napp: src/main.c\n\tcc -o $@ $<\n");
        world.write("src/main.c", "int main(void) { return 0; }");
        edit_and_test(&world, &["make"], "src/main.c", "int main(void) { return 41; }");
        assert!(fs::metadata(world.path("app")).is_err());
    });
}

#[test]
fn a_cargo_mirror_keeps_its_name() {
    let world = World::serving(&brief_running(&[]));
    let config = "[source.rsproxy]\nregistry = 'a'\n[registries.authors]\ntoken = 'SECRET'\n\
        [patch.crates-io]\noauth2 = { path = 'b' }\n[patch.'https://me:SECRET@example.com'.c]\npath = 'c'";
    world.write(world.home.join(".cargo/config.toml"), config);
    let shown = world.shell().script("cat ~/.cargo/config.toml").ok();
    ["[source.rsproxy]", "[registries.authors]", "oauth2"].iter().for_each(|name| assert_has(&shown, name));
    assert!(!shown.contains("SECRET"), "{shown}");
}

#[test]
fn an_installation_is_shown_without_its_credentials() {
    let mut world = World::new();
    for prefix in [".nvm/versions/node/v20", ".nvm/versions/node/v18", ".fnm/v20/installation"] {
        for (file, content) in [("bin/node", ""), ("etc/npmrc", "SECRET"), ("etc/other", "shown ")] {
            world.write(world.home.join(prefix).join(file), content);
        }
    }
    world.add_to_path(&world.home.join(".nvm/versions/node/v20/bin"));
    world.add_to_path(&world.home.join(".fnm/v20/installation/bin"));
    world.enrol(&brief_running(&[]));
    world.start();
    assert_eq!(world.shell().script("cat ~/.nvm/*/*/*/etc/* ~/.fnm/*/*/etc/*").stdout, "shown shown shown ");
}

#[test]
fn a_child_process_runs_a_linked_program_with_its_data() {
    let mut world = World::new();
    let (tool, bin) = (world.home.join("apps/t/bin/tool"), world.home.join(".local/bin"));
    world.write(&tool, "#!/bin/sh\ncat ~/apps/t/share/data");
    world.run(&["chmod", "755", tool.to_str().unwrap()]).ok();
    world.write(world.home.join("apps/t/share/data"), "data");
    world.write(world.home.join(".local/share/notes"), "private");
    fs::create_dir_all(&bin).unwrap();
    std::os::unix::fs::symlink(tool, bin.join("tool")).unwrap();
    world.add_to_path(&bin);
    world.enrol(&brief_running(&[]));
    world.start();
    assert_eq!(world.shell().script("tool; cat ~/.local/share/notes").stdout, "data");
}
