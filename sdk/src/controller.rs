//! Declaring a controller.

use std::marker::PhantomData;

use kube::{CustomResourceExt, Resource, core::DynamicObject};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    Action, Context, Enqueue, Error, Kind, Metric, ObjectRef, Predicate, Result, Watch, host::decode, kind_of,
};

type Handler = Box<dyn Fn(&str, &mut Context) -> Result<Action>>;
type Mapper = Box<dyn Fn(Option<&str>, Option<&str>, &Context) -> Result<Vec<ObjectRef>>>;

/// A change to a watched object. At least one side is there.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Change<T> {
    /// None for a creation, and for each object of the initial list.
    pub before: Option<T>,
    /// None for a deletion.
    pub after: Option<T>,
}

/// A controller with its type erased.
pub struct Declared {
    pub(crate) name: String,
    pub(crate) reconcile: Handler,
    pub(crate) finalize: Option<Handler>,
    pub(crate) mappers: Vec<(String, Mapper)>,
    /// Each adds to the manifest. They are put off because every run declares the controllers anew.
    pub(crate) describers: Vec<Describer>,
}

/// Gets the module's manifest and this controller's entry.
pub(crate) type Describer = Box<dyn FnOnce(&mut Value, &mut Value)>;

/// One controller, for objects of type `K`. Pass it to [`export_controllers!`](crate::export_controllers).
///
/// What it declares is what `trimtab install` grants it.
#[must_use]
pub struct Controller<K> {
    declared: Declared,
    subject: PhantomData<K>,
}

impl<K> From<Controller<K>> for Declared {
    fn from(controller: Controller<K>) -> Self {
        controller.declared
    }
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) if items.contains(&item) => {}
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

fn handler<K: Resource + DeserializeOwned>(handle: impl Fn(&K, &Context) -> Result<Action> + 'static) -> Handler {
    Box::new(move |text, context| {
        let subject: K = decode(text).map_err(|error| Error::stalled(error.message).with_reason("InvalidObject"))?;
        context.namespace.clone_from(&subject.meta().namespace);
        handle(&subject, context)
    })
}

impl<K: Resource<DynamicType = ()> + DeserializeOwned> Controller<K> {
    /// Calls `reconcile` for each object of its kind, and again whenever the object, a child or
    /// anything that the last run read changes.
    pub fn new(reconcile: impl Fn(&K, &Context) -> Result<Action> + 'static) -> Self {
        Self::of(kind_of::<K>(), reconcile)
    }

    /// The module brings the kind's CRD. If the kind has a status, the engine then keeps `Ready`,
    /// `Reconciling`, `Stalled` and `observedGeneration` in it.
    pub fn with_crd(self) -> Self
    where
        K: CustomResourceExt,
    {
        self.describe(|module, _| push(&mut module["crds"], crate::crd::complete(json!(K::crd()))))
    }
}

impl Controller<DynamicObject> {
    /// A controller for a kind that has no Rust type.
    pub fn dynamic(kind: Kind, reconcile: impl Fn(&DynamicObject, &Context) -> Result<Action> + 'static) -> Self {
        Self::of(kind, reconcile)
    }
}

impl<K: Resource + DeserializeOwned> Controller<K> {
    fn of(kind: Kind, reconcile: impl Fn(&K, &Context) -> Result<Action> + 'static) -> Self {
        let name = kind.name().to_lowercase();
        let declared = Declared {
            name,
            reconcile: handler(reconcile),
            finalize: None,
            mappers: Vec::new(),
            describers: Vec::new(),
        };
        Self { declared, subject: PhantomData }.describe(move |_, entry| entry["for"] = json!(kind))
    }

    fn describe(mut self, describer: impl FnOnce(&mut Value, &mut Value) + 'static) -> Self {
        self.declared.describers.push(Box::new(describer));
        self
    }

    /// The default is the kind in lower case. Its finalizer and its children's labels are derived
    /// from it, so keep it from release to release.
    pub fn name(mut self, name: &str) -> Self {
        self.declared.name = name.into();
        self
    }

    /// Whether the engine keeps the objects' status. The default is true only with [`Controller::with_crd`].
    pub fn status(self, kept: bool) -> Self {
        self.describe(move |_, entry| entry["status"] = kept.into())
    }

    /// Holds each object until `finalize` returns [`Action::done`], when it is deleted or stops
    /// matching the selectors. Children need no finalizer of yours.
    pub fn finalizer(mut self, finalize: impl Fn(&K, &Context) -> Result<Action> + 'static) -> Self {
        self.declared.finalize = Some(handler(finalize));
        self.describe(|_, entry| entry["finalizer"] = true.into())
    }

    /// Declares a kind of child.
    pub fn owns<C: Resource<DynamicType = ()>>(self) -> Self {
        self.owns_kind(kind_of::<C>())
    }

    /// Declares a kind of child that has no Rust type.
    pub fn owns_kind(self, kind: Kind) -> Self {
        self.describe(move |_, entry| push(&mut entry["owns"], json!(kind)))
    }

    /// Declares a kind that runs get or list.
    pub fn reads<R: Resource<DynamicType = ()>>(self) -> Self {
        self.reads_kind(kind_of::<R>())
    }

    /// Declares a kind that runs get or list, and that has no Rust type.
    pub fn reads_kind(self, kind: Kind) -> Self {
        self.describe(move |_, entry| push(&mut entry["reads"], json!(kind)))
    }

    /// Declares a watch. What runs read needs none.
    pub fn watches(self, watch: Watch) -> Self {
        self.describe(move |_, entry| push(&mut entry["watches"], json!(watch)))
    }

    /// Declares a watch whose changes `map` turns into objects to wake. It may read, and not write.
    /// A reference without a namespace is beside the changed object.
    pub fn maps<T: DeserializeOwned>(
        mut self,
        watch: Watch,
        map: impl Fn(&Change<T>, &Context) -> Result<Vec<ObjectRef>> + 'static,
    ) -> Self {
        let mapper: Mapper = Box::new(move |before, after, context| {
            map(&Change { before: before.map(decode).transpose()?, after: after.map(decode).transpose()? }, context)
        });
        self.declared.mappers.push((watch.name().into(), mapper));
        self.watches(watch.enqueue(Enqueue::Map))
    }

    /// Declares an index on a field, such as `spec.secretRef.name`, for lists and watches.
    pub fn index(self, name: &'static str, kind: Kind, field: &'static str) -> Self {
        let index =
            move || json!({"name": name, "apiVersion": kind.api_version(), "kind": kind.name(), "field": field});
        self.describe(move |_, entry| push(&mut entry["indexes"], index()))
    }

    /// Reconciles only objects with these labels.
    pub fn label_selector(self, selector: &'static str) -> Self {
        self.describe(move |_, entry| entry["for"]["labelSelector"] = selector.into())
    }

    /// Reconciles only objects with these annotations.
    pub fn annotation_selector(self, selector: &'static str) -> Self {
        self.describe(move |_, entry| entry["for"]["annotationSelector"] = selector.into())
    }

    /// Reconciles only objects with these field values.
    pub fn field_selector(self, selector: &'static str) -> Self {
        self.describe(move |_, entry| entry["for"]["fieldSelector"] = selector.into())
    }

    /// Which updates wake an object. The default is generation, labels and annotations, or any
    /// change for a kind without a generation.
    pub fn predicates(self, predicates: &'static [Predicate]) -> Self {
        self.describe(move |_, entry| entry["for"]["predicates"] = json!(predicates))
    }

    /// Condition types on which this controller overrules other writers.
    pub fn owned_conditions(self, types: &'static [&'static str]) -> Self {
        self.describe(move |_, entry| entry["conditions"]["owned"] = json!(types))
    }

    /// Condition types for which `True` means trouble.
    pub fn negative_conditions(self, types: &'static [&'static str]) -> Self {
        self.describe(move |_, entry| entry["conditions"]["negative"] = json!(types))
    }

    /// Asks for a right that the declarations do not imply. The core group is `""`.
    pub fn rule(self, group: &'static str, resources: &'static [&'static str], verbs: &'static [&'static str]) -> Self {
        self.describe(move |module, _| {
            push(&mut module["rules"], json!({"apiGroups": [group], "resources": resources, "verbs": verbs}))
        })
    }

    /// Declares a metric.
    pub fn metric(self, metric: Metric) -> Self {
        self.describe(move |module, _| push(&mut module["metrics"], json!(metric)))
    }

    /// The engine refuses a `spec.config` that is no `C`. A module has one configuration type.
    pub fn config<C: JsonSchema>(self) -> Self {
        self.describe(|module, _| {
            let generator =
                SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true).into_generator();
            module["configSchema"] = generator.into_root_schema_for::<C>().into();
        })
    }
}
