//! The `note` example, from an empty cluster to a thousand objects.

use rustix::process::Signal;
use trimtab::testenv::TestEnv;
use trimtab_tests::{
    api::Api,
    engine::{self, Launch},
    kubectl, program,
};

use crate::prelude::*;

fn note(name: &str, text: &str) -> Value {
    object("Note", name, json!({"spec": {"text": text}}))
}

#[tokio::test]
async fn the_demo_runs_to_its_end() {
    let said = engine::run(&program("trimtab-lab"), "none".as_ref(), &["demo"], "").await.ok();
    ["It is repaired", "Event: Reloaded from note 0.1.0", "keeps running", "STILL HERE"]
        .iter()
        .for_each(|step| assert_says(&said, step));
}

#[tokio::test]
async fn three_commands_suffice_and_a_thousand_notes_cost_two_writes_each_and_then_nothing() {
    let cluster = TestEnv::builder().always_local().start().await.unwrap();
    let (api, kubeconfig) = (Api::new(cluster.config(), "default"), cluster.kubeconfig().unwrap());
    let trimtab = async |arguments: &[&str]| engine::run(&program("trimtab"), &kubeconfig, arguments, "").await;
    let launch = Launch::plain(&kubeconfig);
    let mut engine = launch.start().await;
    until!(engine.log().contains("waiting for the WasmController CRD"));
    trimtab(&["install", guest("note").to_str().unwrap()]).await.fails_with("trimtab crd | kubectl apply");
    engine::run(&kubectl(), &kubeconfig, &["apply", "-f", "-"], &trimtab(&["crd"]).await.ok()).await.ok();
    trimtab(&["install", guest("note").to_str().unwrap()]).await.ok();

    let writes = async |resources: &[&str]| {
        let page = api.server_metrics().await;
        let count = |resource: &str, verb: &str| {
            page.sum("apiserver_request_total", &[&format!("resource=\"{resource}\""), &format!("verb=\"{verb}\"")])
        };
        resources
            .iter()
            .flat_map(|resource| ["POST", "PUT", "PATCH", "APPLY", "DELETE"].map(|verb| count(resource, verb)))
            .sum::<f64>()
    };
    let before = writes(&["notes", "configmaps"]).await;
    api.put_many(1000, |number| note(&format!("note-{number}"), "some text")).await;
    until!(api.count_ready("Note").await, 1000);
    engine.idle().await;
    let converged = writes(&["notes", "configmaps"]).await;
    assert_eq!(converged - before - 1000.0, 2000.0, "writes beside the test's own");
    assert_eq!(api.get("ConfigMap", "note-999").await["metadata"]["ownerReferences"][0]["name"], "note-999");

    let everything = ["notes", "configmaps", "wasmcontrollers", "customresourcedefinitions", "events"];
    let settled = writes(&everything).await;
    engine.signal(Signal::TERM);
    assert!(engine.exit().await.success());
    let engine = launch.start().await;
    let runs = async || engine.metric("controller_runtime_reconcile_total", &["/note/"]).await;
    until!(runs().await, 1000.0);
    engine.idle().await;
    assert_eq!(writes(&everything).await, settled, "after a restart");

    let equivalent = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&equivalent, variant("note", 1)).unwrap();
    trimtab(&["install", equivalent.path().to_str().unwrap()]).await.ok();
    until!(runs().await, 2000.0);
    assert_eq!(
        writes(&["notes", "configmaps"]).await,
        converged + 1.0,
        "after a reload, beside the module's ConfigMap"
    );

    api.within("trimtab-system").edit("WasmController", "note", json!({"spec": {"resync": "1s"}})).await;
    until!(runs().await >= 5000.0);
    assert_eq!(writes(&["notes", "configmaps"]).await, converged + 1.0, "after resyncs");
}

#[tokio::test]
async fn twenty_reloads_lose_no_edit_and_list_nothing_again() {
    let world = World::new().await;
    world.install("note", &[]).await.ok();
    world.put_module("note.wasm", &variant("note", 0));
    world
        .api
        .edit(
            "WasmController",
            "note",
            json!({"spec": {"module": {"configMap": null, "sha256": null, "file": {"path": "note.wasm"}}}}),
        )
        .await;
    world.api.ready("WasmController", "note").await;
    world.proxy.forget();

    let active = async || world.api.get("WasmController", "note").await["status"]["active"]["digest"].clone();
    for reload in 1..=20 {
        let before = active().await;
        let edits = world.api.put_many(20, |number| note(&format!("note-{number}"), &format!("edit {reload}")));
        world.put_module("note.wasm", &variant("note", reload % 2));
        edits.await;
        until!(active().await != before);
    }
    until!(world.api.count_ready("Note").await, 20);
    for number in 0..20 {
        assert_eq!(text_of(&world, &format!("note-{number}")).await, "edit 20");
    }
    assert_eq!(world.proxy.count(|seen| seen.lists("notes") || seen.lists("configmaps")), 0);
    assert_eq!(
        world.proxy.count(|seen| (seen.on("notes") || seen.writes("configmaps")) && !seen.user.ends_with(":note")),
        0
    );
}

#[tokio::test]
async fn deleting_the_wasmcontroller_stops_its_workers_and_unshared_watches_at_the_default_period() {
    let world = World::on(shared_cluster(), |mut launch| {
        launch.flags.retain(|flag| !flag.starts_with("--watch-collection-period"));
        launch
    })
    .await;
    world.install("note", &[]).await.ok();
    world.start_probe("main", owning_config_maps(), json!({})).await;
    until!((world.proxy.open_watches("notes"), world.proxy.open_watches("configmaps")), (1, 1));

    world.api.delete("WasmController", "note").await;
    until!(!world.api.exists("WasmController", "note").await);
    world.api.apply(&note("late", "unseen")).await;
    until!(world.proxy.open_watches("notes"), 0);
    until!(world.proxy.open_watches("configmaps"), 1);
    assert!(!world.api.exists("ConfigMap", "late").await);
    let page = world.engine.metrics().await;
    assert!(page.values("controller_runtime_active_workers", &["/note/"]).is_empty());
    assert_eq!(page.sum("trimtab_controllers_stopped_total", &["/note/"]), 1.0);
}
