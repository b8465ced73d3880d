//! The SDK's typed calls, through the `sampler` guest.

use crate::prelude::*;

async fn sampling(flags: &[&str]) -> World {
    let world = World::with(flags).await;
    let config = world.folder.path().join("config.yaml");
    std::fs::write(&config, "\u{feff}# As saved on Windows\r\n---\r\ngreeting: hello\r\n---\r\n").unwrap();
    world.install("sampler", &[]).await.fails_with("\"greeting\" is a required property");
    world.install("sampler", &["--config", config.to_str().unwrap()]).await.ok();
    world
}

async fn sample(world: &World, name: &str, spec: Value) {
    world.api.put("Sample", name, json!({"spec": spec})).await;
}

#[tokio::test]
async fn typed_calls_on_objects_status_events_metrics_and_logs_arrive() {
    let world = sampling(&[]).await;
    world.api.apply(&config_map("doomed", "")).await;
    sample(&world, "a", json!({"mode": "objects"})).await;
    let seen = json!([
        "children 3",
        "owned 3",
        "indexed 1",
        "watches 3",
        "stopped false",
        "run true false false",
        "gate true true",
        "given sampler 36 4",
        "clock true"
    ]);
    assert_eq!(world.api.ready("Sample", "a").await["status"]["seen"], seen);
    assert_eq!(world.api.get("ConfigMap", "applied").await["data"], json!({"greeting": "hello", "patched": "yes"}));
    assert!(!world.api.exists("ConfigMap", "doomed").await);

    sample(&world, "b", json!({"mode": "conditions"})).await;
    until!(
        world.api.events("Sampled").await.first().map(|event| event["metadata"]["annotations"].clone()),
        Some(json!({"example.com/run": "1"}))
    );
    let stored = world.api.get("Sample", "b").await;
    let said = |name: &str| {
        format!(
            "{} {}",
            condition(&stored, name)["status"].as_str().unwrap(),
            condition(&stored, name)["message"].as_str().unwrap()
        )
    };
    let expected = ["False it is slow", "True a is True", "True no news", "False Part/b: b is False"];
    assert_eq!(
        (["Ready", "Mirrored", "Assumed", "Parts"].map(said), condition(&stored, "Passing")),
        (expected.map(String::from), &Value::Null)
    );
    let (page, line) = (world.engine.metrics().await, world.engine.lines("sampled ").remove(0));
    assert_eq!(
        ["samples_total", "depth", "sizes_sum"]
            .map(|name| page.sum(&format!("trimtab_guest_{name}"), &["/sampler/sample"])),
        [2.0, 7.0, 3.0]
    );
    assert_eq!(
        (&line["fields"], line["msg"].as_str()),
        (&json!({"count": 3}), Some(&*format!("sampled {}", line["reconcileID"].as_str().unwrap())))
    );

    let runs = world.runs("b").await;
    world.api.put("Secret", "bell", json!({"metadata": {"labels": {"bell": "b"}}})).await;
    until!(world.engine.runs("b") > runs);

    // A second map function has the same name, and another kind.
    sample(&world, "rung", json!({"mode": "1"})).await;
    world.api.ready("Sample", "rung").await;
    let runs = world.runs("rung").await;
    world.api.put("ConfigMap", "bell", json!({"metadata": {"labels": {"bell": "nobody"}}})).await;
    until!(world.engine.runs("rung") > runs);

    let shown = world.trimtab(&["diff", guest("sampler").to_str().unwrap(), "-n", world.namespace()]).await.stdout;
    assert_says(&shown, "run true false true");
}

#[tokio::test]
async fn panics_errors_and_waits_show_on_the_object_and_a_second_controller_finalizes() {
    let world = sampling(&[]).await;
    for (mode, reason, message) in [
        ("panic", "Panic", "the sample asked for panic"),
        ("x", "Failed", "invalid digit"),
        ("wait", "ResourceNotFound", "Secret awaited"),
    ] {
        sample(&world, "a", json!({"mode": mode})).await;
        assert_says(&world.api.complaint("Sample", "a", reason).await, message);
    }
    world.api.put("Secret", "awaited", json!({})).await;
    world.api.ready("Sample", "a").await;

    world.api.put("ConfigMap", "marked", json!({"metadata": {"labels": {"mark": ""}}})).await;
    until!(world.api.get("ConfigMap", "marked").await["data"]["mark"], "marked");
    world.api.edit("ConfigMap", "marked", json!({"data": {"mode": "off"}})).await;
    until!(world.api.get("ConfigMap", "marked").await["data"]["mark"], "Unselected");
    until!(world.api.get("ConfigMap", "marked").await["metadata"]["finalizers"].is_null());
}

#[tokio::test]
async fn access_from_decides_references_across_namespaces() {
    let mut world = sampling(&[]).await;
    let from = |labels: Value| json!({"mode": "access", "targetNamespace": "far", "accessFrom": {"namespaceSelectors": [{"matchLabels": labels}]}});
    let cases = [
        (json!({"mode": "access", "targetNamespace": world.namespace()}), "Succeeded"),
        (json!({"mode": "access", "targetNamespace": "far"}), "AccessDenied"),
        (from(json!({})), "Succeeded"),
        (merged(from(json!({})), json!({"accessFrom": {"namespaceSelectors": []}})), "AccessDenied"),
        (from(json!({"team": "a"})), "AccessDenied"),
    ];
    for (spec, reason) in cases {
        sample(&world, "a", spec).await;
        world.api.reaches("Sample", "a", reason).await;
    }
    world.api.edit("Namespace", world.namespace(), json!({"metadata": {"labels": {"team": "a"}}})).await;
    world.api.ready("Sample", "a").await;
    world.launch = world.launch.clone().with(&["--no-cross-namespace-refs"]);
    world.restart().await;
    assert_says(&world.api.complaint("Sample", "a", "AccessDenied").await, "--no-cross-namespace-refs");
}
