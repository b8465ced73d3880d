//! Naming kinds and objects from their Rust types.

use kube::{Resource, core::ObjectMeta};

use crate::{Kind, ObjectRef};

/// Metadata with only a name. The namespace defaults to the reconciled object's.
pub fn named(name: impl Into<String>) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() }
}

/// The kind of a typed object, as in `kind_of::<Secret>().named("token")`.
pub fn kind_of<K: Resource<DynamicType = ()>>() -> Kind {
    Kind::new(&K::api_version(&()), &K::kind(&()))
}

/// Names a typed object.
pub fn reference_to<K: Resource<DynamicType = ()>>(object: &K) -> ObjectRef {
    let mut reference = kind_of::<K>().named(object.meta().name.clone().unwrap_or_default());
    reference.namespace.clone_from(&object.meta().namespace);
    reference
}
