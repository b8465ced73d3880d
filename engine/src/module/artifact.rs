//! A module as an OCI artifact, in the CNCF Wasm layout.

use serde_json::json;
use trimtab_core::manifest::Manifest;

use super::{
    Failure, Registry, Wasm,
    registry::{MANIFEST_TYPE, checked},
    remote::unpack,
};
use crate::sandbox::MAX_MODULE_BYTES;

const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_TYPE: &str = "application/wasm";

/// What a reference named when it was looked up.
#[derive(Clone)]
pub(crate) struct Artifact {
    /// The manifest's, which is what signatures cover and references pin.
    pub digest: String,
    pub layer: String,
}

impl Registry {
    pub async fn resolve(&self) -> Result<Artifact, Failure> {
        let (digest, manifest) = self.manifest(self.reference.version()).await?;
        let mut layers = manifest.layers.unwrap_or_default();
        // A file that was pushed with no media type is fine if it is alone.
        if layers.len() > 1 {
            layers.retain(|layer| layer.media_type == LAYER_TYPE);
        }
        match layers.as_slice() {
            [layer] => Ok(Artifact { digest, layer: checked(&layer.digest)?.into() }),
            _ => Err(Failure::Invalid(format!(
                "it is no artifact with one {LAYER_TYPE} layer; publish with `trimtab push`"
            ))),
        }
    }

    pub async fn pull(&self, artifact: &Artifact) -> Result<Wasm, Failure> {
        unpack(self.blob(&artifact.layer, MAX_MODULE_BYTES).await?).await
    }

    /// Returns the manifest's digest. It depends on the module alone, so a signature outlasts a second push.
    pub async fn push(
        &self,
        wasm: &Wasm,
        about: &Manifest,
        [imports, exports]: [Vec<String>; 2],
    ) -> Result<String, Failure> {
        let mut config = json!({"created": "1970-01-01T00:00:00Z", "architecture": "wasm", "os": "wasip1", "layerDigests": [wasm.digest]});
        if wasm.is_component() {
            config["os"] = "wasip2".into();
            config["component"] = json!({"imports": imports, "exports": exports});
        }
        let config = self.put_blob(CONFIG_TYPE, config.to_string().into()).await?;
        let mut layer = self.put_blob(LAYER_TYPE, wasm.bytes.clone().into()).await?;
        layer.annotations = json!({"org.opencontainers.image.title": format!("{}.wasm", about.name)});
        let annotations = json!({"org.opencontainers.image.version": about.version});
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": [layer], "annotations": annotations});
        self.put_manifest(&manifest).await
    }
}
