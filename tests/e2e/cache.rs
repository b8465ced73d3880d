//! Informers under faults, and reads as subscriptions.

use std::{fs, path::Path, process::Command};

use crate::prelude::*;

fn probes(world: &World, label: &'static str) -> impl Fn(usize) -> Value + use<> {
    let namespace = world.namespace().to_owned();
    move |number| {
        object(
            "Probe",
            &format!("p-{number}"),
            json!({"metadata": {"namespace": namespace, "labels": {"for": label}}, "spec": {}}),
        )
    }
}

#[tokio::test]
async fn a_hung_controller_holds_up_no_shared_informer_and_a_late_one_sees_every_object() {
    let world = World::with(&["--log-level=info"]).await;
    let silent = |script: Value| json!({"config": {"quiet": true, "script": script}, "limits": {"timeout": "10m"}});
    let (unowned, hang) =
        (json!({"status": false}), world.proxy.inject(Fault::Silence, |seen| seen.writes("configmaps")));
    // An undeclared child kind would be noted on each parent, which wakes the other controllers.
    let owning = merged(unowned.clone(), owning_config_maps());
    world.start_probe("hung", owning, silent(json!([apply("$name", "")]))).await;
    world.start_probe("main", json!({}), silent(json!([]))).await;
    for round in 0..50 {
        world.api.put_many(100, |number| merged(probes(&world, "")(number), json!({"spec": {"round": round}}))).await;
    }
    until!(world.api.count_ready("Probe").await, 100);
    assert!(hang.hits() >= 8);

    world.start_probe("late", unowned, silent(json!([]))).await;
    until!(world.engine.metric("trimtab_objects", &["/late/", "done"]).await, 100.0);
    until!(world.engine.metric("controller_runtime_reconcile_total", &["/late/"]).await, 100.0);
    until!(world.proxy.open_watches("probes"), 1);
    assert_eq!(world.proxy.count(|seen| seen.lists("probes") && !seen.metadata_only), 1);
    world.api.delete("WasmController", "").await;
    until!(world.proxy.open_watches("probes"), 0);
}

#[tokio::test]
async fn a_relist_announces_what_vanished_was_replaced_or_left_the_selector() {
    let world = World::new().await;
    world.start_probe("main", owning_config_maps(), json!({"resync": "0"})).await;
    let parents = ["deleted", "replaced", "unlabelled"];
    for parent in parents {
        world.script(parent, json!([apply("$name", "wanted")])).await;
    }
    let expired = world.proxy.inject(Fault::Answer(410), |seen| seen.watches("configmaps"));
    let listing = world.proxy.inject(Fault::Hold, |seen| seen.lists("configmaps"));
    world.proxy.cut_watches();
    listing.hit().await;
    world.api.delete("ConfigMap", "deleted").await;
    let metadata = world.api.get("ConfigMap", "replaced").await["metadata"].clone();
    world.api.delete("ConfigMap", "replaced").await;
    let marks = json!({"labels": metadata["labels"], "annotations": metadata["annotations"], "ownerReferences": metadata["ownerReferences"]});
    world.api.put("ConfigMap", "replaced", json!({"metadata": marks})).await;
    world.api.edit("ConfigMap", "unlabelled", json!({"metadata": {"labels": null}, "data": null})).await;
    drop((expired, listing));
    for parent in parents {
        until!(text_of(&world, parent).await, "wanted");
    }
}

#[tokio::test]
async fn a_silent_watch_or_list_is_given_up_and_steady_refusals_back_off() {
    let world = World::with(&["--kube-api-timeout=3s"]).await;
    world.start_probe("main", json!({}), json!({})).await;
    let mute = world.proxy.inject_times(1, Fault::DelayEvents, |seen| seen.watches("probes"));
    world.script("mid-watch", json!([])).await;
    assert_eq!(mute.hits(), 1);

    let stalled = world.proxy.inject_times(1, Fault::Silence, |seen| seen.lists("probes"));
    let _expired = world.proxy.inject_times(1, Fault::Answer(410), |seen| seen.watches("probes"));
    stalled.hit().await;
    world.script("mid-list", json!([])).await;

    world.proxy.forget();
    let refusals = world.proxy.inject(Fault::Answer(403), |seen| seen.lists("probes"));
    let _expired = world.proxy.inject_times(1, Fault::Answer(410), |seen| seen.watches("probes"));
    until!(refusals.hits() >= 7);
    let lists = world.proxy.seen(|seen| seen.lists("probes"));
    for (step, pair) in lists.windows(2).enumerate() {
        assert!((pair[1].at - pair[0].at).as_millis() >= 200 << step, "gap {step} did not grow");
    }
}

#[tokio::test]
async fn no_guest_sees_a_partial_list_when_a_page_token_expires() {
    let world = World::new().await;
    world
        .api
        .put_many(2000, |number| {
            object("ServiceAccount", &format!("item-{number}"), json!({"metadata": {"labels": {"item": ""}}}))
        })
        .await;
    world.start_probe("main", json!({}), json!({})).await;
    let pages = std::sync::atomic::AtomicUsize::new(0);
    let third_page = move |seen: &trimtab_tests::proxy::Seen| {
        seen.lists("serviceaccounts")
            && !seen.user.is_empty()
            && pages.fetch_add(1, std::sync::atomic::Ordering::SeqCst) == 2
    };
    let expired = world.proxy.inject(Fault::Answer(410), third_page);
    let results =
        world.script("a", json!([{"list": kind("ServiceAccount"), "options": {"labelSelector": "item"}}])).await;
    assert_eq!((expired.hits(), results[0].as_array().unwrap().len()), (1, 2000));
    assert_eq!(world.proxy.count(|seen| seen.writes("probes/a") && seen.body.contains("results")), 1);
    assert_eq!(world.proxy.count(|seen| seen.query.contains("sendInitialEvents")), 0);
    world.api.delete("Namespace", world.namespace()).await;
}

#[tokio::test]
async fn the_cache_follows_an_etcd_restore_within_the_relist_period() {
    let mut cluster = prepared_cluster(false).await;
    let world = World::on(&cluster, |launch| launch.with(&["--relist-period=6s", "--kube-api-timeout=3s"])).await;
    world.start_probe("main", json!({}), json!({})).await;
    world.api.apply(&config_map("old", "")).await;
    world.script("a", json!([{"list": kind("ConfigMap")}])).await;
    let snapshot = world.folder.path().join("snapshot");
    let copy = |from: &Path, to: &Path| {
        Command::new("cp").arg("-R").args([from, to]).status().map(|status| assert!(status.success()))
    };
    cluster.restart_etcd(|data| copy(data, &snapshot)).await.unwrap();
    world.api.put_many(200, |number| config_map("undone", &number.to_string())).await;
    until!(world.results("a").await, json!([["old", "undone"]]));

    cluster.restart_etcd(|data| fs::remove_dir_all(data).and_then(|()| copy(&snapshot, data))).await.unwrap();
    world.api.apply(&config_map("new", "")).await;
    until!(world.results("a").await, json!([["new", "old"]]));
}

#[tokio::test]
async fn a_read_is_a_subscription_also_when_it_finds_nothing_and_until_it_is_no_longer_made() {
    let world = World::probing(json!({})).await;
    let by_label = json!({"list": kind("Secret"), "options": {"labelSelector": "team=a"}});
    assert_eq!(world.script("reader", json!([read("wanted"), by_label])).await, json!([null, []]));
    world.api.apply(&config_map("wanted", "created")).await;
    until!(world.results("reader").await, json!(["created", []]));
    for (team, listed) in [("a", json!(["member"])), ("b", json!([]))] {
        world.api.put("Secret", "member", json!({"metadata": {"labels": {"team": team}}})).await;
        until!(world.results("reader").await[1], listed);
    }

    let mid_run = world.proxy.inject_times(1, Fault::Hold, |seen| seen.writes("probes/reader"));
    world.api.apply(&config_map("wanted", "first")).await;
    mid_run.hit().await;
    world.api.apply(&config_map("wanted", "during the run")).await;
    drop(mid_run);
    until!(world.results("reader").await[0], "during the run");

    world.script("reader", json!([])).await;
    world.script("witness", json!([read("wanted"), by_label])).await;
    let runs = world.runs("reader").await;
    world.api.delete("ConfigMap", "wanted").await;
    world.api.put("Secret", "member", json!({"metadata": {"labels": {"team": "a"}}})).await;
    until!(world.results("witness").await, json!([null, ["member"]]));
    assert_eq!(world.runs("reader").await, runs);
}

#[tokio::test]
async fn not_synced_forbidden_and_absent_are_distinct_errors_that_prune_nothing_and_clear_by_themselves() {
    let world = World::new().await;
    let group = format!("{}.example.com", world.namespace());
    let mut resources = vec!["probes", "probes/status", "configmaps", "services", "widgets"];
    world.grant("main", world.namespace(), all_on(&resources)).await;
    world.offer_probe("main", owning_config_maps(), json!({})).await;
    world.script("a", json!([apply("child", "")])).await;

    let held = world.proxy.inject(Fault::Hold, |seen| seen.lists("services"));
    let lists = [kind("Service"), kind("Secret"), json!({"apiVersion": format!("{group}/v1"), "kind": "Widget"})];
    let script: Vec<Value> =
        lists.into_iter().map(|of| attempt(json!({"list": of}))).chain([json!({"prune": true})]).collect();
    assert_eq!(world.script("a", script.into()).await, json!(["NotSynced", "Forbidden", "UnknownKind", null]));
    drop(held);
    until!(world.results("a").await, json!([null, "Forbidden", "UnknownKind", null]));
    resources.push("secrets");
    world.grant("main", world.namespace(), all_on(&resources)).await;
    until!(world.results("a").await, json!([null, null, "UnknownKind", null]));
    assert!(world.api.exists("ConfigMap", "child").await);
    world.api.apply(&open_crd(&group, "Widget")).await;
    until!(!world.api.exists("ConfigMap", "child").await);
}

#[tokio::test]
async fn a_kind_may_appear_vanish_and_come_back_with_another_scope_beside_a_dead_aggregated_api() {
    let cluster = prepared_cluster(false).await;
    let world = World::on(&cluster, |launch| launch).await;
    let nowhere = json!({"group": "dead.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "absent"}});
    world.api.put("APIService", "v1.dead.example.com", json!({"spec": nowhere})).await;
    world.grant("main", "", all_on(&["*"])).await;
    let widget = json!({"apiVersion": "late.example.com/v1", "kind": "Widget"});
    world.offer_probe("main", json!({"for": widget}), json!({})).await;
    assert_says(&world.api.complaint("WasmController", "main", "UnknownKind").await, "install its CRD");

    for (scope, place) in [("Namespaced", world.api.clone()), ("Cluster", world.api.within(""))] {
        world.api.apply(&merged(open_crd("late.example.com", "Widget"), json!({"spec": {"scope": scope}}))).await;
        place.apply(&merged(widget.clone(), json!({"metadata": {"name": "a"}, "spec": {}}))).await;
        place.ready("late.example.com/v1/Widget", "a").await;
        world.api.ready("WasmController", "main").await;
        world.api.delete("CustomResourceDefinition", "widgets.late.example.com").await;
        until!(!world.api.exists("CustomResourceDefinition", "widgets.late.example.com").await);
        until!(world.proxy.open_watches("widgets"), 0);
    }
}

#[tokio::test]
async fn twenty_thousand_cached_objects_take_under_three_times_their_size_and_a_deep_one_fails_alone() {
    let cluster = prepared_cluster(false).await;
    let world = World::on(&cluster, |launch| launch.with(&["--log-level=info"])).await;
    world.start_probe("main", json!({"reads": [kind("ConfigMap")]}), json!({})).await;
    let deep = (0..200).fold(json!(1), |inner, _| json!({"a": inner}));
    let (code, _) = world
        .api
        .raw(
            http::Method::POST,
            &world.api.path("Probe", ""),
            "application/json",
            &object("Probe", "deep", json!({"spec": deep})),
        )
        .await;
    assert_eq!(code, 201);
    world.script("neighbour", json!([])).await;

    let (before, text) = (world.engine.memory(), "x".repeat(1000));
    world.api.put_many(20_000, |number| config_map(&format!("item-{number}"), &text)).await;
    let mut item = world.api.get("ConfigMap", "item-0").await;
    item["metadata"].as_object_mut().unwrap().remove("managedFields");
    let bound = 3.0 * 20_000.0 * item.to_string().len() as f64 / f64::from(1 << 20);
    world.script("neighbour", json!([{"list": kind("ConfigMap"), "options": {"labelSelector": "none"}}])).await;
    until!(world.engine.metric("trimtab_cached_objects", &["configmaps", "whole"]).await, 20_000.0);

    world.proxy.forget();
    let expired = world.proxy.inject_times(1, Fault::Answer(410), |seen| seen.watches("configmaps"));
    world.proxy.cut_watches();
    expired.hit().await;
    let mut peak = before;
    until!({
        peak = peak.max(world.engine.memory());
        world.proxy.count(|seen| seen.lists("configmaps")) >= 40 && world.proxy.open_watches("configmaps") == 1
    });
    assert!(peak - before < bound, "the cache took {} MiB, and the bound is {bound}", peak - before);
}

#[tokio::test]
async fn reading_one_secret_among_five_thousand_holds_no_other_body_and_wakes_only_its_readers() {
    let world = World::probing(json!({})).await;
    let secret = |name: &str, version: &str| {
        object("Secret", name, json!({"metadata": {"labels": {"version": version}}, "stringData": {"key": "value"}}))
    };
    world.api.put_many(5001, |number| secret(&format!("secret-{number}"), "1")).await;
    let version_of = |name: &str| json!([{"get": named("Secret", name), "pick": "/metadata/labels/version"}]);
    for reader in ["first", "second"] {
        assert_eq!(world.script(reader, version_of("secret-7")).await, json!(["1"]));
    }
    world.script("bystander", version_of("absent")).await;
    until!(world.engine.metric("trimtab_cached_objects", &["secrets", "metadata"]).await, 5001.0);
    let runs = world.runs("bystander").await;
    world.api.apply(&secret("secret-8", "2")).await;
    world.api.apply(&secret("secret-7", "2")).await;
    until!((world.results("first").await, world.results("second").await), (json!(["2"]), json!(["2"])));
    assert_eq!(world.runs("bystander").await, runs);
    assert_eq!(world.engine.metric("trimtab_cached_objects", &["secrets", "whole"]).await, 1.0);
    assert!(
        world
            .proxy
            .seen(|seen| seen.on("secrets") && !seen.metadata_only)
            .iter()
            .all(|seen| seen.on("secrets/secret-7") || seen.on("secrets/absent"))
    );
}

#[tokio::test]
async fn a_kind_that_is_served_and_cannot_be_listed_backs_off() {
    let world = World::probing(json!({})).await;
    let unlistable = world.proxy.inject(Fault::Answer(404), |seen| seen.lists("services"));
    assert_eq!(world.script("a", json!([attempt(json!({"list": kind("Service")}))])).await, json!(["NotSynced"]));
    until!(unlistable.hits() >= 5);
    let lists = world.proxy.seen(|seen| seen.lists("services"));
    assert!((lists[4].at - lists[0].at).as_millis() >= 1500);
}
