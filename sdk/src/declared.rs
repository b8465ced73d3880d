//! What a module is made of, with the types erased.

use serde_json::{Value, json};

use crate::{Action, Context, Kind, ObjectRef, Result, host::hooks::Admitted};

pub(crate) type Handler<T> = Box<dyn Fn(&str, &mut Context) -> Result<T>>;
pub(crate) type Mapper = Box<dyn Fn(Option<&str>, Option<&str>, &Context) -> Result<Vec<ObjectRef>>>;
type Converter = Box<dyn Fn(&str) -> Result<String>>;
/// Gets the module's manifest and, for a controller, its own entry.
pub(crate) type Describer = Box<dyn FnOnce(&mut Value, &mut Value)>;

/// A controller or a webhook.
pub struct Declared {
    pub(crate) name: String,
    pub(crate) part: Part,
    pub(crate) finalize: Option<Handler<Action>>,
    pub(crate) mappers: Vec<(String, Kind, Mapper)>,
    pub(crate) versions: Vec<Version>,
    /// Each adds to the manifest. They are put off because every run declares the module anew.
    pub(crate) describers: Vec<Describer>,
}

pub(crate) enum Part {
    Controller(Handler<Action>),
    Webhook(Handler<Admitted>),
}

/// A version of a kind other than the one that is stored.
pub(crate) struct Version {
    pub kind: Kind,
    pub to_stored: Converter,
    pub from_stored: Converter,
}

impl Declared {
    pub(crate) fn new(name: &str, part: Part) -> Self {
        Self {
            name: name.into(),
            part,
            finalize: None,
            mappers: Vec::new(),
            versions: Vec::new(),
            describers: Vec::new(),
        }
    }
}

/// Adds to a list in the manifest, unless it is there.
pub(crate) fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) if items.contains(&item) => {}
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}
