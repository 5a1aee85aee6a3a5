//! A request file and the artifact in it.
#![no_main]

use std::path::Path;

use policy::{RelPath, edit, json, limits};
use serde_json::Value;
use wire::Request;
use wire::artifact::{self, Artifact};
use wire::request::Received;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(value) = json::parse(bytes) {
        let signed = json::spaced(&value);
        assert!(signed.iter().all(|byte| (b' '..=b'~').contains(byte)));
        assert!(json::parse(&signed).is_ok());
    }
    let request = match Received::parse(bytes).request {
        Ok(request) => request,
        Err(refusal) => return assert!((1..2000).contains(&refusal.0.len())),
    };
    let fields = request.to_json();
    match request {
        Request::ApplyProposal { artifact, .. }
        | Request::StageProposal { artifact }
        | Request::RunRequest { artifact, .. } => check_artifact(&artifact),
        _ => {
            let again = Received::parse(Value::from(fields.clone()).to_string().as_bytes());
            assert_eq!(again.request.unwrap().to_json(), fields);
        }
    }
});

fn check_artifact(value: &Value) {
    let _ = artifact::sender(value);
    match Artifact::parse(value) {
        Ok(Artifact::Change(change)) => {
            assert_eq!(value["content"], change.content);
            assert!(change.rationale.0.len() <= limits::PROSE_BYTES);
            check_path(&change.path);
        }
        Ok(Artifact::Edit(it)) => {
            let before = it.rationale.0.as_bytes();
            if let Ok(after) = edit::apply(before, &it.edits) {
                let (old, new) =
                    it.edits.iter().fold((0, 0), |(old, new), it| (old + it.old.len(), new + it.new.len()));
                assert_eq!(after.len() + old, before.len() + new);
            }
        }
        Ok(Artifact::Delete { path, .. } | Artifact::Move { to: path, .. }) => check_path(&path),
        Ok(Artifact::Command(_)) | Err(_) => {}
    }
}

/// A path that is accepted stays below the root.
fn check_path(spelt: &str) {
    let Ok(path) = RelPath::in_project(spelt, Path::new("/p")) else { return };
    assert!(path.as_str().split('/').all(|name| !matches!(name, "" | "." | "..") && !name.contains('\0')));
    // The ledger stores this spelling, and a restart reads it back.
    assert_eq!(path.as_str().parse::<RelPath>().as_ref(), Ok(&path));
}
