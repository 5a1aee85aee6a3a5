//! The operator's signing key. It is used here and never enters the runner.

use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Context as _, Result, anyhow};
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, KeypairBytes};
use ed25519_dalek::{Signer as _, SigningKey, VerifyingKey};
use policy::Sha256;
use policy::grant::Terms;
use serde_json::Value;
use wire::{Places, owned};
use zeroize::Zeroizing;

pub struct Signer {
    key: SigningKey,
    pub key_id: String,
    /// Whether `verify-keys/` has its public half already.
    pub is_trusted: bool,
}

pub fn create_default_key(places: &Places) -> Result<()> {
    if places.signing_key().symlink_metadata().is_ok() {
        return Ok(());
    }
    // Without the public half, which OpenSSL 3.0 could not read.
    let pem = KeypairBytes { secret_key: wire::random::<32>().0, public_key: None }.to_pkcs8_pem(LineEnding::LF)?;
    owned::write_new(&places.signing_key(), pem.as_bytes(), 0o600)?;
    Signer::load(places, None)?.trust(places)
}

impl Signer {
    pub fn load(places: &Places, file: Option<&Path>) -> Result<Self> {
        let (path, name) = match file {
            Some(file) => (file.to_owned(), file.display().to_string()),
            None => (places.signing_key(), "the signing key".into()),
        };
        let pem = match file {
            Some(file) => Some(Zeroizing::new(std::fs::read(file).with_context(|| format!("cannot read {name}"))?)),
            None => owned::read_secret(&path)?,
        };
        let pem =
            pem.with_context(|| format!("there is no {}; run `agentteams-ctl init`, or pass --key", path.display()))?;
        let pem = str::from_utf8(&pem).unwrap_or_default().trim_start_matches('\u{feff}').trim();
        let key = if pem.contains("BEGIN ENCRYPTED PRIVATE KEY") {
            SigningKey::from_pkcs8_encrypted_pem(pem, passphrase(&name)?.as_bytes())
                .map_err(|_| anyhow!("the passphrase does not open {name}, or it is not an Ed25519 key"))?
        } else {
            SigningKey::from_pkcs8_pem(pem).map_err(|_| {
                anyhow!("{name} is not an Ed25519 key in PKCS#8 PEM; `openssl genpkey -algorithm ed25519` makes one")
            })?
        };
        let trusted = trusted_id(places, &key.verifying_key());
        let new_id = || format!("operator-{}", Sha256::of(key.verifying_key()).short());
        Ok(Self { is_trusted: trusted.is_some(), key_id: trusted.unwrap_or_else(new_id), key })
    }

    /// Lets the runner verify what this key signs.
    pub fn trust(&self, places: &Places) -> Result<()> {
        if !self.is_trusted {
            let pem = self.key.verifying_key().to_public_key_pem(LineEnding::LF)?;
            owned::write(&places.verify_key(&self.key_id), pem.as_bytes(), 0o600)?;
        }
        Ok(())
    }

    pub fn sign(&self, terms: &Terms) -> Value {
        terms.signed(&self.key.sign(&terms.payload()))
    }
}

fn trusted_id(places: &Places, key: &VerifyingKey) -> Option<String> {
    std::fs::read_dir(places.verify_keys()).ok()?.flatten().find_map(|entry| {
        let public =
            VerifyingKey::from_public_key_pem(str::from_utf8(&owned::read(&entry.path()).ok()??).ok()?).ok()?;
        (public == *key).then_some(entry.file_name().to_str()?.strip_suffix(".pub.pem")?.to_owned())
    })
}

/// From the terminal without echo, or else one line of standard input.
fn passphrase(name: &str) -> Result<Zeroizing<String>> {
    if std::io::stdin().is_terminal() {
        return Ok(rpassword::prompt_password(format!("Passphrase for {name}: "))?.into());
    }
    let mut line = Zeroizing::new(String::new());
    std::io::stdin().read_line(&mut line)?;
    Ok(line.trim_end_matches(['\r', '\n']).to_owned().into())
}
