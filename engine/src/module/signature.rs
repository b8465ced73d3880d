//! cosign's key-based signatures: a bundle that refers to the manifest, or the older signed payload
//! under a tag or as a referrer. No transparency log is consulted.

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::{SubjectPublicKeyInfoDer, pem::PemObject};
use serde_json::Value;
use webpki::{RawPublicKeyEntity, ring as algorithms};

use super::{
    Artifact, Failure, Registry,
    registry::{Descriptor, SMALL, checked},
};

const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";
const PAYLOAD_TYPE: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";
/// Attestations have the same form as signatures, and differ in this.
const PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
/// Referrers, and signatures, that are looked at for one artifact.
const MAX_CANDIDATES: usize = 64;

#[derive(Clone, PartialEq)]
pub(crate) struct PublicKeys(Vec<SubjectPublicKeyInfoDer<'static>>);

impl PublicKeys {
    /// Every `PUBLIC KEY` block in the files.
    pub fn read<'a>(files: impl Iterator<Item = &'a Vec<u8>>) -> Result<Self, String> {
        let keys: Vec<_> =
            files.flat_map(|pem| SubjectPublicKeyInfoDer::pem_slice_iter(pem).map_while(Result::ok)).collect();
        match keys.len() {
            0 => Err("it holds no PEM public key; put cosign.pub in it".into()),
            1..=MAX_CANDIDATES => Ok(Self(keys)),
            _ => Err(format!("it may hold {MAX_CANDIDATES} keys")),
        }
    }

    fn signed(&self, message: &[u8], signature: &Value) -> bool {
        let signature = decoded(signature);
        let schemes = [
            algorithms::ECDSA_P256_SHA256,
            algorithms::ECDSA_P384_SHA256,
            algorithms::ECDSA_P384_SHA384,
            algorithms::RSA_PKCS1_2048_8192_SHA256,
            algorithms::ED25519,
        ];
        let mut keys = self.0.iter().filter_map(|key| RawPublicKeyEntity::try_from(key).ok());
        keys.any(|key| schemes.iter().any(|scheme| key.verify_signature(*scheme, message, &signature).is_ok()))
    }
}

/// How near a candidate came, from worst to best.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Finding {
    NoSignature,
    OtherKey,
    OtherArtifact,
    Valid,
}

fn finding(by_key: bool, for_artifact: bool) -> Finding {
    match (by_key, for_artifact) {
        (false, _) => Finding::OtherKey,
        (true, false) => Finding::OtherArtifact,
        (true, true) => Finding::Valid,
    }
}

impl Registry {
    pub async fn verify(&self, artifact: &Artifact, keys: &PublicKeys) -> Result<(), Failure> {
        let digest = &artifact.digest;
        let referrers = self.referrers(digest).await?;
        let referrers =
            referrers.iter().rev().filter_map(|referrer| checked(&referrer.digest).ok()).take(MAX_CANDIDATES);
        let holders: Vec<String> =
            referrers.map(String::from).chain([format!("{}.sig", digest.replace(':', "-"))]).collect();
        let (mut best, mut looked_at) = (Finding::NoSignature, 0);
        for holder in holders {
            let mut layers = match self.manifest(&holder).await {
                Err(Failure::NotFound(_)) => continue,
                manifest => manifest?.1.layers.unwrap_or_default(),
            };
            layers.retain(|layer| layer.media_type == PAYLOAD_TYPE || layer.media_type.starts_with(BUNDLE_TYPE));
            while let Some(layer) = layers.pop().filter(|_| looked_at < MAX_CANDIDATES) {
                looked_at += 1;
                best = best.max(match self.blob(&layer.digest, SMALL).await {
                    Err(failure @ (Failure::Unavailable(_) | Failure::HostRefused(_))) => return Err(failure),
                    Err(_) => Finding::NoSignature,
                    Ok(payload) if layer.media_type == PAYLOAD_TYPE => judge_payload(&layer, &payload, digest, keys),
                    Ok(bundle) => judge_bundle(&bundle, digest, keys),
                });
                if best == Finding::Valid {
                    return Ok(());
                }
            }
        }
        Err(Failure::Unsigned(match best {
            Finding::NoSignature => format!("{digest} has no signature; sign it with `cosign sign --key`"),
            Finding::OtherKey => format!("{digest} is signed by another key than those in publicKeySecret"),
            _ => format!("the signature that is stored for {digest} is for other bytes; sign it again"),
        }))
    }
}

fn decoded(text: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(text.as_str().unwrap_or_default()).unwrap_or_default()
}

fn judge_payload(layer: &Descriptor, payload: &[u8], digest: &str, keys: &PublicKeys) -> Finding {
    // The specification capitalises the keys, and cosign does not.
    let claim: Value = serde_json::from_slice(&payload.to_ascii_lowercase()).unwrap_or_default();
    if claim["critical"]["type"] != "cosign container image signature" {
        return Finding::NoSignature;
    }
    let by_key = keys.signed(payload, &layer.annotations["dev.cosignproject.cosign/signature"]);
    finding(by_key, claim["critical"]["image"]["docker-manifest-digest"] == digest)
}

fn judge_bundle(bundle: &[u8], digest: &str, keys: &PublicKeys) -> Finding {
    let bundle: Value = serde_json::from_slice(bundle).unwrap_or_default();
    let (envelope, payload) = (&bundle["dsseEnvelope"], decoded(&bundle["dsseEnvelope"]["payload"]));
    let statement: Value = serde_json::from_slice(&payload).unwrap_or_default();
    if envelope["payloadType"] != STATEMENT_TYPE || statement["predicateType"] != PREDICATE {
        return Finding::NoSignature;
    }
    let message =
        [format!("DSSEv1 {} {STATEMENT_TYPE} {} ", STATEMENT_TYPE.len(), payload.len()).into_bytes(), payload].concat();
    let mut signatures = envelope["signatures"].as_array().into_iter().flatten().take(4);
    let mut subjects = statement["subject"].as_array().into_iter().flatten();
    finding(
        signatures.any(|signature| keys.signed(&message, &signature["sig"])),
        subjects.any(|subject| subject["digest"]["sha256"] == super::bare(digest)),
    )
}
