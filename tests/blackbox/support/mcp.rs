//! A bare MCP client on standard input and output.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use super::World;

pub struct Mcp {
    pub child: Child,
    /// Notifications seen so far.
    pub notifications: Vec<Value>,
    lines: BufReader<ChildStdout>,
    last_id: u64,
}

impl Mcp {
    /// Starts a server and shakes hands.
    pub fn start(command: &mut Command) -> Self {
        let mut mcp = Self::spawn(command);
        let client = json!({"name": "test", "version": "0"});
        mcp.request("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}));
        mcp.notify("notifications/initialized", json!({}));
        mcp
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()), child, notifications: Vec::new(), last_id: 0 }
    }

    fn write(&mut self, message: Value) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write(json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    /// Sends a request without waiting, and gives its id.
    pub fn begin(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.write(json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    /// The next message of any kind.
    pub fn receive(&mut self) -> Value {
        let mut line = String::new();
        self.lines.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap_or_else(|_| panic!("the server said {line:?}"))
    }

    /// The whole response to a request.
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.begin(method, params);
        loop {
            match self.receive() {
                response if response["id"] == id => return response,
                other => self.notifications.push(other),
            }
        }
    }

    /// Calls a tool. Gives its text, as `Err` if the result is an error.
    pub fn call(&mut self, tool: &str, arguments: Value) -> Result<String, String> {
        let response = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        let text = response["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{response}")).to_owned();
        if response["result"]["isError"] == true { Err(text) } else { Ok(text) }
    }

    /// Calls a tool that must succeed. Gives the envelope's `result`, or a read tool's whole JSON.
    #[track_caller]
    pub fn ok(&mut self, tool: &str, arguments: Value) -> Value {
        let mut reply: Value = serde_json::from_str(&self.call(tool, arguments).unwrap()).unwrap();
        reply.get_mut("result").map(Value::take).unwrap_or(reply)
    }

    #[track_caller]
    pub fn refused(&mut self, tool: &str, arguments: Value, cause: &str) {
        super::assert_has(self.call(tool, arguments).unwrap_err(), cause);
    }
}

impl Drop for Mcp {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl World {
    /// The project's pinned server for `agent`, with every tool, started from outside the project.
    pub fn mcp(&self, agent: &str) -> Mcp {
        let tools = "write_file,delete_file,run_command,request_status,read_file_hashed";
        let mut command = self.command(self.path(".agentteams/bin/agentteams-mcp"));
        Mcp::start(command.args(["--agent", agent, "--approval", "staged", "--tools", tools]).current_dir("/"))
    }
}
