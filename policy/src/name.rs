//! Names and hashes whose shape has been checked.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::Digest;

use crate::{Refusal, refusal, refuse, text};

/// An agent's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Slug(#[schemars(regex(pattern = "^[a-z0-9][a-z0-9-]*$"))] String);

impl Slug {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Slug {
    type Error = Refusal;

    fn try_from(name: String) -> Result<Self, Refusal> {
        let legal = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        if name.is_empty() || name.starts_with('-') || !name.bytes().all(legal) {
            refuse!(
                "{:?} is not an agent name: use lower-case letters, digits and hyphens, as in \"test-writer\"",
                text::shorten(&name, 80)
            );
        }
        Ok(Self(name))
    }
}

impl FromStr for Slug {
    type Err = Refusal;

    fn from_str(name: &str) -> Result<Self, Refusal> {
        name.to_owned().try_into()
    }
}

impl Borrow<str> for Slug {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Slug {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// `N` bytes that travel as hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hex<const N: usize>(pub [u8; N]);

pub type Sha256 = Hex<32>;

impl Sha256 {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(sha2::Sha256::digest(bytes).into())
    }
}

impl<const N: usize> Hex<N> {
    /// The first eight digits, which listings show and commands accept.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..4])
    }
}

impl<const N: usize> FromStr for Hex<N> {
    type Err = Refusal;

    // The text is left out of the error because it may be a mistyped secret.
    fn from_str(digits: &str) -> Result<Self, Refusal> {
        let mut bytes = [0; N];
        hex::decode_to_slice(digits, &mut bytes).map_err(|_| refusal!("expected {} hex digits", 2 * N))?;
        Ok(Self(bytes))
    }
}

impl<const N: usize> fmt::Display for Hex<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl<const N: usize> fmt::Debug for Hex<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The version of a file that a change starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    Absent,
    File(Sha256),
}

impl Base {
    pub fn of(content: Option<&[u8]>) -> Self {
        content.map(Sha256::of).into()
    }

    pub fn hash(self) -> Option<Sha256> {
        match self {
            Self::Absent => None,
            Self::File(hash) => Some(hash),
        }
    }
}

impl From<Option<Sha256>> for Base {
    fn from(hash: Option<Sha256>) -> Self {
        hash.map_or(Self::Absent, Self::File)
    }
}

impl FromStr for Base {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        match text {
            "absent" => Ok(Self::Absent),
            _ => text.parse().map(Self::File).map_err(|_| {
                refusal!("base_sha256 must be the file's SHA-256 as 64 hex digits, or \"absent\" for a new file")
            }),
        }
    }
}

impl fmt::Display for Base {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.pad("absent"),
            Self::File(hash) => hash.fmt(f),
        }
    }
}

fn parse_string<'de, D: Deserializer<'de>, T: FromStr<Err = Refusal>>(from: D) -> Result<T, D::Error> {
    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Text<'a>(#[serde(borrow)] Cow<'a, str>);
    Text::deserialize(from)?.0.parse().map_err(de::Error::custom)
}

impl<const N: usize> Serialize for Hex<N> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de, const N: usize> Deserialize<'de> for Hex<N> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        parse_string(from)
    }
}

impl Serialize for Base {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Base {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        parse_string(from)
    }
}
