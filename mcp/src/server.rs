//! Routes the protocol's calls to the tools.

use std::path::PathBuf;
use std::sync::Arc;

use policy::json::shape;
use policy::{Brief, Refusal, RelPath, Slug, Tool, refusal, refuse, text};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use wire::client::Queue;
use wire::{Answer, Nonce};

use crate::ask::{self, Asker};
use crate::view::Viewer;
use crate::{catalogue, read};

#[derive(Clone)]
pub struct Reply {
    pub ok: bool,
    pub text: String,
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        Self { ok: false, text: json!(Answer::from(refusal)).to_string() }
    }
}

pub struct Server {
    agent: Option<Slug>,
    tools: Vec<Tool>,
    brief: Option<Brief>,
    asker: Asker,
    reader: Arc<Reader>,
}

struct Reader {
    root: PathBuf,
    project: read::Project,
    viewer: Viewer,
}

impl Server {
    pub fn new(
        project: read::Project,
        root: PathBuf,
        agent: Option<Slug>,
        tools: Vec<Tool>,
        brief: Option<Brief>,
    ) -> Self {
        Self {
            agent,
            tools,
            brief,
            asker: Asker::default(),
            reader: Reader { root, project, viewer: Viewer::default() }.into(),
        }
    }

    async fn call(
        &self,
        name: &str,
        mut arguments: Map<String, Value>,
        call: &RequestContext<RoleServer>,
    ) -> Result<Reply, Refusal> {
        let Some(tool) = name.parse().ok().filter(|tool| self.tools.contains(tool)) else {
            refuse!("this server has no tool {:?}; it has {}", text::shorten(name, 80), text::list(&self.tools));
        };
        let named: Option<Slug> = shape(arguments.remove("agent").unwrap_or_default())?;
        let agent = match (self.agent.clone(), named) {
            (Some(ours), Some(named)) if ours != named => refuse!("this server is {ours}'s; leave \"agent\" out"),
            (ours, named) => {
                ours.or(named).ok_or_else(|| refusal!("this server is shared; give your name as \"agent\""))?
            }
        };
        let queue = Queue::mcp(&self.reader.root, agent);
        if tool == Tool::RequestStatus {
            return self.asker.status(arguments.get("request_id"));
        }
        if catalogue::is_write(tool) || tool == Tool::RunCommand {
            return self.asker.ask(&queue, &ask::request(tool, arguments)?, call).await;
        }
        let reader = self.reader.clone();
        let text = tokio::task::spawn_blocking(move || reader.read(tool, &queue, arguments)).await;
        Ok(Reply { ok: true, text: text.map_err(|error| refusal!("{tool} failed: {error}; tell the operator"))?? })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DiffArguments {
    path: Option<String>,
    offset: Option<usize>,
}

impl Reader {
    fn read(&self, tool: Tool, queue: &Queue, mut arguments: Map<String, Value>) -> Result<String, Refusal> {
        let nonce: Option<Nonce> = shape(arguments.remove("dispatch").filter(|nonce| nonce != "").unwrap_or_default())?;
        if tool == Tool::StagedDiff {
            let DiffArguments { path, offset } = shape(Value::from(arguments))?;
            let nonce =
                nonce.ok_or_else(|| refusal!("there is no \"dispatch\"; give the nonce that came with your task"))?;
            let path = path.map(|path| RelPath::in_project(&path, &self.root)).transpose()?;
            return self.viewer.diff(queue, &nonce, path, offset.unwrap_or(0));
        }
        let view = nonce.map(|nonce| self.viewer.view(queue, &nonce)).transpose()?.unwrap_or_default();
        read::call(&self.project, &view, tool, arguments.into())
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(policy::grant::SERVER, env!("CARGO_PKG_VERSION")))
            .with_instructions(catalogue::INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let describe = |tool: &Tool| catalogue::describe(*tool, self.agent.as_ref(), self.brief.as_ref());
        Ok(ListToolsResult::with_all_items(self.tools.iter().map(describe).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        call: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let reply =
            self.call(&request.name, request.arguments.unwrap_or_default(), &call).await.unwrap_or_else(Reply::from);
        let content = vec![ContentBlock::text(reply.text)];
        Ok(if reply.ok { CallToolResult::success(content) } else { CallToolResult::error(content) }.into())
    }
}
