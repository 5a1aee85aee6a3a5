//! The types of Claude Code's common settings. One value of another type makes it drop the whole file.

use serde_json::Value;

use crate::wiring::{at, items};

type Fits = fn(&Value) -> bool;

const TYPES: [(&str, Fits, &str); 8] = [
    (
        "true or false",
        Value::is_boolean,
        "allowManagedHooksOnly alwaysThinkingEnabled autoMemoryEnabled disableAllHooks enableAllProjectMcpServers \
         fastMode includeCoAuthoredBy includeGitInstructions prefersReducedMotion respectGitignore showTurnDuration \
         skipWebFetchPreflight spinnerTipsEnabled verbose sandbox.enabled sandbox.failIfUnavailable \
         sandbox.allowUnsandboxedCommands sandbox.autoAllowBashIfSandboxed sandbox.enableWeakerNestedSandbox \
         sandbox.filesystem.disabled sandbox.network.allowAllUnixSockets sandbox.network.allowLocalBinding",
    ),
    (
        "a string",
        Value::is_string,
        "$schema agent apiKeyHelper autoUpdatesChannel awsAuthRefresh awsCredentialExport language model \
         otelHeadersHelper outputStyle plansDirectory",
    ),
    ("a number", Value::is_number, "cleanupPeriodDays sandbox.network.httpProxyPort sandbox.network.socksProxyPort"),
    (
        "an object",
        Value::is_object,
        "enabledPlugins env fileSuggestion hooks permissions sandbox sandbox.filesystem sandbox.ignoreViolations \
         sandbox.network statusLine worktree",
    ),
    ("a list", Value::is_array, "permissions.allow permissions.ask permissions.deny"),
    (
        "a list of strings",
        |value| value.as_array().is_some_and(|list| list.iter().all(Value::is_string)),
        "availableModels claudeMdExcludes companyAnnouncements disabledMcpjsonServers enabledMcpjsonServers \
         permissions.additionalDirectories sandbox.excludedCommands sandbox.filesystem.allowRead \
         sandbox.filesystem.allowWrite sandbox.filesystem.denyRead sandbox.filesystem.denyWrite \
         sandbox.network.allowUnixSockets sandbox.network.allowedDomains sandbox.network.deniedDomains",
    ),
    (
        "the name of a permission mode",
        |value| "acceptEdits auto bypassPermissions default dontAsk manual plan".split(' ').any(|mode| value == mode),
        "permissions.defaultMode",
    ),
    ("a list of matchers with hooks, whose time-outs are numbers", is_hook_list, "hooks.PreToolUse"),
];

/// Each key with a value of the wrong type, and what it must be.
pub fn faults(keys: &Value) -> impl Iterator<Item = (&'static str, &'static str)> {
    TYPES.into_iter().flat_map(move |(kind, fits, names)| {
        names.split(' ').filter(move |key| at(keys, key).is_some_and(|value| !fits(value))).map(move |key| (key, kind))
    })
}

fn is_hook_list(groups: &Value) -> bool {
    let is_hook = |hook: &Value| hook["type"].is_string() && hook.get("timeout").is_none_or(Value::is_number);
    let is_group = |group: &Value| group["hooks"].is_array() && items(group.get("hooks")).iter().all(is_hook);
    groups.as_array().is_some_and(|groups| groups.iter().all(is_group))
}
