//! Where things live. These paths ignore `XDG_*`, because harness deny rules name them literally.

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use policy::{Refusal, Sha256, Site, refusal};
use serde::{Deserialize, Serialize};

// In a project. All of it can be rebuilt.
pub const PROJECT_FOLDERS: [&str; 3] = [".agentteams", ".agentteams-queue", ".agentteams-status"];
pub const REQUESTS: &str = ".agentteams-queue/requests";
pub const MCP_REQUESTS: &str = ".agentteams-queue/mcp-requests";
pub const ACKS: &str = ".agentteams-queue/acks";
pub const SEALED_RESULTS: &str = ".agentteams-status/results";
pub const PLAIN_RESULTS: &str = ".agentteams/queue-results";
pub const HEARTBEATS: [&str; 2] = [".agentteams-status/heartbeat", ".agentteams/runner.heartbeat"];
pub const RUNNER_LOCK: &str = ".agentteams/runner.lock";
pub const BIN: &str = ".agentteams/bin";
pub const MCP_SERVER: &str = ".agentteams/bin/agentteams-mcp";

// In the home directory.
pub const CONFIG: &str = ".config/agentteams";
pub const STATE: &str = ".local/state/agentteams";

/// Names a project in the operator's files.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProjectId(String);

impl ProjectId {
    /// `root` must be a real path.
    pub fn of(root: &Path) -> Self {
        let plain = |c: char| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' };
        // The cut leaves room for the hash and a suffix within a file name's 255 bytes.
        let name: String =
            root.file_name().unwrap_or_default().to_string_lossy().chars().map(plain).take(220).collect();
        Self(format!("{name}-{}", &Sha256::of(root.as_os_str().as_bytes()).to_string()[..12]))
    }

    /// The project that an enrolment's file is named after.
    pub fn of_file(enrolment: &Path) -> Option<Self> {
        Some(Self(enrolment.file_stem()?.to_str()?.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ProjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The operator's directories.
#[derive(Clone, Debug)]
pub struct Places {
    pub home: PathBuf,
}

impl Places {
    pub fn from_env() -> Result<Self, Refusal> {
        let home = std::env::home_dir().ok_or_else(|| refusal!("there is no home directory; set HOME"))?;
        Ok(Self { home: home.canonicalize().unwrap_or(home) })
    }

    pub fn config(&self) -> PathBuf {
        self.home.join(CONFIG)
    }

    pub fn keys(&self) -> PathBuf {
        self.config().join("keys")
    }

    pub fn ledger_key(&self) -> PathBuf {
        self.keys().join("proposal-ledger.key")
    }

    pub fn signing_key(&self) -> PathBuf {
        self.keys().join("operator-signing.pem")
    }

    pub fn verify_keys(&self) -> PathBuf {
        self.config().join("verify-keys")
    }

    pub fn verify_key(&self, key_id: &str) -> PathBuf {
        self.verify_keys().join(format!("{key_id}.pub.pem"))
    }

    pub fn enrolments(&self) -> PathBuf {
        self.config().join("projects")
    }

    pub fn enrolment(&self, project: &ProjectId) -> PathBuf {
        self.enrolments().join(format!("{project}.json"))
    }

    pub fn grants(&self, project: &ProjectId) -> PathBuf {
        self.config().join(format!("mcp-grants/{project}.json"))
    }

    /// The ids of revoked grants.
    pub fn revoked(&self, project: &ProjectId) -> PathBuf {
        self.config().join(format!("mcp-grants/{project}.revoked"))
    }

    pub fn confined(&self, project: &ProjectId) -> PathBuf {
        self.config().join(format!("confined/{project}.json"))
    }

    pub fn state(&self, project: &ProjectId) -> PathBuf {
        self.home.join(STATE).join(project.as_str())
    }

    /// The copy from which a pinned server is restored.
    pub fn pinned_copy(&self, project: &ProjectId, hash: &Sha256) -> PathBuf {
        self.state(project).join(format!("pinned/{hash}"))
    }

    /// The directories that no agent may reach, by their given and their real paths.
    pub fn private(&self) -> Vec<PathBuf> {
        let standard = PathBuf::from(format!("/run/user/{}", rustix::process::getuid().as_raw()));
        let runtime = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(|path| path.is_absolute());
        // A home inside the runtime directory would rule out every project; the bus and the manager are what matter.
        let runtime = runtime.into_iter().chain([standard]).flat_map(|directory| {
            if self.home.starts_with(&directory) {
                vec![directory.join("bus"), directory.join("systemd")]
            } else {
                vec![directory]
            }
        });
        let given = [self.config(), self.home.join(STATE)].into_iter().chain(runtime);
        let mut all: Vec<_> = given.flat_map(|path| path.canonicalize().into_iter().chain([path])).collect();
        all.dedup();
        all
    }

    pub fn site(&self, root: &Path, brief: &Path) -> Site {
        Site {
            root: root.into(),
            brief: brief.canonicalize().unwrap_or_else(|_| brief.into()),
            home: self.home.clone(),
            private: self.private(),
        }
    }
}
