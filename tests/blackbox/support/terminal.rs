//! A real terminal: a tmux server of the test's own.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use super::{World, run, skip};

pub struct Terminal {
    socket: PathBuf,
}

impl Terminal {
    /// Starts a program in the project, on a screen of so many columns and rows. `None` if there is no tmux.
    pub fn open(world: &World, (columns, rows): (u16, u16), argv: &[&str]) -> Option<Self> {
        let (socket, mut tmux) = (world.outside("tmux"), world.command("tmux"));
        tmux.env("LANG", "C.UTF-8").args(["-f", "/dev/null", "-S"]).arg(&socket).args(["new-session", "-d"]);
        let Ok(status) = tmux.args(["-x", &columns.to_string(), "-y", &rows.to_string()]).args(argv).status() else {
            skip("tmux is not installed");
            return None;
        };
        assert!(status.success());
        Some(Self { socket })
    }

    pub fn tmux(&self, args: &[&str]) -> String {
        run(Command::new("tmux").args(["-u", "-S"]).arg(&self.socket).args(args), b"").ok()
    }

    /// Keys as tmux names them.
    pub fn keys(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    /// Copies all that is drawn from now on into a file.
    pub fn record(&self) -> PathBuf {
        let file = self.socket.with_extension("drawn");
        self.tmux(&["pipe-pane", &format!("cat > '{}'", file.display())]);
        file
    }

    /// Gives the screen once it shows `part`.
    #[track_caller]
    pub fn wait_for(&self, part: &str) -> String {
        let start = Instant::now();
        loop {
            let screen = self.tmux(&["capture-pane", "-p"]);
            if screen.contains(part) {
                return screen;
            }
            assert!(start.elapsed() < Duration::from_secs(60), "expected {part:?} on:\n{screen}");
            std::thread::sleep(start.elapsed() / 10);
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = Command::new("tmux").arg("-S").arg(&self.socket).arg("kill-server").output();
    }
}
