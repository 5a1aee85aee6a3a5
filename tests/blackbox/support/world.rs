use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{assert_has, sha256, wait_until};

/// One of the product's binaries.
pub fn binary(name: &str) -> PathBuf {
    let built = || Path::new(env!("CARGO_BIN_EXE_agentteams-ctl")).parent().unwrap().to_owned();
    std::env::var_os("AGENTTEAMS_TEST_BIN").map_or_else(built, PathBuf::from).join(name)
}

/// How a program ended.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Asserts success and gives standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts exit status 1 with `cause` in the output.
    #[track_caller]
    pub fn refused(self, cause: &str) {
        assert_eq!(self.code, 1, "{self:#?}");
        assert_has(self.stdout + &self.stderr, cause);
    }
}

pub fn run(command: &mut Command, stdin: &[u8]) -> Ran {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || pipe.write_all(stdin));
        child.wait_with_output().unwrap()
    });
    let lossy = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code().unwrap_or(-1), stdout: lossy(&output.stdout), stderr: lossy(&output.stderr) }
}

/// A scratch home with one project. Programs started here see nothing of the real environment.
pub struct World {
    pub home: PathBuf,
    pub root: PathBuf,
    /// The whole environment of every program.
    pub env: Vec<(OsString, OsString)>,
    runner: Option<Child>,
    scratch: tempfile::TempDir,
}

impl World {
    /// An empty project that is not enrolled. Its name has a space and a non-ASCII letter on purpose.
    pub fn new() -> Self {
        let scratch = tempfile::Builder::new().prefix("agentteams-test-").tempdir_in("/var/tmp").unwrap();
        let home = scratch.path().canonicalize().unwrap().join("home");
        let root = home.join("my projé");
        fs::create_dir_all(&root).unwrap();
        let env = vec![("HOME".into(), home.clone().into()), ("PATH".into(), "/usr/local/bin:/usr/bin:/bin".into())];
        Self { home, root, env, runner: None, scratch }
    }

    /// Inside [`super::under_user_manager`]: a project for the session's user, whose programs reach its bus.
    pub fn in_session() -> Self {
        let mut world = Self::new();
        world.home = std::env::var_os("HOME").unwrap().into();
        for name in ["HOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"] {
            world.env.push((name.into(), std::env::var_os(name).unwrap()));
        }
        world
    }

    /// `coder` asks through MCP, `producer` through the orchestrator. Both may write `src/`.
    pub fn usual_brief() -> Value {
        let policy = json!({"write_scopes": ["src/"], "max_uses": 100_000});
        json!({
            "write_policy": "orchestrator-only",
            "agent_policies": {"coder": policy, "producer": policy},
            "mcp_grants": {"coder": {"tools": ["write_file", "delete_file", "run_command", "request_status", "read_file_hashed"]}}
        })
    }

    /// An enrolled project with the runner serving it.
    pub fn serving(brief: &Value) -> Self {
        let mut world = Self::new();
        world.enrol(brief);
        world.start();
        world
    }

    pub fn usual() -> Self {
        Self::serving(&Self::usual_brief())
    }

    /// One more project of the same operator, once the same runner serves it.
    pub fn beside(&self, brief: &Value) -> Self {
        let mut other = Self::new();
        (other.home, other.env) = (self.home.clone(), self.env.clone());
        other.enrol(brief);
        wait_until("the other project's heartbeat", || other.path(".agentteams-status/heartbeat").exists());
        other
    }

    /// Writes the brief and approves it.
    pub fn enrol(&self, brief: &Value) {
        self.write("brief.json", format!("{brief:#}"));
        self.ctl(&["init", "--yes"]).ok();
    }

    pub fn start(&mut self) {
        self.start_as(self.command(binary("agentteams-runner")));
    }

    /// Starts the runner as the last argument of a program such as `prlimit`.
    pub fn start_under(&mut self, wrapper: &[&str]) {
        let mut command = self.command(wrapper[0]);
        command.args(&wrapper[1..]).arg(binary("agentteams-runner"));
        self.start_as(command);
    }

    /// In a session: installs the user unit and has systemd start it.
    pub fn start_service(&self) {
        self.ctl(&["install-service"]).ok();
        self.run(&["systemctl", "--user", "start", "agentteams-runner"]).ok();
    }

    /// Starts a command that becomes the runner, and waits for its first heartbeat.
    pub fn start_as(&mut self, mut command: Command) {
        let heartbeat = self.path(".agentteams-status/heartbeat");
        let _ = fs::remove_file(&heartbeat);
        let log = fs::File::options().create(true).append(true).open(self.outside("runner.log")).unwrap();
        let runner = self.runner.insert(command.stdin(Stdio::null()).stderr(log).spawn().unwrap());
        wait_until("the first heartbeat", || heartbeat.exists() || runner.try_wait().unwrap().is_some());
    }

    pub fn runner_pid(&self) -> u32 {
        self.runner.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.runner.as_ref().unwrap()), signal).unwrap();
        // Other threads run on until the one that got the signal is scheduled.
        let threads = || fs::read_dir(format!("/proc/{}/task", self.runner_pid())).unwrap().flatten();
        let is_stopped =
            |thread: fs::DirEntry| fs::read_to_string(thread.path().join("stat")).is_ok_and(|it| it.contains(") T "));
        wait_until("the runner to stop", || signal != Signal::STOP || threads().all(is_stopped));
    }

    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.runner.take().unwrap().wait().unwrap().success());
    }

    pub fn kill(&mut self) {
        if let Some(mut runner) = self.runner.take() {
            runner.kill().and_then(|()| runner.wait()).unwrap();
            // A launcher that it was starting holds its locks for a moment longer.
            let state = self.home.join(".local/state/agentteams");
            let is_held = |_: &u32| fs::File::open(&state).is_ok_and(|state| state.try_lock_shared().is_err());
            (0..200).take_while(is_held).for_each(|_| std::thread::sleep(std::time::Duration::from_millis(5)));
        }
    }

    pub fn runner_log(&self) -> String {
        fs::read_to_string(self.outside("runner.log")).unwrap_or_default()
    }

    /// A program in the project's root, with this world's environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.env.iter().cloned()).current_dir(&self.root);
        command
    }

    pub fn run(&self, argv: &[&str]) -> Ran {
        run(self.command(argv[0]).args(&argv[1..]), b"")
    }

    pub fn git(&self, args: &[&str]) -> String {
        self.run(&[&["git", "-c", "user.name=test", "-c", "user.email=test@example.com"], args].concat()).ok()
    }

    pub fn ctl(&self, args: &[&str]) -> Ran {
        self.ctl_with(args, b"")
    }

    pub fn ctl_with(&self, args: &[&str], stdin: &[u8]) -> Ran {
        run(self.command(binary("agentteams-ctl")).args(args), stdin)
    }

    /// A nonce for `agent`.
    pub fn dispatch(&self, agent: &str) -> String {
        self.ctl(&["dispatch", agent]).ok().trim().to_owned()
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    /// A scratch path that is in neither the home nor the project.
    pub fn outside(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Writes a file in the project, or at an absolute path, with its parents.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content)).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    /// The file's `base_sha256`.
    pub fn base(&self, path: &str) -> String {
        fs::read(self.path(path)).map_or("absent".into(), sha256)
    }

    pub fn id(&self) -> String {
        let plain = |c: char| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' };
        let name: String = self.root.file_name().unwrap().to_str().unwrap().chars().map(plain).collect();
        format!("{name}-{}", &sha256(self.root.to_str().unwrap())[..12])
    }

    pub fn config(&self, name: &str) -> PathBuf {
        self.home.join(".config/agentteams").join(name)
    }

    pub fn state(&self, name: &str) -> PathBuf {
        self.home.join(".local/state/agentteams").join(self.id()).join(name)
    }

    /// The ledger's rows with this action.
    pub fn rows(&self, action: &str) -> Vec<Value> {
        let ledger = self.read(self.state("proposal-ledger.jsonl"));
        let rows = ledger.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        rows.filter(|row| row["action"] == action).collect()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.runner_log();
            eprintln!("the runner's log ends:\n{}", &log[log.ceil_char_boundary(log.len().saturating_sub(3000))..]);
        }
        // An overlay's work directory has mode 000.
        let _ = Command::new("chmod").args(["-R", "-f", "u+rwX"]).arg(self.scratch.path()).status();
    }
}
