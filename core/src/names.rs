//! The labels, annotations, finalizers and field managers that Trimtab leaves on objects. They are
//! stored in users' clusters, so none of this may change.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Key, text::hex};

/// Begins every key of ours.
pub const DOMAIN: &str = "trimtab.dev/";
/// On a child: which controller made it.
pub const CONTROLLER_LABEL: &str = "trimtab.dev/controller";
/// On a child: its parent's UID.
pub const PARENT_UID_LABEL: &str = "trimtab.dev/parent-uid";
/// On a child: its parent's `namespace/name`.
pub const PARENT_ANNOTATION: &str = "trimtab.dev/parent";
/// On a child: the hash of the body last applied.
pub const HASH_ANNOTATION: &str = "trimtab.dev/hash";
/// On a child: it outlives its parent and is never pruned.
pub const RETAIN_ANNOTATION: &str = "trimtab.dev/retain";
/// On a reconciled object: `"true"` holds it still.
pub const PAUSED_ANNOTATION: &str = "trimtab.dev/paused";
/// On a reconciled object: a new value forces a run.
pub const REQUESTED_AT_ANNOTATION: &str = "reconcile.fluxcd.io/requestedAt";
/// On a reconciled object: equal to the request, it asks for a forced run.
pub const FORCE_AT_ANNOTATION: &str = "reconcile.fluxcd.io/forceAt";
/// Begins the field managers whose `managedFields` entries the cache keeps.
pub const CHILD_MANAGER_PREFIX: &str = "trimtab/";

/// The names of one controller.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Names {
    /// The value of [`CONTROLLER_LABEL`].
    pub label: String,
    pub finalizer: String,
    /// Writes the reconciled object's own status and metadata.
    pub manager: String,
    /// On a parent: the undeclared kinds of its children.
    pub kinds_annotation: String,
}

impl Names {
    /// `owner` is the WasmController, or a native controller's own name.
    pub fn new(owner: &Key, controller: &str) -> Self {
        let readable =
            if owner.name() == controller { controller.into() } else { format!("{}.{controller}", owner.name()) };
        let label = fit(&readable, &format!("{owner}/{controller}"), 57);
        Self {
            finalizer: format!("{DOMAIN}{label}"),
            manager: format!("trimtab-{label}"),
            kinds_annotation: format!("{DOMAIN}kinds.{label}"),
            label,
        }
    }

    /// Writes what one parent's runs patch. Under the children's manager a target would look like a child.
    pub fn patch_manager(&self, parent: &Key) -> String {
        self.child_manager(parent).replacen('/', ":", 1)
    }

    /// Writes the children of one parent.
    pub fn child_manager(&self, parent: &Key) -> String {
        let parent = parent.to_string();
        format!("{CHILD_MANAGER_PREFIX}{}/{}", self.label, fit(&parent.replace('/', "."), &parent, 62))
    }
}

/// As much of `readable` as fits in `limit` bytes of a label value, then a hash of `identity`.
pub fn fit(readable: &str, identity: &str, limit: usize) -> String {
    let hash = hex(&Sha256::digest(identity)[..6]);
    let safe = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' };
    let stem: String = readable.chars().map(safe).take(limit - hash.len() - 1).collect();
    match stem.trim_matches(['-', '.']) {
        "" => hash,
        stem => format!("{stem}-{hash}"),
    }
}
