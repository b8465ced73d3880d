use crate::prelude::*;

#[tokio::test]
async fn explain_says_what_woke_an_object_what_it_did_and_what_it_waits_for() {
    let world = World::probing(owning_config_maps()).await;
    let ending =
        json!({"as": "waiting", "reason": "NoInput", "message": "the input is not final", "afterMs": 3_600_000});
    world
        .probe(
            "one",
            json!({"script": [read("input"), apply("steady", "1"), apply("output", "$attempt")], "scriptEnds": ending}),
        )
        .await;
    world.api.reaches("Probe", "one", "NoInput").await;
    world.api.apply(&config_map("input", "here")).await;
    until!(world.results("one").await[0], "here");
    world.engine.idle().await;

    let (said, place) = (world.ask(&["explain", "probes/one"]).await.ok(), world.namespace());
    for line in [
        format!("Woken by   ConfigMap {place}/input, which it read, was created"),
        format!("Did        read ConfigMap {place}/input"),
        format!("skipped ConfigMap {place}/steady"),
        "wrote its status".into(),
        "Ended      waiting (NoInput): the input is not final".into(),
        format!("Waits for  ConfigMap {place}/input: a change"),
        "Next run   in ".into(),
    ] {
        assert_says(&said, &line);
    }
    assert_says(&world.ask(&["explain", "Probe/one", "--run"]).await.ok(), "Woken by   a request");
    assert_says(&world.ask(&["explain", "prb/one"]).await.ok(), "reconciled by");
    world.ask(&["explain", "probe/absent"]).await.fails_with("no controller reconciles a probe named absent");
    world.ask(&["explain", "one"]).await.fails_with("write it like webapp/shop");
}

#[tokio::test]
async fn status_counts_objects_by_state_and_says_why_a_module_does_not_run() {
    let world = World::probing(json!({})).await;
    world.offer_probe("lame", json!({}), json!({})).await;
    world.api.reaches("WasmController", "lame", "ServiceAccountNotFound").await;
    for (name, verdict) in [("a", "done"), ("b", "done"), ("c", "stalled")] {
        world.probe(name, json!({"scriptEnds": {"as": verdict}})).await;
    }
    until!(world.ask(&["status"]).await.ok().contains("2 done, 1 stalled"));
    assert_says(&world.ask(&["status"]).await.ok(), "lame: the ServiceAccount");

    let all: Value = serde_json::from_str(&world.ask(&["status", "-o", "json"]).await.ok()).unwrap();
    let figures = &all[1]["controllers"][0];
    assert_eq!((&figures["errors"], &figures["writes"], &figures["queued"]), (&json!(1), &json!(3), &json!(0)));
    assert!(figures["cpuSeconds"].as_f64() > Some(0.0) && figures["memoryBytes"].as_u64() > Some(0));
}

#[tokio::test]
async fn callers_see_only_what_they_may_read() {
    let world = World::probing(json!({})).await;
    world.api.put("Secret", "hidden-name", json!({"stringData": {"key": "a secret value"}})).await;
    world.script("one", json!([{"get": named("Secret", "hidden-name"), "pick": "/kind"}])).await;

    let stranger = world.user("stranger", all_on(&["configmaps"])).await;
    world.trimtab(&["rollback", "main", "--kubeconfig", &stranger]).await.fails_with("ask for that right");
    for name in ["probe/one", "probe/absent"] {
        world.ask(&["explain", name, "--kubeconfig", &stranger]).await.fails_with("may not get Probe");
    }
    let owner = world.user("owner", all_on(&["probes", "wasmcontrollers"])).await;
    let said = world.ask(&["explain", "probe/one", "--kubeconfig", &owner]).await.ok();
    assert!(said.contains("and 1 more") && !said.contains("hidden-name"), "{said}");
    let recording = world.file("run.json", "");
    world
        .ask(&["explain", "probe/one", "--kubeconfig", &owner, "--record", &recording])
        .await
        .fails_with("read a Secret that you may not");

    let runs = world.runs("one").await;
    let question = json!({"kind": "probe", "namespace": world.namespace(), "name": "one", "run": true});
    let url = format!("http://{}/v1/explain", world.engine.address("debug").await);
    assert_eq!(trimtab_tests::engine::http_client().post(url).json(&question).send().await.unwrap().status(), 401);
    assert_eq!(world.runs("one").await, runs);
    world.trimtab(&["status", "--engine", "http://engine.example.com"]).await.fails_with("in the clear");
}

#[tokio::test]
async fn status_keeps_watching_and_explain_picks_among_controllers() {
    let world = World::probing(json!({})).await;
    world.start_probe("second", json!({"status": false}), json!({"config": {"quiet": true}})).await;
    let (log, url) = (world.file("watch.log", ""), format!("http://{}", world.engine.address("debug").await));
    let mut command = trimtab::testenv::Tethered::command(trimtab_tests::program("trimtab"));
    command
        .args(["status", "--watch", "-n", world.namespace(), "--engine", &url])
        .env("KUBECONFIG", &world.admin_kubeconfig);
    let _watching =
        trimtab::testenv::Tethered::spawn(command.stdout(std::fs::File::create(&log).unwrap()), Default::default());
    until!(std::fs::read_to_string(&log).unwrap().contains("CONTROLLER"));
    world.script("one", json!([])).await;
    until!(std::fs::read_to_string(&log).unwrap().contains("1 done"));

    assert_eq!(world.ask(&["explain", "probe/one"]).await.ok().matches("reconciled by").count(), 2);
    world.ask(&["explain", "probe/one", "--record", &log]).await.fails_with("choose one with --controller");
    assert_eq!(
        world.ask(&["explain", "probe/one", "--controller", "second"]).await.ok().matches("reconciled by").count(),
        1
    );
}
