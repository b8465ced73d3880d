//! One suite for the real server and for `trimtab_sdk::testing`, which must not tell them apart.

use trimtab_sdk::{Kind, testing::Cluster};

use crate::prelude::*;

/// What a user does, or a script for the next run.
enum Act {
    Put(Value),
    Edit(&'static str, Value),
    Delete(&'static str),
    Run(Value),
}

fn step(verb: &str, name: &str, more: Value) -> Value {
    merged(json!({"do": verb, "name": name}), more)
}

fn child(name: &str, data: Value, options: Value) -> Value {
    json!({"do": "apply", "body": object("ConfigMap", name, json!({"data": data})), "options": options})
}

/// All that both should have in common, of the Probe and of the objects beside it.
fn picture(probe: &Value, others: Vec<Value>) -> Value {
    let keys = |map: &Value| map.as_object().map(|map| map.keys().cloned().collect::<Vec<_>>());
    let count = |list: &Value| list.as_array().map_or(0, Vec::len);
    let other = |it: &Value| {
        let metadata = &it["metadata"];
        json!([
            metadata["name"],
            it["data"],
            keys(&metadata["labels"]),
            keys(&metadata["annotations"]),
            count(&metadata["ownerReferences"]),
            metadata["deletionTimestamp"].is_string()
        ])
    };
    let (ready, metadata) = (condition(probe, "Ready"), &probe["metadata"]);
    json!({
        "results": probe["status"]["results"], "ready": [ready["status"], ready["reason"], ready["observedGeneration"]],
        "generation": metadata["generation"], "finalizers": count(&metadata["finalizers"]), "others": others.iter().map(other).collect::<Vec<_>>(),
    })
}

async fn conform(acts: Vec<Act>) {
    let (world, mut memory) = (World::new().await, Cluster::new(twin::TrimtabModule));
    world.install("twin", &[]).await.ok();
    let (probe, config_maps) = (Kind::new("test.trimtab.dev/v1", "Probe").named("twin"), Kind::new("v1", "ConfigMap"));
    for (position, act) in acts.into_iter().enumerate() {
        match act {
            Act::Put(object) => drop((memory.apply(&object), world.api.apply(&object).await)),
            Act::Edit(name, patch) => drop((
                memory.edit(config_maps.named(name), patch.clone()),
                world.api.edit("ConfigMap", name, patch).await,
            )),
            Act::Delete(name) => {
                memory.delete(config_maps.named(name));
                world.api.delete("ConfigMap", name).await;
            }
            Act::Run(steps) => {
                // What a user did reaches the engine's caches a moment later, so the run waits behind a mark.
                let mark = config_map("zz-mark", &position.to_string());
                let spec = object("Probe", "twin", json!({"spec": {"steps": steps, "mark": position.to_string()}}));
                drop((
                    memory.apply(&mark),
                    memory.apply(&spec),
                    world.api.apply(&mark).await,
                    world.api.apply(&spec).await,
                ));
                memory.settle();
                let real = world.api.ready("Probe", "twin").await;
                let mut others = [world.api.list("ConfigMap").await, world.api.list("Secret").await].concat();
                others.retain(|it| it["metadata"]["labels"]["trimtab.dev/installed-for"].is_null());
                let in_memory = [memory.objects(&config_maps), memory.objects(&Kind::new("v1", "Secret"))].concat();
                assert_eq!(
                    picture(&memory.object(probe.clone()), in_memory),
                    picture(&real, others),
                    "in memory, then real, at act {position}"
                );
            }
        }
    }
}

#[tokio::test]
async fn applying_repairing_and_pruning_children() {
    let none = Value::Null;
    conform(vec![
        Act::Run(json!([
            child("a", json!({"x": "1", "y": "2"}), none.clone()),
            child("b", json!({"x": "1"}), none.clone()),
            step("children", "", json!({}))
        ])),
        Act::Edit("a", json!({"data": {"x": "edited", "theirs": "3"}})),
        Act::Run(json!([
            child("a", json!({"x": "1"}), none.clone()),
            step("keep", "b", json!({})),
            step("prune", "", json!({}))
        ])),
        Act::Run(json!([
            child("kept", json!({}), json!({"retain": true})),
            child("once", json!({"x": "1"}), json!({"update": "Never"}))
        ])),
        Act::Run(json!([child("once", json!({"x": "2"}), json!({"update": "Never"})), step("prune", "", json!({}))])),
        Act::Delete("once"),
        Act::Run(json!([child("once", json!({"x": "2"}), json!({"update": "Never"}))])),
        Act::Run(json!([{"do": "apply", "body": object("Secret", "s", json!({"stringData": {"k": "v"}}))}])),
    ])
    .await;
}

#[tokio::test]
async fn taking_creating_patching_and_deleting_what_is_someone_elses() {
    let patch = |name: &str, how: &str, body: Value, options: Value| {
        step("patch", name, json!({"how": how, "body": body, "options": options}))
    };
    let held = merged(config_map("held", "1"), json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    conform(vec![
        Act::Put(config_map("theirs", "1")),
        Act::Put(config_map("other", "1")),
        Act::Put(held),
        Act::Run(json!([child("theirs", json!({"x": "1"}), Value::Null), child("theirs", json!({"x": "1"}), json!({"adopt": true}))])),
        Act::Run(json!([{"do": "create", "body": config_map("other", "2")}, {"do": "create", "body": config_map("new", "2"), "options": {"owned": true}}])),
        Act::Run(json!([
            patch("absent", "Merge", json!({"data": {"x": "1"}}), Value::Null),
            patch("other", "Merge", json!({"data": {"x": "1"}}), json!({"resourceVersion": "1"})),
            patch("other", "Merge", json!({"data": {"x": "1"}}), Value::Null),
            patch("other", "Json", json!([{"op": "test", "path": "/data/x", "value": "2"}]), Value::Null),
            patch("other", "Json", json!([{"op": "move", "from": "/data/x", "path": "/data/y"}]), Value::Null),
            patch("other", "Apply", json!({"data": {"text": "mine"}}), Value::Null),
            patch("other", "Apply", json!({"data": {"text": "mine"}}), json!({"force": true})),
        ])),
        Act::Run(json!([step("delete", "absent", json!({})), step("delete", "other", json!({"options": {"uid": "another"}})), step("delete", "new", json!({})), step("delete", "held", json!({}))])),
        Act::Edit("held", json!({"metadata": {"finalizers": null}})),
        Act::Run(json!([step("get", "held", json!({}))])),
    ])
    .await;
}

#[tokio::test]
async fn reading_by_name_label_and_index() {
    let list = |options: Value| step("list", "", json!({"options": options}));
    let labelled = |name: &str, text: &str, tier: &str| {
        Act::Put(merged(config_map(name, text), json!({"metadata": {"labels": {"tier": tier}}})))
    };
    conform(vec![
        labelled("b", "same", "web"),
        labelled("a", "same", "db"),
        labelled("c", "other", "web"),
        Act::Run(json!([
            step("get", "a", json!({})),
            step("get", "absent", json!({})),
            step("get", "a/b", json!({})),
            list(json!({"labelSelector": "tier in (web)"})),
            list(json!({"labelSelector": "tier in web"})),
            list(json!({"index": {"name": "text", "value": "same"}})),
            list(json!({"index": {"name": "undeclared", "value": "same"}})),
        ])),
    ])
    .await;
}
