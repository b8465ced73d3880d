//! What the tests of registries and other module sources share.

use sha2::{Digest, Sha256};
use trimtab_tests::engine::Output;

use crate::prelude::*;

pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{:x}", Sha256::digest(bytes))
}

/// Installs `note:stable` from the registry at `host`.
pub async fn install(world: &World, host: &str, more: &[&str]) -> Output {
    world.install(&format!("oci://{host}/note:stable"), &[&["--insecure", "--name", "note"], more].concat()).await
}

pub async fn assert_works(world: &World, text: &str, shown: &str) {
    world.api.put("Note", "hello", json!({"spec": {"text": text}})).await;
    until!(text_of(world, "hello").await, shown);
}
