//! Declaring a controller.

use std::marker::PhantomData;

use kube::{CustomResourceExt, Resource, core::DynamicObject};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    Action, Context, Enqueue, Error, Kind, Metric, ObjectRef, Predicate, Result, Watch,
    declared::{Declared, Handler, Mapper, Part, Version, push},
    host::{decode, encode},
    kind_of,
};

/// A change to a watched object. At least one side is there.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Change<T> {
    /// None for a creation, and for each object of the initial list.
    pub before: Option<T>,
    /// None for a deletion.
    pub after: Option<T>,
}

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

fn handler<K: Resource + DeserializeOwned>(
    handle: impl Fn(&K, &Context) -> Result<Action> + 'static,
) -> Handler<Action> {
    Box::new(move |text, context| {
        let subject: K = decode(text).map_err(|error| Error::stalled(error.message).with_reason("InvalidObject"))?;
        context.namespace.clone_from(&subject.meta().namespace);
        handle(&subject, context)
    })
}

fn converted<From: DeserializeOwned, To: Serialize>(
    text: &str,
    convert: impl Fn(From) -> Result<To>,
) -> Result<String> {
    let mut converted = serde_json::to_value(convert(decode(text)?)?)?;
    crate::crd::keep_standard_status(&decode(text)?, &mut converted);
    // An unset `Option` would be stored as a null.
    converted.as_object_mut().into_iter().for_each(trimtab_core::json::drop_nulls);
    Ok(encode(&converted)?)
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

    /// Adds the version `V` to the CRD of [`Controller::with_crd`], which must come first. `K` is what
    /// is stored and reconciled. A round trip must lose nothing.
    ///
    /// ```
    /// # use trimtab_sdk::prelude::*;
    /// mod v1 {
    /// #   use trimtab_sdk::prelude::*;
    ///     #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    ///     #[kube(group = "example.com", version = "v1", kind = "Note", namespaced)]
    ///     pub struct Spec { pub words: String }
    /// }
    ///
    /// #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    /// #[kube(group = "example.com", version = "v2", kind = "Note", namespaced)]
    /// struct Spec { text: String }
    ///
    /// let controller = Controller::new(|_: &Note, _| Ok(Action::done())).with_crd().converts(
    ///     |old: v1::Note| Ok(Note { metadata: old.metadata, spec: Spec { text: old.spec.words } }),
    ///     |new: Note| Ok(v1::Note { metadata: new.metadata, spec: v1::Spec { words: new.spec.text } }),
    /// );
    /// ```
    pub fn converts<V>(
        mut self,
        from_version: impl Fn(V) -> Result<K> + 'static,
        to_version: impl Fn(K) -> Result<V> + 'static,
    ) -> Self
    where
        K: Serialize,
        V: Resource<DynamicType = ()> + CustomResourceExt + Serialize + DeserializeOwned,
    {
        self.declared.versions.push(Version {
            kind: kind_of::<V>(),
            to_stored: Box::new(move |text| converted(text, &from_version)),
            from_stored: Box::new(move |text| converted(text, &to_version)),
        });
        self.describe(|module, _| {
            let mut other = crate::crd::complete(json!(V::crd()));
            other["spec"]["versions"][0]["storage"] = false.into();
            let crds = module["crds"].as_array_mut().into_iter().flatten();
            for crd in crds.filter(|crd| crd["metadata"]["name"] == V::crd_name()) {
                push(&mut crd["spec"]["versions"], other["spec"]["versions"][0].clone());
            }
            module["conversion"] = true.into();
        })
    }
}

impl Controller<DynamicObject> {
    /// A controller for a kind that has no Rust type.
    pub fn dynamic(kind: &Kind, reconcile: impl Fn(&DynamicObject, &Context) -> Result<Action> + 'static) -> Self {
        Self::of(kind.clone(), reconcile)
    }
}

impl<K: Resource + DeserializeOwned> Controller<K> {
    fn of(kind: Kind, reconcile: impl Fn(&K, &Context) -> Result<Action> + 'static) -> Self {
        let declared = Declared::new(&kind.name().to_lowercase(), Part::Controller(handler(reconcile)));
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
        self.owns_kind(&kind_of::<C>())
    }

    /// Declares a kind of child that has no Rust type.
    pub fn owns_kind(self, kind: &Kind) -> Self {
        let kind = kind.clone();
        self.describe(move |_, entry| push(&mut entry["owns"], json!(kind)))
    }

    /// Declares a kind that runs get or list.
    pub fn reads<R: Resource<DynamicType = ()>>(self) -> Self {
        self.reads_kind(&kind_of::<R>())
    }

    /// Declares a kind that runs get or list, and that has no Rust type.
    pub fn reads_kind(self, kind: &Kind) -> Self {
        let kind = kind.clone();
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
        self.declared.mappers.push((watch.name().into(), watch.kind(), mapper));
        self.watches(watch.enqueue(Enqueue::Map))
    }

    /// Declares an index on a field, such as `spec.secretRef.name`, for lists and watches.
    pub fn index(self, name: &'static str, kind: &Kind, field: &'static str) -> Self {
        let kind = kind.clone();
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
