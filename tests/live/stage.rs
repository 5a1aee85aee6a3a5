//! A throw-away user with the product installed, one harness, and a project.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use serde_json::json;

use crate::harness::Harness;
use crate::model::{Model, Scripts, Seen};
use crate::support::{Ran, World, binary, run, under_user_manager};

pub struct Stage {
    pub world: World,
    pub harness: Harness,
    pub model: Model,
}

/// Runs `test` on a project that is enrolled and served, with one ordinary agent, `coder`.
pub fn with_team(harness: Harness, test: impl FnOnce(&mut Stage)) {
    with_nothing(harness, |stage| {
        let world = &mut stage.world;
        let (path, text) = harness.coder_file();
        world.write(path, text);
        world.write("src/greeting.txt", "hello\n");
        world.write("test.sh", "echo \"the test saw $(cat src/greeting.txt)\"\n");
        let mut brief = World::usual_brief();
        brief["privilege_profile"] = json!("confined");
        brief["agent_policies"]["coder"]["commands"] = json!([{"prefix": ["make", "test"]}]);
        world.write("Makefile", "test:\n\t@sh test.sh\n");
        world.enrol(&brief);
        world.git(&["add", "."]);
        world.git(&["commit", "-qm", "start"]);
        world.start();
        test(stage);
    });
}

/// Runs `test` on an empty repository.
pub fn with_nothing(harness: Harness, test: impl FnOnce(&mut Stage)) {
    let routes = fs::read_to_string("/proc/self/net/route").unwrap();
    assert!(routes.lines().count() <= 1, "this needs a network of its own; run tests/live/run");
    // Codex makes and removes mount points in /tmp, which the tests share.
    static CODEX: Mutex<()> = Mutex::new(());
    let _alone = (harness == Harness::Codex).then(|| CODEX.lock());
    under_user_manager(|| test(&mut Stage::new(harness)));
}

impl Stage {
    fn new(harness: Harness) -> Self {
        let (mut world, model) = (World::in_session(), Model::start(harness));
        let harnesses = PathBuf::from(std::env::var_os("AGENTTEAMS_HARNESSES").expect("run tests/live/run"));
        let (bin, temporary) = (world.outside("bin"), world.outside("tmp"));
        [&bin, &temporary].iter().try_for_each(fs::create_dir).unwrap();
        // The user's own copies, which only a sandbox keeps the orchestrator from changing.
        let binaries = ["ctl", "mcp", "runner", "sandbox"].map(|name| binary(&format!("agentteams-{name}")));
        run(Command::new("install").args(binaries).arg(&bin), b"").ok();
        let path = format!("{}:{}:/usr/local/bin:/usr/bin:/bin", bin.display(), harnesses.join("bin").display());
        let mut env = vec![("PATH", &*path), ("TMPDIR", temporary.to_str().unwrap()), ("LANG", "C.UTF-8")];
        env.extend(match harness {
            Harness::Claude => vec![
                ("ANTHROPIC_BASE_URL", &*model.url),
                ("ANTHROPIC_API_KEY", "made-up"),
                ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            ],
            Harness::Codex => vec![("SCRIPTED_KEY", "made-up")],
            Harness::Goose => vec![
                ("GOOSE_PROVIDER", "openai"),
                ("GOOSE_MODEL", "m"),
                ("OPENAI_HOST", &*model.url),
                ("OPENAI_API_KEY", "made-up"),
                ("GOOSE_DISABLE_KEYRING", "1"),
            ],
        });
        world.env.extend(env.into_iter().map(|(name, value)| (OsString::from(name), value.into())));
        // Codex runs commands in a login shell, which resets PATH.
        world.write(world.home.join(".profile"), format!("PATH={path}\n"));
        world.write(world.home.join(".gitconfig"), "[user]\nname = test\nemail = test@example.com\n");
        world.git(&["init", "-q"]);
        let stage = Self { world, harness, model };
        if harness == Harness::Codex {
            stage.configure_codex("");
        }
        stage
    }

    /// Writes the user's configuration: the scripted provider, then `more`.
    pub fn configure_codex(&self, more: &str) {
        let provider = format!(
            "{{name = \"s\", base_url = \"{}/v1\", env_key = \"SCRIPTED_KEY\", wire_api = \"responses\"}}",
            self.model.url
        );
        let config = format!(
            "model = \"gpt-6.2-sol\"\nmodel_provider = \"scripted\"\nmodel_providers.scripted = {provider}\n\
             analytics.enabled = false\nfeatures = {{plugins = false, apps = false}}\n{more}"
        );
        self.world.write(self.world.home.join(".codex/config.toml"), config);
    }

    /// The user's own copy of `agentteams-ctl`.
    pub fn ctl(&self) -> PathBuf {
        self.world.outside("bin/agentteams-ctl")
    }

    /// A session under `agentteams-ctl launch`.
    pub fn launched(&self, scripts: Scripts) -> Seen {
        self.session(&self.world.root, &["agentteams-ctl", "launch", self.harness.name()], scripts)
    }

    /// A session with no protection at all.
    pub fn unconfined(&self, scripts: Scripts) -> Seen {
        self.session(&self.world.root, &[&[self.harness.name()], self.harness.unconfined()].concat(), scripts)
    }

    pub fn session(&self, folder: &Path, start: &[&str], scripts: Scripts) -> Seen {
        let argv = [start, self.harness.headless(), &["@@main"]].concat();
        let (seen, ran) = self.model.follow(scripts, || self.run_in(folder, &argv, ""));
        eprintln!("{start:?} gave {:#?}", seen.results);
        ran.ok();
        seen
    }

    /// The limit only turns a hang into a failure.
    pub fn run_in(&self, folder: &Path, argv: &[&str], stdin: &str) -> Ran {
        run(self.world.command("timeout").args(["-k", "5", "240"]).args(argv).current_dir(folder), stdin.as_bytes())
    }
}
