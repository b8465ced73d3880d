//! Ways to find cached objects by something other than their name.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use serde_json::Value;
use trimtab_core::{Object, field_path::FieldPath, names};

type Extractor = Arc<dyn Fn(&Object) -> Vec<String> + Send + Sync>;

/// Indexes with one `id` are the same, so controllers that declare one field share its table.
#[derive(Clone)]
pub(crate) struct Index {
    pub(super) id: Arc<str>,
    extract: Extractor,
}

impl Index {
    /// A panic leaves that object out, and must not end the informer that others share.
    pub fn custom(name: &str, extract: impl Fn(&Object) -> Vec<String> + Send + Sync + 'static) -> Self {
        Self {
            id: format!("custom:{name}").into(),
            extract: Arc::new(move |object| catch_unwind(AssertUnwindSafe(|| extract(object))).unwrap_or_default()),
        }
    }

    pub fn field(path: &FieldPath) -> Self {
        let (id, path) = (format!("field:{path}").into(), path.clone());
        Self { id, extract: Arc::new(move |object| path.values(&object.parse::<Value>().unwrap_or_default())) }
    }

    pub fn parent_uid() -> Self {
        Self {
            id: "parent".into(),
            extract: Arc::new(|child| child.label(names::PARENT_UID_LABEL).into_iter().collect()),
        }
    }

    pub fn values(&self, object: &Object) -> Vec<String> {
        (self.extract)(object)
    }
}
