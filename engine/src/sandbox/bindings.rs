//! The generated side of the guest contract.

wasmtime::component::bindgen!({
    path: "wit",
    world: "guest-with-hooks",
    imports: {
        "trimtab:controller/env.random": trappable,
        "trimtab:controller/objects.get": async,
        "trimtab:controller/objects.list": async,
        "trimtab:controller/objects.children": async,
        "trimtab:controller/objects.apply": async,
        "trimtab:controller/objects.create": async,
        "trimtab:controller/objects.patch": async,
        "trimtab:controller/objects.delete": async,
        "trimtab:controller/objects.keep": async,
        "trimtab:controller/status.flush": async,
        "trimtab:controller/events.emit": async,
        "trimtab:controller/watches.start": async,
        "trimtab:controller/watches.stop": async,
        "trimtab:controller/watches.active": async,
        "trimtab:controller/outbound.send": async,
    },
    exports: { default: async },
});

pub(super) use self::{
    exports::trimtab::controller::{hooks, reconciler},
    trimtab::controller::{env, events, objects, outbound, status, types, watches},
};
