use std::collections::BTreeMap;

use trimtab_tests::engine::Output;

use crate::prelude::*;

async fn web_apps(count: usize) -> World {
    let world = World::new().await;
    world.install("webapp", &[]).await.ok();
    world
        .api
        .put_many(count, |number| {
            object("WebApp", &format!("app-{number}"), json!({"spec": {"image": "app:1", "port": 80}}))
        })
        .await;
    let all_seen =
        async || world.api.list("WebApp").await.iter().all(|app| condition(app, "Ready")["reason"] == "Progressing");
    until!(all_seen().await);
    world.engine.idle().await;
    world
}

async fn diff(world: &World, module: &str, more: &[&str]) -> Output {
    world.trimtab(&[&["diff", guest(module).to_str().unwrap(), "-n", world.namespace()], more].concat()).await
}

/// Every object in the namespace that a module or a command could write, by kind and name.
async fn snapshot(world: &World) -> BTreeMap<String, Value> {
    let mut all = BTreeMap::new();
    for kind in ["WebApp", "Deployment", "Service", "Ingress", "Event", "WasmController", "ConfigMap"] {
        all.extend(
            world
                .api
                .list(kind)
                .await
                .into_iter()
                .map(|it| (format!("{kind}/{}", it["metadata"]["name"].as_str().unwrap()), it)),
        );
    }
    all
}

#[tokio::test]
async fn diff_predicts_exactly_what_an_upgrade_does_to_two_hundred_objects_and_stores_nothing() {
    let world = web_apps(200).await;
    until!(world.api.events("Progressing").await.len() >= 200);
    let same = diff(&world, "webapp", &[]).await;
    assert_eq!(same.code, Some(0), "{}{}", same.stdout, same.stderr);
    assert_says(&same.stdout, "over 200 objects: no change");

    let before = snapshot(&world).await;
    let predicted = diff(&world, "webapp-v2", &["--name", "webapp", "-o", "json"]).await;
    assert_eq!(predicted.code, Some(1), "{}", predicted.stderr);
    assert!(snapshot(&world).await == before, "something was stored");

    world.install("webapp-v2", &["--name", "webapp"]).await.ok();
    until!(world.api.list("Service").await.len(), 0);
    world.engine.idle().await;
    let content = |it: &Value| json!([it["metadata"]["labels"], it["spec"], it["status"]]);
    let after = snapshot(&world).await;
    let happened: BTreeMap<&String, Value> = (before.keys().chain(after.keys()))
        .filter(|name| !["Event/", "WasmController/", "ConfigMap/"].iter().any(|own| name.starts_with(own)))
        .filter(|name| before.get(*name) != after.get(*name))
        .map(|name| (name, content(after.get(name).unwrap_or(&Value::Null))))
        .collect();
    let predicted: Value = serde_json::from_str(&predicted.stdout).unwrap();
    let changes = predicted["objects"].as_array().unwrap().iter().flat_map(|it| it["changes"].as_array().unwrap());
    let name =
        |it: &Value| format!("{}/{}", it["object"]["kind"].as_str().unwrap(), it["object"]["name"].as_str().unwrap());
    let foreseen: BTreeMap<String, Value> = changes.map(|change| (name(change), content(&change["after"]))).collect();
    assert_eq!(
        (foreseen.len(), &predicted["summary"]["changed"], &predicted["summary"]["deleted"]),
        (400, &json!(200), &json!(200))
    );
    assert!(json!(foreseen) == json!(happened));
}

#[tokio::test]
async fn a_gate_holds_a_module_across_a_restart_until_it_is_approved_and_rollback_undoes_it() {
    let mut world = web_apps(3).await;
    let rollback = async |world: &World, more: &[&str]| {
        world.trimtab(&[&["rollback", "-n", world.namespace(), "webapp"], more].concat()).await
    };
    rollback(&world, &[]).await.fails_with("has run no other module");
    let shown = diff(&world, "webapp-v2", &["--name", "webapp"]).await.stdout;
    ["+    app.kubernetes.io/name: app-0-web", "delete Service", "3 to change, 3 to delete"]
        .iter()
        .for_each(|it| assert_says(&shown, it));

    world.api.edit("WasmController", "webapp", json!({"spec": {"upgradeGate": {"maxDeleted": 0}}})).await;
    world.install("webapp-v2", &["--name", "webapp"]).await.fails_with("would delete 3 objects (maxDeleted is 0)");
    world.restart().await;
    world.request_run("WasmController", "webapp").await;
    let held = world.api.reaches("WasmController", "webapp", "UpgradeHeld").await["status"]["held"].clone();
    assert_eq!((&held["changed"], &held["deleted"]), (&json!(3), &json!(3)));
    world.api.delete("Service", "app-0").await;
    until!(world.api.list("Service").await.len(), 3);

    assert_says(&rollback(&world, &[]).await.ok(), "Running webapp 0.1.0");
    world.install("webapp-v2", &["--name", "webapp"]).await.fails_with("is held");
    world.api.edit("WasmController", "webapp", json!({"spec": {"upgradeGate": {"approve": held["digest"]}}})).await;
    until!(world.api.list("Service").await.len(), 0);
    world.api.ready("WasmController", "webapp").await;

    rollback(&world, &["--to", "9.9"]).await.fails_with("but 0.1.0 (sha256:");
    assert_says(&rollback(&world, &["--to", "0.1.0"]).await.ok(), "Running webapp 0.1.0");
    until!(world.api.list("Service").await.len(), 3);
    assert_eq!(world.api.list("ConfigMap").await.len(), 2);
}

#[tokio::test]
async fn a_gate_holds_a_module_on_which_ready_objects_would_fail() {
    let world = World::probing(json!({})).await;
    world.probe("fine", json!({})).await;
    world.api.ready("Probe", "fine").await;
    world.put_module("next.wasm", &variant("probe", 1));
    let spec = json!({"upgradeGate": {}, "module": {"file": {"path": "next.wasm"}}, "config": {"scriptEnds": {"as": "failed", "message": "a bug"}}});
    world.api.edit("WasmController", "main", json!({"spec": spec})).await;
    let held = world.api.reaches("WasmController", "main", "UpgradeHeld").await["status"]["held"].clone();
    assert_eq!(held["examples"], json!([format!("fail Probe {}/fine: a bug", world.namespace())]));
    world.request_run("Probe", "fine").await;
    world.api.ready("Probe", "fine").await;
}

#[tokio::test]
async fn diff_masks_secrets_names_new_rights_and_sends_no_unsafe_request() {
    let world = World::with(&["--allowed-hosts=127.0.0.1"]).await;
    let vault = Web::start(|_| reply(200, "the first value")).await;
    let config = world.file("config.yaml", &format!("vault: {}", vault.origin));
    let settings = ["--config", &config, "--egress", &vault.origin];
    let fresh = diff(
        &world,
        "external-secret",
        &[&settings[..], &["--allowed-hosts=127.0.0.1", "--scope", world.namespace()]].concat(),
    )
    .await;
    assert_says(&fresh.stdout, "New permission: create, delete, get, list, patch, watch secrets");

    world.install("external-secret", &settings).await.ok();
    for name in ["stays", "goes"] {
        world.api.put("ExternalSecret", name, json!({"spec": {"key": "password"}})).await;
        world.api.ready("ExternalSecret", name).await;
    }
    world.api.edit("WasmController", "external-secret", json!({"spec": {"suspend": true}})).await;
    world.api.reaches("WasmController", "external-secret", "Suspended").await;
    world.api.delete("ExternalSecret", "goes").await;
    vault.answer(|_| reply(200, "the second value"));

    let refused = diff(&world, "external-secret", &[]).await;
    assert_eq!(refused.code, Some(2));
    refused.fails_with("--allowed-hosts");
    let shown = diff(&world, "external-secret", &["--allowed-hosts=127.0.0.1"]).await.stdout;
    ["*** (after)", "goes cannot be tried to its end"].iter().for_each(|it| assert_says(&shown, it));
    assert!(
        ["the first value", "the second value"].iter().all(|value| !shown.contains(encoded(value).as_str().unwrap()))
    );

    // The gate counts the Secret that would change, and the object that it cannot try.
    world.put_module("next.wasm", &variant("external-secret", 1));
    let module = json!({"configMap": null, "sha256": null, "file": {"path": "next.wasm"}});
    let spec = json!({"upgradeGate": {"maxChanged": 1}, "module": module});
    world.api.edit("WasmController", "external-secret", json!({"spec": spec})).await;
    let held = world.api.reaches("WasmController", "external-secret", "UpgradeHeld").await["status"]["held"].clone();
    assert_eq!(held["changed"], 2);
    assert_eq!(held["examples"][0], format!("call outside for ExternalSecret {}/goes", world.namespace()));
    assert!(vault.asked().iter().all(|asked| asked.method() == "GET"));
}

#[tokio::test]
async fn diff_shows_a_new_or_changed_crd_and_says_when_the_user_lacks_a_right() {
    let cluster = prepared_cluster(false).await;
    let world = World::on(&cluster, |launch| launch).await;
    assert_says(&diff(&world, "note", &[]).await.stdout, "create CustomResourceDefinition notes.example.com");
    world.api.apply(&open_crd("example.com", "Note")).await;
    world.api.put("Note", "hello", json!({"spec": {"text": "a"}})).await;
    let shown = diff(&world, "note", &[]).await.stdout;
    ["change CustomResourceDefinition", "create ConfigMap", "1 CRD to apply"]
        .iter()
        .for_each(|it| assert_says(&shown, it));

    let viewer = world.user("viewer", all_on(&["wasmcontrollers", "customresourcedefinitions", "notes"])).await;
    diff(&world, "note", &["--kubeconfig", &viewer]).await.fails_with("needs the rights of the real one");
}
