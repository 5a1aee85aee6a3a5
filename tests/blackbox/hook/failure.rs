//! When the hook itself fails, the profile decides.

use serde_json::json;

use super::{Answer, bash, by, call, hook, hook_with, with_brief};
use crate::support::World;

/// Events that the hook cannot judge.
fn failures() -> Vec<Vec<u8>> {
    let events = [call("Bash", json!({})), json!({}), json!([1])];
    let broken = [&b""[..], b"{\"tool_name\": \"Bash\"", b"\xff\xfe"].map(<[u8]>::to_vec);
    broken.into_iter().chain(events.map(|event| event.to_string().into_bytes())).collect()
}

#[test]
fn it_fails_open_by_default_and_when_cooperative() {
    let world = World::new();
    for options in [&[][..], &["--profile", "cooperative"]] {
        for stdin in failures() {
            let answer = hook_with(&world, options, &stdin);
            assert!(matches!(&answer, Answer::Unchecked(why) if why.contains("was not checked")), "{answer:?}");
        }
    }
}

#[test]
fn it_fails_closed_when_the_option_or_the_brief_says_confined_or_exclusive() {
    for profile in ["confined", "exclusive"] {
        let briefed = with_brief(&json!({"write_policy": "orchestrator-only", "privilege_profile": profile}));
        for (world, options) in [(&World::new(), &["--profile", profile][..]), (&briefed, &[])] {
            assert_eq!(hook(world, options, &bash("ls")), Answer::Silent);
            for stdin in failures() {
                let answer = hook_with(world, options, &stdin);
                assert!(matches!(&answer, Answer::Blocked(why) if why.contains("is blocked")), "{answer:?}");
            }
        }
    }
}

#[test]
fn text_that_makes_the_shell_parser_panic_hides_nothing() {
    for rest in ["ls 99999999999>x", "ls ~99999999999999999999"] {
        let event = bash(&format!("ls; {rest}; git push --force")).to_string();
        let ran = World::new().ctl_with(&["hook"], event.as_bytes());
        assert_eq!(ran.json()["hookSpecificOutput"]["permissionDecision"], "ask");
    }
}

#[test]
fn a_damaged_or_missing_brief_stops_only_the_calls_that_depend_on_it() {
    let (world, confined) = (World::new(), ["--profile", "confined"]);
    let write = by("coder", call("Write", json!({})));
    assert!(matches!(hook(&world, &confined, &write), Answer::Blocked(why) if why.contains("no enrolment")));
    world.write("brief.json", "{\"write_policy\": ");
    assert!(matches!(hook(&world, &confined, &write), Answer::Blocked(why) if why.contains("brief.json")));
    assert!(matches!(hook(&world, &confined, &by("coder", bash("rm x"))), Answer::Blocked(_)));
    assert!(matches!(hook(&world, &[], &write), Answer::Unchecked(_)));
    assert!(matches!(hook(&world, &[], &by("coder", bash("rm x"))), Answer::Ask(_)));
    assert_eq!(hook(&world, &confined, &call("Write", json!({}))), Answer::Silent);
}

#[test]
fn it_answers_without_waiting_for_its_input_to_close() {
    use std::io::Write;
    let mut command = World::new().command(crate::support::binary("agentteams-ctl"));
    let mut child = command.arg("hook").current_dir("/").stdin(std::process::Stdio::piped()).spawn().unwrap();
    let mut open_pipe = child.stdin.take().unwrap();
    open_pipe.write_all(bash("ls").to_string().as_bytes()).unwrap();
    assert!(crate::support::wait_for("the hook's exit", || child.try_wait().unwrap()).success());
}
