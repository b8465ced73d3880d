//! Reading one's own writes, binding them to what was seen, and not repeating them.

use crate::prelude::*;

#[tokio::test]
async fn a_controller_reads_its_own_writes_and_deletes_while_the_watch_lags() {
    let world = World::probing(owning_config_maps()).await;
    let lag = world.proxy.inject(Fault::DelayEvents, |seen| seen.on("configmaps"));
    let generated = object("ConfigMap", "", json!({"metadata": {"generateName": "made-"}}));
    let script = json!([
        {"fillTo": 3, "do": [{"create": generated, "options": {"owned": true}}]},
        apply("doomed", "1"), apply("doomed", "2"), read("doomed"),
        {"delete": named("ConfigMap", "doomed")}, read("doomed"), {"list": kind("ConfigMap"), "pick": "/3"},
    ]);
    let expected = json!([3, "1", "2", "2", true, null, null]);
    assert_eq!(world.script("a", script.clone()).await, expected);
    assert_eq!(world.script("a", json!([script[0], read("doomed"), script[6]])).await, json!([3, null, null]));
    world.script("witness", json!([read("last")])).await;
    let runs = world.runs("a").await;
    drop(lag);
    world
        .api
        .put("ConfigMap", "last", json!({"metadata": {"namespace": world.namespace()}, "data": {"text": "here"}}))
        .await;
    until!(world.results("witness").await, json!(["here"]));
    // Only `last`, which its list now holds, is news. The late events are not.
    assert_eq!(world.runs("a").await, runs + 1);
    assert_eq!(world.api.names("ConfigMap").await.len(), 4);
}

#[tokio::test]
async fn a_held_apply_patch_status_or_delete_never_touches_a_successor() {
    let world = World::new().await;
    world.start_probe("main", owning_config_maps(), json!({"retry": {"baseDelay": "1h"}})).await;
    let target = named("ConfigMap", "$name");
    let steps = [
        ("apply", apply("$name", "stale")),
        ("merge", json!({"patch": target, "body": {"data": {"text": "stale"}}})),
        (
            "json",
            json!({"patch": target, "how": "json", "body": [{"op": "add", "path": "/data/text", "value": "stale"}]}),
        ),
        ("delete", json!({"delete": target})),
    ];
    for (name, step) in steps {
        world.script(name, json!([apply("$name", "first")])).await;
        let held = world.proxy.inject_times(1, Fault::Hold, |seen| seen.writes("configmaps"));
        world.probe(name, json!({"script": [step]})).await;
        held.hit().await;
        // Later runs would rightly see the successor, so there must be none.
        world.api.edit("Probe", name, json!({"metadata": {"annotations": {"trimtab.dev/paused": "true"}}})).await;
        world.api.delete("ConfigMap", name).await;
        let successor = world.api.apply(&config_map(name, "successor")).await;
        drop(held);
        until!(condition(&world.api.get("Probe", name).await, "Ready")["observedGeneration"], 2);
        assert_eq!(world.api.get("ConfigMap", name).await, successor, "{name}");
    }

    let held = world.proxy.inject_times(1, Fault::Hold, |seen| seen.writes("probes/status"));
    world.probe("status", json!({"script": [{"value": "stale"}]})).await;
    held.hit().await;
    world.api.delete("Probe", "status").await;
    let successor =
        world.api.put("Probe", "status", json!({"metadata": {"annotations": {"trimtab.dev/paused": "true"}}})).await;
    drop(held);
    until!(world.engine.runs("status") >= 2);
    assert_eq!(world.api.get("Probe", "status").await, successor);
}

#[tokio::test]
async fn a_held_child_create_names_the_old_parent_and_is_collected() {
    let world = World::probing(owning_config_maps()).await;
    let held = world.proxy.inject(Fault::Hold, |seen| seen.writes("configmaps"));
    let parent = world.probe("a", json!({"script": [apply("child", "")]})).await;
    held.hit().await;
    world.api.delete("Probe", "a").await;
    world.probe("a", json!({})).await;
    drop(held);
    world.api.ready("Probe", "a").await;
    let sent: Value = serde_json::from_str(&world.proxy.seen(|seen| seen.writes("configmaps"))[0].body).unwrap();
    assert_eq!(sent["metadata"]["ownerReferences"][0]["uid"], parent["metadata"]["uid"]);
    until!(!world.api.exists("ConfigMap", "child").await);
}

#[tokio::test]
async fn each_parent_has_its_own_field_manager_which_survives_upgrades_and_long_names() {
    let world = World::new().await;
    let controller = "c".repeat(63);
    world.start_probe(&controller, merged(owning_config_maps(), json!({"name": controller})), json!({})).await;
    let first = format!("{}.{}", "a".repeat(200), "b".repeat(52));
    world
        .script(
            &first,
            json!([{"apply": object("ConfigMap", "claimed", json!({"data": {"kept": "1", "dropped": "1"}}))}]),
        )
        .await;
    world.probe("second", json!({"script": [apply("claimed", "mine")]})).await;
    assert_says(&world.api.complaint("Probe", "second", "NotOwned").await, "is controlled by Probe aaa");

    world.put_module("probe.wasm", &variant("probe", 1));
    until!(world.api.events("Reloaded").await.len(), 1);
    world.script(&first, json!([{"apply": object("ConfigMap", "claimed", json!({"data": {"kept": "1"}}))}])).await;
    let child = world.api.get("ConfigMap", "claimed").await;
    assert_eq!(
        (&child["data"], child["metadata"]["managedFields"].as_array().unwrap().len()),
        (&json!({"kept": "1"}), 1)
    );
}

#[tokio::test]
async fn a_hundred_forced_runs_write_no_child_and_hand_edits_are_reverted() {
    let mut world = World::probing(json!({"owns": [kind("ConfigMap"), kind("Service"), kind("Deployment")]})).await;
    let labels = json!({"app": "web"});
    let container = json!({"name": "web", "image": "web", "resources": {"limits": {"cpu": "0.5"}}, "ports": [{"containerPort": 80}]});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let deployment = object(
        "Deployment",
        "web",
        json!({"metadata": {"labels": labels}, "spec": {"selector": {"matchLabels": labels}, "template": template}}),
    );
    let service = object("Service", "web", json!({"spec": {"selector": labels, "ports": [{"port": 80}]}}));
    let unchanged = json!({"patch": named("ConfigMap", "web"), "body": {"data": {"text": "wanted"}}, "pick": "/kind"});
    world.script("a", json!([apply("web", "wanted"), {"apply": service, "pick": "/kind"}, {"apply": deployment, "pick": "/kind"}, unchanged])).await;
    world.restart().await;
    world.proxy.forget();
    for _ in 0..100 {
        world.request_run("Probe", "a").await;
    }
    assert_eq!(world.proxy.count(|seen| seen.is_write() && !seen.on("probes/a/status")), 0);

    let edits = [
        ("ConfigMap", json!({"data": {"text": "drift"}}), "/data/text", json!("wanted")),
        ("Service", json!({"spec": {"selector": {"extra": "1"}}}), "/spec/selector", labels.clone()),
        ("Deployment", json!({"metadata": {"labels": {"app": "drift"}}}), "/metadata/labels/app", json!("web")),
    ];
    for (kind, edit, pointer, wanted) in edits {
        world.api.edit(kind, "web", edit).await;
        until!(world.api.get(kind, "web").await.pointer(pointer).cloned(), Some(wanted.clone()));
    }
}

#[tokio::test]
async fn the_engine_owns_retries_and_deadlines() {
    let world = World::with(&["--kube-api-timeout=4s"]).await;
    world.start_probe("main", owning_config_maps(), json!({"workers": 1})).await;
    let overloaded = world.proxy.inject_times(1, Fault::Overloaded(3), |seen| seen.writes("configmaps/slow"));
    world.probe("slow", json!({"script": [apply("$name", "")]})).await;
    overloaded.hit().await;
    world.api.edit("Probe", "slow", json!({"metadata": {"labels": {"poked": "1"}}})).await;
    until!(world.engine.metric("controller_runtime_reconcile_errors_total", &["/main/"]).await, 1.0);
    world.api.ready("Probe", "slow").await;
    let tries = world.proxy.seen(|seen| seen.writes("configmaps/slow"));
    assert!(tries.len() == 2 && (tries[1].at - tries[0].at).as_secs() >= 3);
    assert_eq!(world.engine.metric("rest_client_requests_total", &["\"429\"", "PATCH"]).await, 1.0);

    let _committed = world.proxy.inject_times(1, Fault::CommitThenAnswer(504), |seen| seen.writes("configmaps"));
    let generated = object("ConfigMap", "", json!({"metadata": {"generateName": "once-"}}));
    assert_eq!(world.script("create", json!([attempt(json!({"create": generated}))])).await, json!(["GatewayTimeout"]));
    assert_eq!(world.api.names("ConfigMap").await.iter().filter(|name| name.starts_with("once-")).count(), 1);

    let _unanswered = world.proxy.inject(Fault::Silence, |seen| seen.writes("configmaps"));
    assert_eq!(world.script("unanswered", json!([attempt(apply("$name", ""))])).await, json!(["Timeout"]));
}

#[tokio::test]
async fn every_kind_of_patch_subresource_and_delete_option_reaches_the_server() {
    let world = World::probing(json!({})).await;
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "a", "image": "a"}, {"name": "b", "image": "b"}]}});
    let stored = world
        .api
        .put("Deployment", "web", json!({"spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template}}))
        .await;
    world.api.apply(&config_map("foreign", "theirs")).await;
    let (web, foreign) = (named("Deployment", "web"), named("ConfigMap", "foreign"));
    let image = json!({"spec": {"template": {"spec": {"containers": [{"name": "b", "image": "new"}]}}}});
    let token = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "metadata": {"name": "main"}, "spec": {}});
    let steps = [
        (
            json!({"patch": web, "how": "strategic", "body": image, "pick": "/spec/template/spec/containers/0/image"}),
            json!("a"),
        ),
        (
            json!({"patch": web, "body": {"spec": {"replicas": 3}}, "options": {"subresource": "scale"}, "pick": "/kind"}),
            json!("Scale"),
        ),
        (json!({"get": web, "options": {"subresource": "scale"}, "pick": "/spec/replicas"}), json!(3)),
        (
            json!({"patch": web, "body": {"status": {"replicas": 2}}, "options": {"subresource": "status"}, "pick": "/status/replicas"}),
            json!(2),
        ),
        (
            attempt(
                json!({"patch": web, "body": {"spec": {"paused": true}}, "options": {"resourceVersion": stored["metadata"]["resourceVersion"]}}),
            ),
            json!("Conflict"),
        ),
        (attempt(json!({"patch": foreign, "how": "apply", "body": {"data": {"text": "ours"}}})), json!("Conflict")),
        (
            json!({"patch": foreign, "how": "apply", "body": {"data": {"text": "ours"}}, "options": {"force": true}, "pick": "/data/text"}),
            json!("ours"),
        ),
        (json!({"get": foreign, "options": {"live": true}, "pick": "/metadata/labels"}), json!(null)),
        (json!({"create": token, "options": {"subresource": "token"}, "pick": "/kind"}), json!("TokenRequest")),
        (attempt(json!({"create": token, "options": {"subresource": "token", "owned": true}})), json!("BadRequest")),
        (json!({"delete": foreign, "options": {"uid": "another"}}), json!(false)),
        (json!({"delete": named("ConfigMap", "absent")}), json!(false)),
        (json!({"delete": foreign, "options": {"propagationPolicy": "Orphan"}}), json!(true)),
        (json!({"delete": web, "options": {"propagationPolicy": "Foreground"}}), json!(true)),
    ];
    let (script, expected): (Vec<Value>, Vec<Value>) = steps.into_iter().unzip();
    // The script is not idempotent, so only its first run is of interest.
    let first_status = world.proxy.inject(Fault::Hold, |seen| seen.writes("probes/a"));
    world.probe("a", json!({"script": script})).await;
    first_status.hit().await;
    let sent: Value = serde_json::from_str(&world.proxy.seen(|seen| seen.writes("probes/a"))[0].body).unwrap();
    assert_eq!(sent["status"]["results"], Value::from(expected), "{sent}");
    assert_says(&world.proxy.seen(|seen| seen.method == "DELETE")[0].body, "Orphan");
    assert_says(&world.proxy.seen(|seen| seen.method == "DELETE").pop().unwrap().body, "Foreground");
}
