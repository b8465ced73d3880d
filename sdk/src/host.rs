//! The contract's bindings, and conversions to and from them.

use serde::{Serialize, de::DeserializeOwned};

use crate::{HostError, ObjectRef};

#[allow(missing_docs, unsafe_code, clippy::all, reason = "generated")]
pub mod bindings {
    wit_bindgen::generate!({ path: "wit", world: "guest-with-hooks", pub_export_macro: true, export_macro_name: "export_world" });
}

#[cfg(target_arch = "wasm32")]
pub(crate) use bindings::trimtab::controller::{env, events, objects, outbound, status, watches};
pub(crate) use bindings::{exports::trimtab::controller::hooks, trimtab::controller::types};

#[cfg(not(target_arch = "wasm32"))]
pub(crate) use crate::testing::host::{env, events, objects, outbound, status, watches};

pub(crate) type Reply<T> = Result<T, HostError>;

impl From<types::HostError> for HostError {
    fn from(error: types::HostError) -> Self {
        let mut converted = Self::new(error.code, error.reason, error.message);
        converted.details = error.details;
        converted
    }
}

impl From<ObjectRef> for types::ObjectRef {
    fn from(target: ObjectRef) -> Self {
        Self {
            api_version: target.kind.api_version().into(),
            kind: target.kind.name().into(),
            namespace: target.namespace,
            name: target.name,
        }
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Reply<String> {
    serde_json::to_string(value).map_err(|error| HostError::bad_request(format!("cannot write JSON: {error}")))
}

/// Nothing is sent for the defaults.
pub(crate) fn given<T: Serialize + Default + PartialEq>(options: &T) -> Reply<Option<String>> {
    (*options != T::default()).then(|| encode(options)).transpose()
}

pub(crate) fn decode<T: DeserializeOwned>(text: impl AsRef<str>) -> Reply<T> {
    serde_json::from_str(text.as_ref()).map_err(|error| {
        let name = std::any::type_name::<T>().rsplit("::").next().unwrap_or_default();
        HostError::bad_request(format!("cannot read the object as a {name}: {error}"))
    })
}
