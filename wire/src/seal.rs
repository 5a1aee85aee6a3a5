//! Sealed results: only the holder of a request's reply key can read or forge one.

use std::fmt;

use policy::Hex;
use serde::{Deserialize, Serialize};

use crate::RequestId;
use crate::key::Mac;

const MAGIC: &[u8] = b"ATSEAL1\n";
/// Padding to one of these hides a result's length.
const SIZES: [usize; 3] = [4096, 65_536, 2_162_688];

#[derive(Clone, Serialize, Deserialize)]
pub struct ReplyKey(Hex<32>);

impl ReplyKey {
    pub fn fresh() -> Self {
        Self(crate::random())
    }

    /// `json` must be within the envelope limit.
    pub fn seal(&self, id: RequestId, json: &[u8]) -> Vec<u8> {
        let size = SIZES.into_iter().find(|size| json.len() + 4 <= *size).expect("envelopes are cut to fit");
        let iv = crate::random::<16>().0;
        let mut file = [MAGIC, &iv, &(json.len() as u32).to_be_bytes(), json].concat();
        let start = MAGIC.len() + iv.len();
        file.resize(start + size, 0);
        self.apply_stream(&iv, &mut file[start..]);
        let tag = self.mac().of(&[MAGIC, id.to_string().as_bytes(), &file[MAGIC.len()..]]);
        file.extend(tag);
        file
    }

    /// `None` unless `file` was sealed with this key for this request.
    pub fn open(&self, id: RequestId, file: &[u8]) -> Option<Vec<u8>> {
        let (body, tag) = file.strip_prefix(MAGIC)?.split_last_chunk::<32>()?;
        self.mac().verifies(&[MAGIC, id.to_string().as_bytes(), body], tag).then_some(())?;
        let (iv, cipher) = body.split_first_chunk::<16>()?;
        let mut length = *cipher.first_chunk::<4>()?;
        self.apply_stream(iv, &mut length);
        let mut plain = cipher.get(..4 + u32::from_be_bytes(length) as usize)?.to_vec();
        self.apply_stream(iv, &mut plain);
        Some(plain.split_off(4))
    }

    fn mac(&self) -> Mac {
        self.derive(b"agentteams-seal-mac-v1")
    }

    fn derive(&self, purpose: &[u8]) -> Mac {
        Mac::new(&Mac::new(&self.0.0).of(&[purpose]))
    }

    fn apply_stream(&self, iv: &[u8; 16], bytes: &mut [u8]) {
        let stream = self.derive(b"agentteams-seal-enc-v1");
        for (counter, block) in (0u64..).zip(bytes.chunks_mut(32)) {
            block.iter_mut().zip(stream.of(&[iv, &counter.to_be_bytes()])).for_each(|(byte, mask)| *byte ^= mask);
        }
    }
}

impl From<Hex<32>> for ReplyKey {
    fn from(key: Hex<32>) -> Self {
        Self(key)
    }
}

impl fmt::Debug for ReplyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ReplyKey(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_opens_and_no_altered_copy_does() {
        let vector = policy::json::parse(include_bytes!("../../tests/vectors/sealed/vector.json")).unwrap();
        let file = include_bytes!("../../tests/vectors/sealed/9ddf8105aa805536a9171dcdb77f1816.sealed");
        let key = ReplyKey::deserialize(&vector["reply_key_hex"]).unwrap();
        let id = RequestId::deserialize(&vector["request_id"]).unwrap();
        assert_eq!(key.open(id, file).unwrap(), vector["plaintext"].as_str().unwrap().as_bytes());
        assert_eq!(key.open(crate::random(), file), None);
        for at in [0, 10, 30, 4000, file.len() - 1] {
            let mut altered = *file;
            altered[at] ^= 1;
            assert_eq!(key.open(id, &altered), None);
        }
    }

    #[test]
    fn a_result_is_padded_to_the_next_size() {
        let (key, id) = (ReplyKey::fresh(), crate::random());
        for (length, size) in [(0, 4096), (4092, 4096), (4093, 65_536)] {
            let file = key.seal(id, &vec![b'x'; length]);
            assert_eq!((file.len() - 56, key.open(id, &file).unwrap().len()), (size, length));
        }
    }
}
