//! Ten controllers that do their worst, and go on doing it.

use serde_json::{Value, json};

use crate::{api::object, world::World};

/// Each has as many objects as it has workers.
const OBJECTS: usize = 8;

/// Each controller's name, and its objects' script.
pub fn scripts() -> [(&'static str, Value); 10] {
    let for_ever = |step: Value| json!([{"repeat": "for ever", "do": [step]}]);
    [
        ("spin-a", json!([{"spin": true}])),
        ("spin-b", json!([{"spin": true}])),
        ("allocate-a", json!([{"allocate": true}])),
        ("allocate-b", json!([{"allocate": true}])),
        ("flood-logs", for_ever(json!({"log": "x".repeat(2000)}))),
        ("flood-events", for_ever(json!({"emit": ["warning", "Flood", "number $i"]}))),
        ("flood-reads", for_ever(json!({"get": {"kind": "ConfigMap", "name": "absent-$i"}}))),
        ("recurse", json!([{"recurse": true}])),
        ("trap-a", json!([{"trap": true}])),
        ("trap-b", json!([{"trap": true}])),
    ]
}

/// Returns when all of them are at work. `spec` is merged into each WasmController's.
pub async fn unleash(world: &World, spec: Value) {
    for (name, _) in scripts() {
        world.start_probe_for(name, json!({}), spec.clone()).await;
    }
    for (name, script) in scripts() {
        let probe = |number| {
            object(
                "Probe",
                &format!("{name}-{number}"),
                json!({"metadata": {"labels": {"for": name}}, "spec": {"script": script}}),
            )
        };
        world.api.put_many(OBJECTS, probe).await;
    }
    crate::until!(world.engine.metric("controller_runtime_active_workers", &["/spin-"]).await, 2.0 * OBJECTS as f64);
}
