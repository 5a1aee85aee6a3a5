use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Refusal, refusal, text};

/// A tool of the MCP server. Signed grants list tools in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Tool {
    WriteFile,
    DeleteFile,
    RunCommand,
    RequestStatus,
    ReadFileHashed,
    EditFile,
    MoveFile,
    ReadFile,
    ListDir,
    Find,
    Grep,
    Stat,
    StagedDiff,
}

impl Tool {
    pub const ALL: [Self; 13] = [
        Self::WriteFile,
        Self::DeleteFile,
        Self::RunCommand,
        Self::RequestStatus,
        Self::ReadFileHashed,
        Self::EditFile,
        Self::MoveFile,
        Self::ReadFile,
        Self::ListDir,
        Self::Find,
        Self::Grep,
        Self::Stat,
        Self::StagedDiff,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::WriteFile => "write_file",
            Self::DeleteFile => "delete_file",
            Self::RunCommand => "run_command",
            Self::RequestStatus => "request_status",
            Self::ReadFileHashed => "read_file_hashed",
            Self::EditFile => "edit_file",
            Self::MoveFile => "move_file",
            Self::ReadFile => "read_file",
            Self::ListDir => "list_dir",
            Self::Find => "find",
            Self::Grep => "grep",
            Self::Stat => "stat",
            Self::StagedDiff => "staged_diff",
        }
    }

    /// The names in `mcp_grants` that together grant this tool.
    pub fn granted_by(self) -> &'static [Self] {
        match self {
            Self::WriteFile | Self::EditFile => &[Self::WriteFile],
            Self::DeleteFile => &[Self::DeleteFile],
            Self::MoveFile => &[Self::WriteFile, Self::DeleteFile],
            Self::RunCommand => &[Self::RunCommand],
            Self::RequestStatus => &[Self::RequestStatus],
            _ => &[Self::ReadFileHashed],
        }
    }

    /// Every tool that `listed` names or implies.
    pub fn implied_by(listed: &[Self]) -> Vec<Self> {
        let implied = |tool: &Self| listed.contains(tool) || tool.granted_by().iter().all(|it| listed.contains(it));
        Self::ALL.into_iter().filter(implied).collect()
    }
}

impl FromStr for Tool {
    type Err = Refusal;

    fn from_str(name: &str) -> Result<Self, Refusal> {
        let known = Self::ALL.into_iter().find(|tool| tool.name() == name);
        known.ok_or_else(|| refusal!("there is no tool {name:?}; the tools are {}", text::list(Self::ALL)))
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
