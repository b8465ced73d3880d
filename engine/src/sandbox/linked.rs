//! Mapped code, joined to the host's functions.

use trimtab_core::text::cut;
use wasmtime::component::{Component, InstancePre};

use super::{
    bindings::{hooks, reconciler},
    host::Host,
    runtime::Runtime,
};
use crate::Error;

pub(super) struct Linked {
    pub template: InstancePre<Host>,
    pub reconciler: reconciler::GuestIndices,
    pub hooks: Option<hooks::GuestIndices>,
}

impl Linked {
    pub fn new(runtime: &Runtime, component: &Component) -> Result<Self, Error> {
        let template = runtime.linker.instantiate_pre(component).map_err(|error| {
            Error::Invalid(format!(
                "it imports something that this engine does not offer: {}",
                cut(&format!("{error:#}"), 1024)
            ))
        })?;
        let reconciler = reconciler::GuestIndices::new(&template).map_err(|_| {
            let about = component.component_type();
            let exports: Vec<&str> = about.exports(&runtime.engine).map(|(name, _)| name).take(8).collect();
            let found = cut(&format!("{exports:?}"), 512).into_owned();
            Error::Invalid(format!("it does not export trimtab:controller/reconciler@0.1, but {found}; build it against this engine's contract"))
        })?;
        let hooks = hooks::GuestIndices::new(&template).ok();
        Ok(Self { template, reconciler, hooks })
    }

    /// The names of its imports, and of its exports.
    pub fn interfaces(&self) -> [Vec<String>; 2] {
        let (about, engine) = (self.template.component().component_type(), self.template.engine());
        let imports = about.imports(engine).map(|(name, _)| name.into()).collect();
        [imports, about.exports(engine).map(|(name, _)| name.into()).collect()]
    }
}
