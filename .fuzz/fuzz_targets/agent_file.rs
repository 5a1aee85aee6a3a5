//! An agent's file, read as each harness's. What narrowing gives must audit clean as saved, and stay as it is.
#![no_main]

use std::sync::LazyLock;

use policy::Brief;
use policy::brief::{EXAMPLE, Framework};
use policy::team::{AgentFile, Team};

static BRIEF: LazyLock<Brief> = LazyLock::new(|| Brief::parse(EXAMPLE.as_bytes()).unwrap());

libfuzzer_sys::fuzz_target!(|text: &str| {
    for framework in Framework::ALL {
        let path = format!("{}/coder{}", framework.agents_folder(), framework.suffixes()[0]);
        let team = |text: &str| Team::new(framework, [AgentFile { path: path.clone(), text: Ok(text.into()) }]);
        let before = team(text);
        before.audit(&BRIEF);
        let Some(Ok(narrowed)) = before.members.first().map(|member| member.narrow(&BRIEF)) else { continue };
        let after = team(&narrowed.text);
        assert_eq!(after.audit(&BRIEF), [], "{:?}", narrowed.text);
        assert_eq!(after.members[0].narrow(&BRIEF).unwrap().text, narrowed.text);
    }
});
