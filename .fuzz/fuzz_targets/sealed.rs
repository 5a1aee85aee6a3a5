//! A sealed result and the envelope in it.
#![no_main]

use policy::Hex;
use wire::Envelope;
use wire::seal::ReplyKey;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (key, id) = (ReplyKey::from(Hex([7; 32])), Hex([1; 16]));
    assert_eq!(key.open(id, bytes), None);
    let mut file = key.seal(id, bytes);
    assert_eq!(key.open(id, &file).as_deref(), Some(bytes));
    assert_eq!(key.open(Hex([2; 16]), &file), None);
    let at = bytes.iter().fold(0, |at, &byte| (at * 31 + usize::from(byte)) % file.len());
    assert_eq!(key.open(id, &file[..at]), None);
    file[at] ^= 1;
    assert_eq!(key.open(id, &file), None);

    if let Ok(envelope) = serde_json::from_slice::<Envelope>(bytes) {
        let said = |it: &Envelope| (it.id, it.answer.ok, it.answer.exit, it.answer.error.clone());
        assert_eq!(said(&envelope), said(&serde_json::from_slice(&envelope.into_bytes()).unwrap()));
    }
});
