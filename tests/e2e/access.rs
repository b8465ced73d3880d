//! Each controller has its own rights and no others, and Secret data stays where it is.

use base64::{Engine, prelude::BASE64_STANDARD};
use trimtab_tests::engine::http_client;

use crate::prelude::*;

const OWN: [&str; 2] = ["probes", "probes/status"];

#[tokio::test]
async fn a_shared_cache_grants_nothing_to_a_controller_without_rights() {
    let world = World::new().await;
    world.api.put("Secret", "token", json!({"metadata": {"labels": {"version": "1"}}})).await;
    let (secret, body) = (named("Secret", "token"), object("Secret", "new", json!({})));
    let reading = json!([{"list": kind("Secret")}, {"get": secret, "pick": "/metadata/labels/version"}]);
    world.start_probe_for("trusted", json!({"owns": [kind("Secret")]}), json!({})).await;
    world.probe_for("trusted", "trusted", json!({"script": reading})).await;
    until!(world.results("trusted").await, json!([["token"], "1"]));

    world.grant("main", world.namespace(), all_on(&OWN)).await;
    world.offer_probe("main", json!({"for": {"labelSelector": "for=main"}}), json!({})).await;
    let calls = [
        json!({"get": secret}),
        json!({"get": named("Secret", "absent")}),
        json!({"get": secret, "options": {"live": true}}),
        json!({"list": kind("Secret")}),
        json!({"children": true, "options": {"kinds": [kind("Secret")]}}),
        json!({"apply": body}),
        json!({"create": body}),
        json!({"patch": secret, "body": {}}),
        json!({"delete": secret}),
        json!({"watch": merged(kind("Secret"), json!({"enqueue": "all"}))}),
    ];
    assert_eq!(world.script("a", calls.clone().map(attempt).into()).await, json!(calls.map(|_| "Forbidden")));
    let runs = world.runs("a").await;
    world.api.put("Secret", "token", json!({"metadata": {"labels": {"version": "2"}}})).await;
    until!(world.results("trusted").await[1], "2");
    assert_eq!(world.runs("a").await, runs);
}

#[tokio::test]
async fn a_revoked_role_and_a_deleted_account_take_effect_at_the_default_period() {
    let world = World::on(shared_cluster(), |mut launch| {
        launch.flags.retain(|flag| !flag.starts_with("--access-review-period"));
        launch
    })
    .await;
    world.start_probe("main", json!({"reads": [kind("Secret")]}), json!({})).await;
    assert_eq!(world.script("a", json!([attempt(json!({"list": kind("Secret")}))])).await, json!([null]));
    world.grant("main", world.namespace(), all_on(&OWN)).await;
    until!(world.results("a").await, json!(["Forbidden"]));
    let held = world.api.reaches("WasmController", "main", "MissingRules").await;
    let missing = json!([{"namespace": world.namespace(), "apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list", "watch"]}]);
    assert_eq!(held["status"]["missingRules"], missing);
    world.grant("main", world.namespace(), all_on(&["*"])).await;
    until!(world.results("a").await, json!([null]));

    world.api.delete("ServiceAccount", "main").await;
    world.api.reaches("WasmController", "main", "ServiceAccountNotFound").await;
    assert_eq!(world.engine.metric("trimtab_controllers_stopped_total", &["/main/"]).await, 1.0);
    world.api.put("ServiceAccount", "main", json!({})).await;
    world.script("b", json!([])).await;
}

#[tokio::test]
async fn a_module_is_held_until_its_declared_rights_are_granted() {
    let world = World::new().await;
    world.grant("main", world.namespace(), all_on(&OWN)).await;
    let rules = json!([{"apiGroups": [""], "resources": ["pods/eviction", "nodes"], "verbs": ["create"], "resourceNames": ["one"]}]);
    world.offer_probe("main", json!({}), json!({"config": {"manifest": {"rules": rules}}})).await;
    let held = world.api.reaches("WasmController", "main", "MissingRules").await["status"].clone();
    let places: Vec<_> = held["missingRules"]
        .as_array()
        .unwrap()
        .iter()
        .map(|rule| (rule["resources"][0].as_str().unwrap(), rule["namespace"].as_str()))
        .collect();
    assert_eq!(
        (places, &held["active"]),
        (vec![("nodes", None), ("pods/eviction", Some(world.namespace()))], &json!(null))
    );
    assert_eq!(held["missingRules"][0]["resourceNames"], json!(["one"]));
    world.grant("main", "", rules).await;
    assert!(world.api.ready("WasmController", "main").await["status"]["missingRules"].is_null());
}

#[tokio::test]
async fn a_rule_is_cluster_wide_even_if_only_an_older_version_serves_its_resource() {
    let world = World::new().await;
    let group = format!("{}.example.com", world.namespace());
    let mut older = merged(open_crd(&group, "Zone"), json!({"spec": {"scope": "Cluster"}}));
    older["spec"]["versions"][0]["name"] = "v1alpha1".into();
    for crd in [older, open_crd(&group, "Site")] {
        world.api.apply(&crd).await;
    }
    for version in ["v1alpha1", "v1"] {
        let path = format!("/apis/{group}/{version}");
        until!(world.api.raw(http::Method::GET, &path, "application/json", &Value::Null).await.0, 200);
    }
    world.grant("main", world.namespace(), all_on(&OWN)).await;
    let rules = json!([{"apiGroups": [group], "resources": ["zones"], "verbs": ["get"]}]);
    world.offer_probe("main", json!({}), json!({"config": {"manifest": {"rules": rules}}})).await;
    until!(world.api.reaches("WasmController", "main", "MissingRules").await["status"]["missingRules"], rules);
}

#[tokio::test]
async fn a_path_trick_in_any_part_of_a_reference_sends_no_request() {
    let world = World::probing(json!({})).await;
    let tricks = [
        json!({"namespace": ".."}),
        json!({"name": ".."}),
        json!({"name": "a/../../b"}),
        json!({"apiVersion": "../v1"}),
        json!({"apiVersion": "v1/../v1"}),
        json!({"kind": "../Secret"}),
    ];
    let mut script: Vec<Value> = tricks
        .iter()
        .flat_map(|trick| ["get", "delete"].map(|call| json!({call: merged(named("ConfigMap", "a"), trick.clone())})))
        .collect();
    script.extend(
        ["../status", "proxy"]
            .map(|subresource| json!({"get": named("Pod", "a"), "options": {"subresource": subresource}})),
    );
    script.push(json!({"list": kind("ConfigMap"), "options": {"namespace": ".."}}));
    script.push(json!({"apply": object("ConfigMap", "a", json!({"metadata": {"namespace": ".."}}))}));
    world.proxy.forget();
    let results = world.script("tricky", script.iter().cloned().map(attempt).collect()).await;
    assert_eq!(results, json!(vec!["BadRequest"; script.len()]));
    assert_eq!(world.proxy.count(|seen| seen.on("configmaps") || seen.on("pods") || seen.path.contains("..")), 0);
}

#[tokio::test]
async fn no_cross_namespace_refs_keeps_a_run_to_its_namespace_and_cluster_scoped_reads() {
    let world = World::with(&["--no-cross-namespace-refs"]).await;
    world.grant("main", "", all_on(&["*"])).await;
    world.start_probe("main", json!({}), json!({})).await;
    let own = named("Namespace", world.namespace());
    let script = [
        read("near"),
        json!({"get": own}),
        json!({"get": merged(named("ConfigMap", "far"), json!({"namespace": "default"}))}),
        json!({"list": kind("ConfigMap"), "options": {"allNamespaces": true}}),
        json!({"patch": own, "body": {}}),
    ];
    assert_eq!(
        world.script("a", script.map(attempt).into()).await,
        json!([null, null, "AccessDenied", "AccessDenied", "AccessDenied"])
    );
}

#[tokio::test]
async fn only_the_wasmcontroller_chooses_the_module_and_no_open_port_runs_a_guest() {
    let world = World::probing(json!({})).await;
    world.put_module("other.wasm", &crate::raw_guest::raw_guest("", "", "unreachable"));
    let suggestion = json!({"trimtab.dev/module": "other.wasm"});
    world
        .api
        .put(
            "Probe",
            "a",
            json!({"metadata": {"annotations": suggestion}, "spec": {"module": {"file": {"path": "other.wasm"}}}}),
        )
        .await;
    world.api.ready("Probe", "a").await;
    for address in [&world.engine.metrics_address, &world.engine.health_address] {
        for path in ["", "reconcile", "admit/main", "debug/pprof/cmdline"] {
            assert!(
                http_client()
                    .post(format!("http://{address}/{path}"))
                    .body("{}")
                    .send()
                    .await
                    .unwrap()
                    .status()
                    .is_client_error()
            );
            assert!(
                http_client().get(format!("http://{address}/{path}")).send().await.unwrap().status().is_client_error()
            );
        }
    }
    assert_eq!(world.runs("a").await, 1);

    std::os::unix::fs::symlink(guest("probe"), world.folder.path().join("modules/link.wasm")).unwrap();
    for path in [guest("probe").to_str().unwrap(), "link.wasm", "../modules/../kubeconfig"] {
        world.offer_probe("main", json!({}), json!({"module": {"file": {"path": path}}})).await;
        assert_says(&world.api.complaint("WasmController", "main", "InvalidModule").await, "no such file inside");
    }
    world.offer_probe("main", json!({}), json!({"serviceAccountName": "absent"})).await;
    world.api.reaches("WasmController", "main", "ServiceAccountNotFound").await;
    world.api.delete("RoleBinding", "trimtab").await;
    world.offer_probe("main", json!({}), json!({})).await;
    assert_says(&world.api.complaint("WasmController", "main", "NamespaceNotGranted").await, "trimtab-namespace");
}

#[tokio::test]
async fn secret_data_reaches_no_log_event_or_status() {
    let world = World::with(&["--log-level=trace"]).await;
    world.start_probe("main", json!({}), json!({"retry": {"baseDelay": "1h"}})).await;
    let marker = "hunter2-marker";
    world.api.put("Secret", "source", json!({"stringData": {"key": marker}})).await;
    let leak = |step: Value| {
        [
            json!({"get": named("Secret", "source"), "pick": "/data/key"}),
            json!({"get": named("Secret", "source")}),
            step,
        ]
    };
    let secret = |more: Value| json!({"apply": object("Secret", "bad", more)});
    let cases = [
        ("not-base64", vec![secret(json!({"data": {"key": marker}}))]),
        ("not-text", vec![secret(json!({"stringData": {"key": [marker]}}))]),
        ("bad-key", vec![secret(json!({"stringData": {"not a key": marker}}))]),
        (
            "bad-type",
            vec![secret(
                json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": marker}}),
            )],
        ),
        ("logged", leak(json!({"log": "$last", "options": {"plain": marker}})).into()),
        ("emitted", leak(json!({"emit": ["warning", "Leak", marker]})).into()),
        ("condition", leak(json!({"condition": ["Leak", true, "Leak", marker]})).into()),
    ];
    for (name, script) in &cases {
        world.probe(name, json!({"script": script})).await;
        until!(!condition(&world.api.get("Probe", name).await, "Ready").is_null());
    }
    until!(
        world.api.list("Event").await.iter().filter(|event| event["involvedObject"]["kind"] == "Probe").count() >= 5
    );
    world.engine.idle().await;
    let statuses: Vec<Value> = world.api.list("Probe").await.iter().map(|probe| probe["status"].clone()).collect();
    let everything = format!("{statuses:?} {:?} {}", world.api.list("Event").await, world.engine.log());
    assert!(!everything.contains(marker) && !everything.contains(&BASE64_STANDARD.encode(marker)), "{everything}");
    ["[redacted]", "its words are withheld"].iter().for_each(|sign| assert_says(&everything, sign));
}

#[tokio::test]
async fn a_flood_of_long_events_yields_a_few_valid_ones_and_forbidden_events_fail_no_run() {
    let world = World::new().await;
    world.start_probe_for("main", json!({}), json!({"limits": {"cpuTime": "1m"}})).await;
    world
        .script(
            "a",
            json!([{"repeat": 10_000, "do": [{"emit": ["normal", "Flood", format!("$i {}", "é".repeat(600))]}]}]),
        )
        .await;
    until!(world.api.events("Flood").await.iter().map(|event| event["count"].as_u64().unwrap()).sum::<u64>(), 20);
    let events = world.api.events("Flood").await;
    assert!(
        events.len() == 10
            && events.iter().all(|event| event["message"]
                .as_str()
                .is_some_and(|text| text.len() <= 1024 && text.ends_with("é...")))
    );

    world.grant("mute", world.namespace(), all_on(&OWN)).await;
    world.offer_probe("mute", json!({"for": {"labelSelector": "for=mute"}}), json!({})).await;
    world.probe_for("mute", "b", json!({"script": [{"emit": ["normal", "Unheard", ""]}]})).await;
    world.api.ready("Probe", "b").await;
    until!(world.engine.lines("cannot record an event").len(), 1);
}

#[tokio::test]
async fn the_groups_that_the_engines_kubeconfig_acts_as_are_not_lent_to_a_module() {
    let mut world = World::new().await;
    let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(&world.admin_kubeconfig).unwrap()).unwrap();
    kubeconfig["users"][0]["user"] =
        merged(kubeconfig["users"][0]["user"].take(), json!({"as": "someone", "as-groups": ["system:masters"]}));
    world.launch.kubeconfig = world.file("acting", &kubeconfig.to_string()).into();
    world.restart().await;
    world.grant("main", world.namespace(), all_on(&["probes", "probes/status"])).await;
    world.offer_probe("main", json!({}), json!({})).await;
    assert_eq!(world.script("one", json!([attempt(read("any"))])).await, json!(["Forbidden"]));
}
