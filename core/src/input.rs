//! What a run is given.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::{Map, Value};

use crate::{
    Key, Object,
    manifest::{ControllerManifest, Metric},
    names::Names,
};

/// What all of a controller's runs share.
#[derive(Clone, Debug)]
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
        }
    }
}

/// What differs from run to run.
#[derive(Clone, Debug)]
pub struct Input {
    pub subject: Object,
    /// Milliseconds since the Unix epoch.
    pub now_ms: u64,
    pub seed: [u8; 32],
    pub reconcile_id: String,
    /// 1, plus the failures since the last success.
    pub attempt: u32,
    /// The object has left the controller's scope, and only its finalizer is to be given up.
    pub handed_on: bool,
    /// The object is gone although it held the finalizer, and only its children are to be cleaned
    /// up. The server lets a delete overtake a finalizer that is added at the same moment.
    pub vanished: bool,
    /// Why the engine is slowing this object's runs, if it is.
    pub throttled: Option<String>,
    pub memo: Memo,
    /// Status fields that the kind's schema is known to lack.
    pub dropped_fields: Arc<BTreeSet<Vec<String>>>,
}

impl Input {
    pub fn new(subject: Object, now_ms: u64, seed: [u8; 32]) -> Self {
        Self {
            subject,
            now_ms,
            seed,
            reconcile_id: String::new(),
            attempt: 1,
            handed_on: false,
            vanished: false,
            throttled: None,
            memo: Memo::default(),
            dropped_fields: Arc::default(),
        }
    }
}

/// Fingerprints of writes, each with the version that it produced. It keeps a write that the server
/// rewrites from being sent again and again. Losing it costs one write.
#[derive(Clone, Debug, Default)]
pub struct Memo(Box<[u64]>);

impl Memo {
    pub(crate) fn new(mut fingerprints: Vec<u64>) -> Self {
        fingerprints.sort_unstable();
        Self(fingerprints.into())
    }

    pub(crate) fn holds(&self, fingerprint: u64) -> bool {
        self.0.binary_search(&fingerprint).is_ok()
    }
}
