//! A brief. Whatever it says, it opens neither the control plane nor the keys.
#![no_main]

use std::path::Path;

use policy::{Brief, Policy, Site};

const GUARDED: [&str; 5] =
    [".git/config", "src/.git/hooks/x", ".claude/settings.json", ".agentteams/bin/x", "team/brief.json"];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(brief) = Brief::parse(bytes) else { return };
    // The enrolment stores the keys, and the runner loads them from there.
    let stored = Brief::parse(brief.keys().to_string().as_bytes()).unwrap();
    assert!(stored.agents().eq(brief.agents()));
    let keys = Path::new("/h/.config/agentteams");
    let site = Site {
        root: "/h/p".into(),
        brief: "/h/p/team/brief.json".into(),
        home: "/h".into(),
        private: vec![keys.into()],
    };
    let Ok(policy) = Policy::new(brief.keys(), None, site) else { return };
    for (agent, its) in &brief.agent_policies {
        for path in GUARDED {
            assert!(policy.writable_as_output(agent, path.parse().unwrap()).is_err(), "{path}");
        }
        for path in &its.read {
            assert!(!path.split('/').any(|name| name == "..") && !keys.starts_with(policy.site().expand(path)));
        }
        let _ = policy.writable(agent, "src/a b/é.rs".parse().unwrap());
    }
    policy.reaches_into(Path::new("/h/p/src/inner"));
    policy.gates_for(&"src/a.py".parse().unwrap(), &[]).unwrap();
});
