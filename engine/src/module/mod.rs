//! A module's bytes, and where they come from.

mod artifact;
mod directory;
mod login;
mod reference;
mod registry;
mod remote;
mod signature;

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use base64::{Engine, prelude::BASE64_STANDARD};
pub(crate) use directory::ModuleDirectory;
use flate2::{Compression, read::MultiGzDecoder, write::GzEncoder};
use serde_json::Value;
use sha2::{Digest, Sha256};
use trimtab_core::{Object, text::hex};
pub(crate) use {
    artifact::Artifact,
    login::Login,
    reference::Reference,
    registry::Registry,
    remote::{Failure, download},
    signature::PublicKeys,
};

use crate::{folder::Folder, sandbox::MAX_MODULE_BYTES, units::show_bytes};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// An uncompressed module, within the size limit.
pub(crate) struct Wasm {
    pub bytes: Vec<u8>,
    /// `sha256:` and 64 hexadecimal digits.
    pub digest: String,
}

impl Wasm {
    /// Reads a module, plain or gzipped.
    pub fn read(source: impl Read) -> Result<Self, String> {
        let mut bytes = bounded(source).map_err(|error| error.to_string())?;
        if bytes.starts_with(&GZIP_MAGIC) {
            bytes = bounded(MultiGzDecoder::new(bytes.as_slice())).map_err(|error| match error.kind() {
                io::ErrorKind::FileTooLarge => error.to_string(),
                _ => format!("its gzip data is cut short or damaged ({error})"),
            })?;
        }
        Ok(Self { digest: digest_of(&bytes), bytes })
    }

    pub fn from_file(path: &Path) -> Result<Self, String> {
        // Opening a pipe would wait for ever.
        if !std::fs::metadata(path).map_err(|error| error.to_string())?.is_file() {
            return Err("it is not a file".into());
        }
        Self::read(File::open(path).map_err(|error| error.to_string())?)
    }

    /// Without a `key`, the ConfigMap must have just one.
    pub fn from_config_map(config_map: &Object, key: Option<&str>) -> Result<Self, String> {
        let tree: Value = config_map.parse().map_err(|error| error.message)?;
        let keys: Vec<&String> = ["binaryData", "data"]
            .iter()
            .filter_map(|field| tree[field].as_object())
            .flat_map(|map| map.keys())
            .collect();
        let key = match (key, keys.as_slice()) {
            (Some(key), _) if keys.iter().any(|present| *present == key) => key,
            (None, [only]) => only.as_str(),
            _ => {
                return Err(format!(
                    "its keys are {keys:?}; set spec.module.configMap.key to the one that holds the module"
                ));
            }
        };
        match tree["binaryData"][key].as_str() {
            Some(encoded) => Self::read(BASE64_STANDARD.decode(encoded).map_err(|error| error.to_string())?.as_slice()),
            None => Self::read(tree["data"][key].as_str().unwrap_or_default().as_bytes()),
        }
    }

    pub fn is_component(&self) -> bool {
        self.bytes.get(6) == Some(&1)
    }

    pub fn into_component(self) -> Result<Self, String> {
        if self.is_component() { Ok(self) } else { Self::read(crate::sandbox::componentize(&self.bytes)?.as_slice()) }
    }

    pub fn hex(&self) -> &str {
        bare(&self.digest)
    }

    /// `expected` may have the `sha256:` prefix or not.
    pub fn check_digest(&self, expected: &str) -> Result<(), String> {
        if bare(expected.trim()).eq_ignore_ascii_case(self.hex()) {
            return Ok(());
        }
        Err(format!(
            "its digest is {}, but spec.module.sha256 asks for {}",
            self.digest,
            trimtab_core::text::cut(expected, 80)
        ))
    }

    pub fn gzip(&self) -> io::Result<Vec<u8>> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
        encoder.write_all(&self.bytes)?;
        encoder.finish()
    }
}

pub(crate) fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex(&Sha256::digest(bytes)))
}

fn bare(digest: &str) -> &str {
    digest.strip_prefix("sha256:").unwrap_or(digest)
}

fn bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_MODULE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_MODULE_BYTES {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it is larger than {}, which is the limit", show_bytes(MAX_MODULE_BYTES)),
        ));
    }
    Ok(bytes)
}

/// Copies of accepted modules, for a restart after their source has changed or gone. They are kept
/// by namespace, so that knowing a digest gives no one another tenant's module.
#[derive(Clone)]
pub(crate) struct Archive(Folder);

impl Archive {
    pub fn open(cache_dir: &Path) -> Result<Self, String> {
        Folder::open(&cache_dir.join("modules")).map(Self)
    }

    pub fn keep(&self, namespace: &str, wasm: &Wasm) -> io::Result<()> {
        match self.find(namespace, &wasm.digest) {
            Some(_) => Ok(()),
            None => self.0.put(&Self::name(namespace, &wasm.digest), &wasm.bytes),
        }
    }

    pub fn find(&self, namespace: &str, digest: &str) -> Option<Wasm> {
        let digest = format!("sha256:{}", bare(digest.trim()).to_lowercase());
        Wasm::read(self.0.file(&Self::name(namespace, &digest)).ok()?).ok().filter(|wasm| wasm.digest == digest)
    }

    fn name(namespace: &str, digest: &str) -> String {
        format!("{}.wasm", hex(&Sha256::digest(format!("{namespace}/{digest}"))))
    }
}
