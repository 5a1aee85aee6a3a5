//! A new dependency: fetched by an entry with the network from a registry on loopback, then used offline.

use serde_json::json;

use crate::support::{World, allow, brief_running, npm_registry, publish_tar, registry, sha256, skip, with_rust};

/// `test` fails until `fetch` has run, and `cache`, the operator's, stays as it was.
fn fetch_then_test(mut world: World, staged: (&str, &str), fetch: &[&str], test: &[&str], cache: &str) -> World {
    let mut brief = brief_running(&test[..1]);
    brief["agent_policies"]["coder"]["write_scopes"] = json!([staged.0, "Cargo.lock", "package-lock.json"]);
    let entries = brief["agent_policies"]["coder"]["commands"].take();
    brief["agent_policies"]["coder"]["commands"] = json!([{"prefix": fetch, "network": true}]);
    allow(&mut brief, entries[0].clone());
    world.write(world.home.join(cache).join("the-operators"), "");
    world.enrol(&brief);
    world.start();
    let shell = world.shell();
    shell.stage(staged.0, staged.1);
    assert_ne!(shell.run(test).code, 0);
    shell.run(fetch).ok();
    assert!(shell.run(test).ok().ends_with("42\n"));
    assert_eq!(std::fs::read_dir(world.home.join(cache)).unwrap().count(), 1);
    world
}

#[test]
fn cargo() {
    with_rust(|| {
        let mut world = World::new();
        world.install_rust();
        let address = registry(world.outside("registry"));
        let manifest = |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
        world.write(world.outside("answer-1.0.0/Cargo.toml"), manifest("answer"));
        world.write(world.outside("answer-1.0.0/src/lib.rs"), "pub const IT: u8 = 42;");
        let checksum = sha256(publish_tar(&world, "answer-1.0.0", "crates/answer/1.0.0/download"));
        let entry = json!({"name": "answer", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum});
        world.write(world.outside("registry/an/sw/answer"), entry.to_string());
        world.write(world.outside("registry/config.json"), json!({"dl": format!("{address}/crates")}).to_string());
        let mirror = format!("[source.crates-io]\nreplace-with = 'own'\n[source.own]\nregistry = 'sparse+{address}/'");
        world.write(world.home.join(".cargo/config.toml"), mirror);
        world.write("Cargo.toml", manifest("app"));
        world.write("src/main.rs", "fn main() { println!(\"{}\", answer::IT); }");
        let staged = manifest("app") + "[dependencies]\nanswer = '1'";
        let world =
            fetch_then_test(world, ("Cargo.toml", &staged), &["cargo", "fetch"], &["cargo", "run"], ".cargo/registry");
        assert_eq!(world.staged_paths(), ["Cargo.lock", "Cargo.toml"]);
    });
}

#[test]
fn npm() {
    let world = World::new();
    if world.run(&["sh", "-c", "npm --version"]).code != 0 {
        return skip("npm is not installed");
    }
    let address = npm_registry(&world);
    let staged =
        json!({"scripts": {"test": "node -e 'require(`answer`)'"}, "dependencies": {"answer": "1"}}).to_string();
    let fetch = ["npm", "install", "--no-audit", "--no-update-notifier", "--registry", &address];
    let world = fetch_then_test(world, ("package.json", &staged), &fetch, &["npm", "test"], ".npm/_cacache");
    assert!(!world.path("node_modules").exists());
}

#[test]
fn pip() {
    let world = World::new();
    if world.run(&["sh", "-c", "python3 -m pip --version"]).code != 0 {
        return skip("pip is not installed");
    }
    let (address, wheel) = (registry(world.outside("registry")), "answer-1.0-py3-none-any.whl");
    world.write(world.outside("registry/simple/answer"), format!("<a href='/{wheel}'>{wheel}</a>"));
    for (name, content) in [
        ("answer.py", "print(42)"),
        ("answer-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n"),
        ("answer-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("answer-1.0.dist-info/RECORD", ""),
    ] {
        world.write(world.outside("wheel").join(name), content);
    }
    let pack = format!("cd \"$0\" && python3 -m zipfile -c ../registry/{wheel} *");
    world.run(&["sh", "-c", &pack, world.outside("wheel").to_str().unwrap()]).ok();
    world.run(&["python3", "-m", "venv", "--without-pip", "--system-site-packages", ".venv"]).ok();
    let (python, index) = (".venv/bin/python", format!("{address}/simple"));
    let fetch =
        [python, "-m", "pip", "--isolated", "--disable-pip-version-check", "install", "-r", "needs.txt", "-i", &index];
    let world = fetch_then_test(world, ("needs.txt", "answer"), &fetch, &[python, "-m", "answer"], ".cache/pip");
    assert_ne!(world.run(&["env", ".venv/bin/python", "-m", "answer"]).code, 0);
}
