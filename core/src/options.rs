//! The options of each call. A guest sends them as JSON; a default is left out, so that a module
//! runs on any engine that has the options it really uses.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Kind, ObjectRef};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Declares an options struct with one builder method for each field.
macro_rules! options {
    ($(#[doc = $doc:literal])* $name:ident { $($(#[doc = $field_doc:literal])* $field:ident: $type:ty = $form:tt,)* }) => {
        $(#[doc = $doc])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields, default)]
        #[non_exhaustive]
        #[must_use]
        pub struct $name {
            $($(#[doc = $field_doc])* #[serde(skip_serializing_if = "is_default")] pub $field: $type,)*
        }

        impl $name {
            /// The defaults.
            pub fn new() -> Self {
                Self::default()
            }

            $(options!(@setter $(#[doc = $field_doc])* $field $form);)*
        }
    };
    (@setter $(#[doc = $doc:literal])* $field:ident flag) => {
        $(#[doc = $doc])*
        pub fn $field(mut self) -> Self {
            self.$field = true;
            self
        }
    };
    (@setter $(#[doc = $doc:literal])* $field:ident (one $item:ty)) => {
        $(#[doc = $doc])*
        pub fn $field(mut self, value: impl Into<$item>) -> Self {
            self.$field = value.into().into();
            self
        }
    };
    (@setter $(#[doc = $doc:literal])* $field:ident (many $item:ty)) => {
        $(#[doc = $doc])*
        pub fn $field(mut self, values: impl IntoIterator<Item = impl Into<$item>>) -> Self {
            self.$field = values.into_iter().map(Into::into).collect();
            self
        }
    };
    (@setter $(#[doc = $doc:literal])* $field:ident custom) => {};
}

options! {
    /// For reading one object.
    GetOptions {
        /// Asks the API server, not the cache.
        live: bool = flag,
        /// Reads a subresource, such as `scale`, from the API server.
        subresource: Option<String> = (one String),
    }
}

options! {
    /// For listing objects. The default is the reconciled object's namespace, or every namespace if
    /// it has none.
    ListOptions {
        /// Lists this namespace.
        namespace: Option<String> = (one String),
        /// Lists every namespace in the controller's scope.
        all_namespaces: bool = flag,
        /// Only objects that match, as in `kubectl get -l`.
        label_selector: String = (one String),
        /// Only objects that have this value in a declared index.
        index: Option<IndexMatch> = custom,
        /// Only objects that have this owner.
        owner: Option<OwnerMatch> = custom,
        /// Asks the API server, not the cache.
        live: bool = flag,
    }
}

impl ListOptions {
    /// Only objects that have `value` in the declared index `name`.
    pub fn index(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.index = Some(IndexMatch { name: name.into(), value: value.into() });
        self
    }

    /// Only objects with one owner reference that has both. An empty one matches anything.
    pub fn owner(mut self, name: impl Into<String>, uid: impl Into<String>) -> Self {
        self.owner = Some(OwnerMatch { name: name.into(), uid: uid.into() });
        self
    }
}

/// A value in a named index.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct IndexMatch {
    /// The index's name.
    pub name: String,
    /// The value to find.
    pub value: String,
}

/// An owner reference to find.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct OwnerMatch {
    /// The owner's name; empty matches any.
    pub name: String,
    /// The owner's UID; empty matches any.
    pub uid: String,
}

impl OwnerMatch {
    #[doc(hidden)]
    pub fn matches(&self, object: &crate::Object) -> bool {
        let fits = |wanted: &str, actual: &str| wanted.is_empty() || wanted == actual;
        is_default(self)
            || object.owners().iter().any(|owner| fits(&self.name, &owner.name) && fits(&self.uid, &owner.uid))
    }
}

options! {
    /// For listing the reconciled object's children.
    ChildrenOptions {
        /// Only these kinds. The default is every kind that is declared or was applied.
        kinds: Vec<Kind> = (many Kind),
    }
}

/// What to do with a child that differs from the body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Update {
    /// Change it. A change to an immutable field stalls the parent.
    #[default]
    InPlace,
    /// Change it, or delete and create it if the change is to an immutable field.
    Recreate,
    /// Leave it as it is.
    Never,
}

options! {
    /// For applying a child.
    ApplyOptions {
        /// What to do if the child exists and differs.
        update: Update = (one Update),
        /// Takes over an existing object that nothing else controls.
        adopt: bool = flag,
        /// The child is never pruned, and outlives its parent.
        retain: bool = flag,
    }
}

options! {
    /// For creating an object.
    CreateOptions {
        /// Posts to a subresource of the object that the body names, such as `eviction` or `token`.
        subresource: Option<String> = (one String),
        /// Makes the object a child of the reconciled object.
        owned: bool = flag,
    }
}

/// The format of a patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum PatchType {
    /// A JSON merge patch (RFC 7386).
    Merge,
    /// A JSON patch (RFC 6902).
    Json,
    /// A strategic merge patch, for built-in kinds.
    Strategic,
    /// A server-side apply.
    Apply,
}

options! {
    /// For patching an object.
    PatchOptions {
        /// Patches a subresource, such as `status` or `scale`.
        subresource: Option<String> = (one String),
        /// For an apply: takes fields from other managers.
        force: bool = flag,
        /// Fails with `Conflict` unless the object has this version.
        resource_version: Option<String> = (one String),
    }
}

/// What happens to a deleted object's dependents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Propagation {
    /// They are deleted after it.
    #[default]
    Background,
    /// They are deleted before it.
    Foreground,
    /// They stay.
    Orphan,
}

options! {
    /// For deleting an object.
    DeleteOptions {
        /// What happens to its dependents.
        propagation_policy: Propagation = (one Propagation),
        /// Deletes only the object with this UID. The default is the one that this run saw.
        uid: Option<String> = (one String),
    }
}

options! {
    /// For pruning children.
    PruneOptions {
        /// Only these kinds. The default is every kind that is declared or was applied.
        kinds: Vec<Kind> = (many Kind),
        /// Also prunes if the run ends `waiting`.
        when_waiting: bool = flag,
    }
}

options! {
    /// For folding several conditions into one.
    FoldOptions {
        /// Only these types. Among equally bad ones, the earliest gives the reason and message.
        conditions: Vec<String> = (many String),
        /// Types for which `True` means trouble, besides those that the manifest lists.
        negative_polarity: Vec<String> = (many String),
        /// Only conditions at the highest `observedGeneration` among them.
        latest_generation: bool = flag,
        /// The message becomes `2 of 3 completed`.
        step_counter: bool = flag,
        /// Turns the step counter off if any input has a type outside this list.
        step_counter_if_only: Vec<String> = (many String),
        /// The message becomes `2 of 3 Ready`.
        counter: bool = flag,
        /// Turns the counter off if any input has a type outside this list.
        counter_if_only: Vec<String> = (many String),
        /// Starts the message with the kind and name of the object that it came from.
        source_ref: bool = flag,
        /// Names the source if any input has one of these types.
        source_ref_if: Vec<String> = (many String),
        /// With `source_ref` or `source_ref_if`: names the source as `Reason @ Kind/name`, which needs a
        /// looser schema than the standard one.
        source_ref_in_reason: bool = flag,
    }
}

options! {
    /// For copying another object's `Ready` condition.
    MirrorOptions {
        /// What to say if the source has no `Ready` condition.
        fallback: Option<Fallback> = custom,
    }
}

impl MirrorOptions {
    /// What to say if the source has no `Ready` condition.
    pub fn fallback(mut self, status: bool, reason: impl Into<String>, message: impl Into<String>) -> Self {
        self.fallback = Some(Fallback { status, reason: reason.into(), message: message.into() });
        self
    }
}

/// Stands in for a missing `Ready` condition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Fallback {
    /// `True` or `False`.
    pub status: bool,
    /// The condition's reason.
    pub reason: String,
    /// The condition's message.
    #[serde(default)]
    pub message: String,
}

options! {
    /// For a call outside the cluster.
    SendOptions {
        /// How long the whole exchange may take. The default is 10 s.
        timeout_ms: Option<u64> = (one u64),
    }
}

options! {
    /// For emitting an event.
    EventOptions {
        /// Annotations for the event.
        annotations: BTreeMap<String, String> = custom,
        /// The object that the event is about. The default is the reconciled object.
        regarding: Option<ObjectRef> = (one ObjectRef),
    }
}

impl EventOptions {
    /// Adds one annotation to the event.
    pub fn annotation(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.annotations.insert(key.into(), value.into());
        self
    }
}
