//! Why a sandbox could not be built.

use std::fmt::Display;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Problem {
    #[error("cannot start {path}: {cause}")]
    Launcher { path: PathBuf, cause: String },
    #[error("this host refuses unprivileged user namespaces: {0}")]
    Namespaces(String),
    #[error("this needs Landlock ABI {needed}, and the kernel gives {found}")]
    Landlock { needed: u8, found: u8 },
    #[error("this host refuses a fresh /proc: {0}")]
    Proc(String),
    #[error("cannot mount an overlay on {at}: {cause}")]
    Overlay { at: PathBuf, cause: String },
    #[error("cannot mount {at}: {cause}")]
    Mount { at: PathBuf, cause: String },
    #[error("cannot enter {path}: {cause}")]
    Directory { path: PathBuf, cause: String },
    #[error("cannot execute {path}: {cause}")]
    Program { path: PathBuf, cause: String },
    #[error("cannot {step}: {cause}")]
    Step { step: String, cause: String },
}

pub(crate) trait During<T> {
    /// Names the step that failed, as a verb phrase.
    fn during(self, step: &str) -> Result<T, Problem>;
}

impl<T, E: Display> During<T> for Result<T, E> {
    fn during(self, step: &str) -> Result<T, Problem> {
        self.map_err(|cause| Problem::Step { step: step.into(), cause: cause.to_string() })
    }
}
