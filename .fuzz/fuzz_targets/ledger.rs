//! Ledger lines, as a forger would write them and as the runner signs them.
#![no_main]

use std::sync::LazyLock;

use policy::text;
use wire::ledger::{Row, Tip, sign_row, walk};
use wire::staged::Entry;
use wire::{LedgerKey, Places};

static KEY: LazyLock<LedgerKey> =
    LazyLock::new(|| LedgerKey::create(&Places { home: tempfile::tempdir().unwrap().path().into() }).unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let forged = walk(bytes, &KEY, Tip::default(), |_, _| panic!("an unsigned row was accepted")).unwrap();
    assert_eq!(forged.problem().is_some(), !bytes.is_empty());

    let rows: Vec<_> = bytes.split(|&byte| byte == b'\n').filter_map(Row::parse).collect();
    let mut file = Vec::new();
    let head = rows.iter().fold(Tip::default(), |tip, row| sign_row(&KEY, tip, row, &mut file));
    let mut read = Vec::new();
    let walked = walk(&file[..], &KEY, head, |_, line| read.push(Row::parse(line).unwrap())).unwrap();
    assert_eq!((walked.problem(), walked.tip, &read), (None, head, &rows));
    for row in &rows {
        let summary = row.summary();
        assert_eq!(text::visible(&summary), summary);
        Entry::from_row(1, row);
    }

    if !file.is_empty() {
        let at = bytes.iter().fold(0, |at, &byte| (at * 31 + usize::from(byte)) % file.len());
        let is_found = |rows: &[u8]| walk(rows, &KEY, head, |_, _| ()).unwrap().tampering.is_some();
        assert!(is_found(&file[..at]));
        file[at] ^= bytes[0].max(1);
        assert!(is_found(&file));
    }
});
