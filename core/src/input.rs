//! What a run is given.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    Key, Object,
    manifest::{ControllerManifest, Metric},
    names::Names,
};

/// What all of a controller's runs share.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Setup {
    /// The WasmController, or a native controller's own name.
    pub owner: Key,
    pub manifest: ControllerManifest,
    pub names: Names,
    pub metrics: Vec<Metric>,
    pub config: Map<String, Value>,
    pub feature_gates: BTreeMap<String, bool>,
    pub host_calls: u32,
    /// Keeps each run to its object's namespace and to cluster-scoped reads.
    pub confined: bool,
    /// The controller is being removed, so it takes on no new object that it would have to finalize.
    pub retiring: bool,
    /// Nothing that the runs write is stored.
    pub dry_run: bool,
}

impl Setup {
    pub const DEFAULT_HOST_CALLS: u32 = 10_000;

    pub fn new(owner: Key, manifest: ControllerManifest) -> Self {
        Self {
            names: Names::new(&owner, &manifest.name),
            owner,
            manifest,
            metrics: Vec::new(),
            config: Map::new(),
            feature_gates: BTreeMap::new(),
            host_calls: Self::DEFAULT_HOST_CALLS,
            confined: false,
            retiring: false,
            dry_run: false,
        }
    }
}

/// What differs from run to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Input {
    #[serde(with = "crate::object::whole")]
    pub subject: Object,
    /// Milliseconds since the Unix epoch.
    pub now_ms: u64,
    pub seed: [u8; 32],
    pub reconcile_id: String,
    /// 1, plus the failures since the last success.
    pub attempt: u32,
    /// Set if the reconciler has no more to do with the object.
    pub parting: Option<Parting>,
    /// Why the engine is slowing this object's runs, if it is.
    pub throttled: Option<String>,
    pub memo: Memo,
    /// Status fields that the kind's schema is known to lack.
    pub dropped_fields: Arc<BTreeSet<Vec<String>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Parting {
    /// The object has left the controller's scope, and only its finalizer is to be given up.
    HandedOn,
    /// The object is gone although it held the finalizer, and only its children are to be cleaned
    /// up. The server lets a delete overtake a finalizer that is added at the same moment.
    Vanished,
}

impl Input {
    pub fn new(subject: Object, now_ms: u64, seed: [u8; 32]) -> Self {
        Self {
            subject,
            now_ms,
            seed,
            reconcile_id: String::new(),
            attempt: 1,
            parting: None,
            throttled: None,
            memo: Memo::default(),
            dropped_fields: Arc::default(),
        }
    }
}

/// Fingerprints of writes, each with the version that it produced. It keeps a write that the server
/// rewrites from being sent again and again. Losing it costs one write.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "Vec<String>", try_from = "Vec<String>")]
pub struct Memo(Box<[u64]>);

/// As text, since tools such as jq round large numbers.
impl From<Memo> for Vec<String> {
    fn from(memo: Memo) -> Self {
        memo.0.iter().map(u64::to_string).collect()
    }
}

impl TryFrom<Vec<String>> for Memo {
    type Error = std::num::ParseIntError;

    fn try_from(texts: Vec<String>) -> Result<Self, Self::Error> {
        texts.iter().map(|text| text.parse()).collect::<Result<_, _>>().map(Self::new)
    }
}

impl Memo {
    pub(crate) fn new(mut fingerprints: Vec<u64>) -> Self {
        fingerprints.sort_unstable();
        Self(fingerprints.into())
    }

    pub(crate) fn holds(&self, fingerprint: u64) -> bool {
        self.0.binary_search(&fingerprint).is_ok()
    }
}
