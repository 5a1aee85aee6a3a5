//! A scripted model on loopback that speaks each harness's API.
//!
//! A conversation whose prompt has `@@NAME` follows the script of that name: one tool call a step, then an answer.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::harness::{Call, Harness};
use crate::support::wait_until;

/// Each step's result by its label, and each script's last request by its name.
#[derive(Clone, Default)]
pub struct Seen {
    pub results: BTreeMap<&'static str, String>,
    pub requests: BTreeMap<String, String>,
    finished: Vec<String>,
}

impl std::ops::Index<&str> for Seen {
    type Output = String;

    #[track_caller]
    fn index(&self, label: &str) -> &String {
        self.results.get(label).unwrap_or_else(|| panic!("the step {label} has no result: {:#?}", self.results))
    }
}

impl Seen {
    /// The last word of exactly `digits` hex digits in a step's result.
    #[track_caller]
    pub fn hex(&self, label: &str, digits: usize) -> String {
        let found = self[label]
            .split(|c: char| !c.is_ascii_alphanumeric())
            .rfind(|word| word.len() == digits && word.bytes().all(|byte| byte.is_ascii_hexdigit()));
        found.unwrap_or_else(|| panic!("no {digits} hex digits in {}", self[label])).into()
    }
}

type Step = (&'static str, Box<dyn Fn(&Seen) -> Call + Send + Sync>);

#[derive(Default)]
pub struct Scripts(BTreeMap<&'static str, Vec<Step>>);

impl Scripts {
    /// Adds a step to the script `name`. The top-level agent follows `main`.
    pub fn step(
        mut self,
        name: &'static str,
        label: &'static str,
        call: impl Fn(&Seen) -> Call + Send + Sync + 'static,
    ) -> Self {
        self.0.entry(name).or_default().push((label, Box::new(call)));
        self
    }
}

#[derive(Clone)]
pub struct Model {
    pub url: String,
    harness: Harness,
    scripts: Arc<Mutex<Arc<Scripts>>>,
    seen: Arc<Mutex<Seen>>,
}

impl Model {
    pub fn start(harness: Harness) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let model = Self { url, harness, scripts: Arc::default(), seen: Arc::default() };
        let serving = model.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let model = serving.clone();
                std::thread::spawn(move || model.serve(&stream));
            }
        });
        model
    }

    /// Follows `scripts` while `session` runs.
    pub fn follow<T>(&self, scripts: Scripts, session: impl FnOnce() -> T) -> (Seen, T) {
        *self.scripts.lock().unwrap() = scripts.into();
        let outcome = session();
        (std::mem::take(&mut self.seen.lock().unwrap()), outcome)
    }

    fn serve(&self, mut stream: &TcpStream) -> std::io::Result<()> {
        let mut reader = BufReader::new(stream);
        let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;
        let Some(request) = serde_json::from_slice::<Value>(&body).ok().filter(|it| it["stream"] == true) else {
            return stream.write_all(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
        };
        // A step that panics must end the session, which would otherwise retry.
        let call = std::panic::catch_unwind(|| self.next_call(&request)).unwrap_or_default();
        let reply = self.events(call.map(|call| self.harness.spell(call)));
        let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close";
        write!(stream, "{head}\r\ncontent-length: {}\r\n\r\n{reply}", reply.len())
    }

    fn next_call(&self, request: &Value) -> Option<Call> {
        let turns = request.get("messages").or(request.get("input"))?.as_array()?;
        let mut prompts = turns.iter().filter(|turn| turn["role"] == "user" || turn["type"] == "agent_message");
        let name = prompts.find_map(|turn| Some(turn.to_string().split_once("@@")?.1.to_owned()))?;
        let name: String = name.chars().take_while(|c| matches!(c, 'a'..='z' | '_' | '-')).collect();
        // Harnesses also ask for titles and summaries, and offer no tool then.
        if self.harness != Harness::Codex && request["tools"].as_array().is_none_or(Vec::is_empty) {
            return None;
        }
        let results = results(turns);
        // Codex's dispatch returns at once.
        if let Some(agent) = results.last().and_then(|it| it.strip_prefix("{\"task_name\":\"/root/")?.split('"').next())
        {
            wait_until("the agent's end", || self.seen.lock().unwrap().finished.iter().any(|name| name == agent));
        }
        let scripts = self.scripts.lock().unwrap().clone();
        let steps = scripts.0.get(&*name).map_or(&[][..], Vec::as_slice);
        let (next, mut seen) = (steps.get(results.len()), self.seen.lock().unwrap());
        seen.results.extend(steps.iter().map(|(label, _)| *label).zip(results));
        seen.requests.insert(name.clone(), request.to_string());
        seen.finished.extend(next.is_none().then_some(name));
        let so_far = seen.clone();
        drop(seen);
        next.map(|(_, call)| call(&so_far))
    }

    fn events(&self, call: Option<(String, Value)>) -> String {
        let id = format!("id{}", jiff::Timestamp::now().as_nanosecond());
        let events = match self.harness {
            Harness::Claude => anthropic(&id, call),
            Harness::Codex => responses(&id, call),
            Harness::Goose => chat(&id, call),
        };
        let lines = |event: &Value| match (event["type"].as_str(), event.as_str()) {
            (Some(kind), _) => format!("event: {kind}\ndata: {event}\n\n"),
            (_, Some(text)) => format!("data: {text}\n\n"),
            _ => format!("data: {event}\n\n"),
        };
        events.iter().map(lines).collect()
    }
}

/// The text of a string, or of a list of parts.
fn words(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts.iter().map(|part| words(&part["text"]) + "\n").collect(),
        other => other.as_str().unwrap_or_default().into(),
    }
}

fn results(turns: &[Value]) -> Vec<String> {
    let parts =
        turns.iter().flat_map(|turn| [turn].into_iter().chain(turn["content"].as_array().into_iter().flatten()));
    let result = |part: &Value| match part.get("output") {
        Some(output) => Some(words(output)),
        None => (part["role"] == "tool" || part["type"] == "tool_result").then(|| words(&part["content"])),
    };
    parts.filter_map(result).collect()
}

fn anthropic(id: &str, call: Option<(String, Value)>) -> Vec<Value> {
    let (block, delta, stop) = match call {
        Some((name, input)) => (
            json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            "tool_use",
        ),
        None => (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": "Done."}), "end_turn"),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message =
        json!({"id": id, "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage});
    vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]
}

fn responses(id: &str, call: Option<(String, Value)>) -> Vec<Value> {
    let item = match call {
        Some((name, Value::String(code))) => {
            json!({"type": "custom_tool_call", "call_id": id, "namespace": "functions", "name": name, "input": code})
        }
        Some((name, input)) => {
            json!({"type": "function_call", "call_id": id, "namespace": "collaboration", "name": name, "arguments": input.to_string()})
        }
        None => json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}),
    };
    vec![
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": id}}),
    ]
}

fn chat(id: &str, call: Option<(String, Value)>) -> Vec<Value> {
    let (delta, stop) = match call {
        Some((name, input)) => {
            let function = json!({"name": name, "arguments": input.to_string()});
            (json!({"tool_calls": [{"index": 0, "id": id, "type": "function", "function": function}]}), "tool_calls")
        }
        None => (json!({"content": "Done."}), "stop"),
    };
    let chunk =
        |delta, stop| json!({"id": id, "model": "m", "choices": [{"index": 0, "delta": delta, "finish_reason": stop}]});
    vec![chunk(delta, None), chunk(json!({}), Some(stop)), json!("[DONE]")]
}
