//! The command line, and the mistakes that people make with it.

use trimtab_tests::{
    engine::{self, Output},
    program,
};

use crate::prelude::*;

async fn offline(arguments: &[&str]) -> Output {
    let folder = tempfile::TempDir::new().unwrap();
    let nowhere = json!({
        "current-context": "a", "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": "http://127.0.0.1:1"}}], "users": [{"name": "a", "user": {}}],
    });
    std::fs::write(folder.path().join("config"), nowhere.to_string()).unwrap();
    engine::run(&program("trimtab"), &folder.path().join("config"), arguments, "").await
}

#[tokio::test]
async fn inspect_shows_the_manifest_permissions_and_digest() {
    let note = guest("note");
    let shown = offline(&["inspect", note.to_str().unwrap()]).await.ok();
    ["note 0.1.0", "Digest:  sha256:", "owns       ConfigMap (v1)", "patch notes/status (example.com)"]
        .iter()
        .for_each(|text| assert_says(&shown, text));
    let parsed: Value =
        serde_json::from_str(&offline(&["inspect", note.to_str().unwrap(), "-o", "json"]).await.ok()).unwrap();
    assert_eq!(parsed["manifest"]["crds"][0]["metadata"]["name"], "notes.example.com");
    assert!(parsed["rules"].as_array().unwrap().iter().all(|rule| rule["resources"][0] != "secrets"));

    let config = tempfile::NamedTempFile::new().unwrap();
    let manifest = json!({"name": "chosen", "controllers": [{"for": kind("Probe")}]});
    std::fs::write(&config, json!({"manifest": manifest}).to_string()).unwrap();
    let (probe, config) = (guest("probe"), config.path().to_str().unwrap());
    assert_says(&offline(&["inspect", probe.to_str().unwrap(), "--config", config]).await.ok(), "chosen");
}

#[tokio::test]
async fn each_mistake_gets_a_message_with_its_cause() {
    let (note, taken) = (guest("note"), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let (note, taken_port) = (note.to_str().unwrap(), format!("--metrics-addr={}", taken.local_addr().unwrap()));
    let cases: [(&[&str], &str); 10] = [
        (&["status", "-A", "-n", "a"], "cannot be used with"),
        (&["status", "-A"], "cannot reach the API server"),
        (&["inspect", "absent.wasm"], "cannot read absent.wasm"),
        (&["inspect", env!("CARGO_MANIFEST_PATH")], "not a WebAssembly file"),
        (&["install", note], "cannot reach the API server at 127.0.0.1:1"),
        (&["install", note, "--context", "absent"], "check --kubeconfig and --context"),
        (&["install", note, "--dry-run", "--name", "Not/A/Name"], "lower-case letters"),
        (&["install", note, "--dry-run", "-n", ".."], "is no namespace"),
        (&["uninstall", ".."], "is no object name"),
        (&["run", "--health-addr=0", &taken_port], "give --metrics-addr a free host:port"),
    ];
    for (arguments, cause) in cases {
        offline(arguments).await.fails_with(cause);
    }
    let flags = [
        ("--feature-gates=Other=true", "the gates are FightThrottling"),
        ("--feature-gates=FightThrottling=maybe", "FightThrottling=true"),
        ("--log-level=loud", "possible values"),
        ("--interval-jitter-percentage=100", "not in 0..100"),
        ("--watch-label-selector=a=b=c", "bad selector"),
        ("--events-addr=nowhere", "http:// or https://"),
        ("--leader-election-renew-deadline=20s", "must exceed the renew deadline"),
        ("--min-retry-delay=5", "no duration"),
        ("--kube-api-qps=0", "above 0"),
        ("--webhook-service=hooks", "--webhook-addr"),
        ("--module-dir=absent", "cannot use --module-dir"),
    ];
    for (flag, cause) in flags {
        offline(&["run", "--metrics-addr=0", "--health-addr=0", "--enable-leader-election", flag])
            .await
            .fails_with(cause);
    }
}

#[tokio::test]
async fn a_dry_run_prints_what_kubectl_can_apply() {
    let world = World::new().await;
    let printed = world.install("note", &["--dry-run"]).await.ok();
    assert!(!world.api.exists("WasmController", "note").await);
    world.kubectl(&["apply", "--server-side", "-f", "-"], &printed).await.ok();
    world.api.ready("WasmController", "note").await;
    assert_says(&world.kubectl(&["get", "wc", "-n", world.namespace()], "").await.ok(), "Running note 0.1.0");
    let sourceless = object("WasmController", "bad", json!({"spec": {"module": {}}}));
    world
        .kubectl(&["apply", "-n", world.namespace(), "-f", "-"], &sourceless.to_string())
        .await
        .fails_with("exactly one of");
}

#[tokio::test]
async fn an_upgrade_keeps_the_users_settings_and_uninstall_removes_the_rights_last() {
    let world = World::new().await;
    let rules =
        async || world.api.get("Role", &format!("trimtab:{}:app", world.namespace())).await["rules"].to_string();
    let config = world.put_module("config.json", br#"{"greeting": "hello"}"#);
    world.install("sampler", &["--name", "app", "--config", &config]).await.ok();
    world.api.edit("WasmController", "app", json!({"spec": {"workers": 3}})).await;
    world.api.put("ConfigMap", "held", json!({"metadata": {"labels": {"mark": ""}}})).await;
    until!(!world.api.get("ConfigMap", "held").await["metadata"]["finalizers"].is_null());
    world.install("note", &["--name", "app", "--timeout", "4s"]).await.fails_with("is applied, but not Ready");
    world.api.reaches("WasmController", "app", "FinalizersHeld").await;
    assert_says(&rules().await, "samples");
    world
        .trimtab(&["uninstall", "app", "-n", world.namespace(), "--timeout", "3s"])
        .await
        .fails_with("its rights were left");
    world.api.delete("ConfigMap", "held").await;
    until!(!world.api.exists("WasmController", "app").await);

    world.install("composer", &["--name", "app"]).await.ok();
    world.api.edit("WasmController", "app", json!({"spec": {"workers": 3}})).await;
    // The five in the history stay beside the one that runs.
    let earlier = (0..4).map(|number| world.put_module(&format!("{number}.wasm"), &variant("note", number)));
    for upgrade in &earlier.chain(["note".into(), "note-v2".into()]).collect::<Vec<_>>() {
        world.install(upgrade, &["--name", "app"]).await.ok();
    }
    assert_eq!(
        (
            world.api.get("WasmController", "app").await["spec"]["workers"].clone(),
            world.api.names("ConfigMap").await.len()
        ),
        (json!(3), 6)
    );
    assert!(!rules().await.contains("compositions"));

    let removed = world.trimtab(&["uninstall", "app", "-n", world.namespace()]).await.ok();
    let kinds: Vec<&str> = removed.lines().map(|line| line.split(' ').nth(1).unwrap()).collect();
    assert_eq!(
        kinds,
        [
            "WasmController",
            "ConfigMap",
            "ConfigMap",
            "ConfigMap",
            "ConfigMap",
            "ConfigMap",
            "ConfigMap",
            "ServiceAccount",
            "RoleBinding",
            "Role",
            "ClusterRoleBinding",
            "ClusterRole"
        ]
    );
    world.trimtab(&["uninstall", "app", "-n", world.namespace()]).await.fails_with("there is no WasmController");
}

#[tokio::test]
async fn a_killed_process_leaves_no_control_plane_or_folder_behind() {
    let temporary = tempfile::TempDir::new().unwrap();
    let mut demo = tokio::process::Command::new(program("trimtab-lab"));
    let mut demo =
        demo.arg("demo").env("TMPDIR", temporary.path()).stdout(std::process::Stdio::null()).spawn().unwrap();
    let plane = || {
        std::fs::read_dir(temporary.path())
            .unwrap()
            .flatten()
            .find(|entry| entry.file_name().to_string_lossy().starts_with("trimtab-testenv"))
    };
    let address = trimtab_tests::wait_for("a kubeconfig", async || {
        let text = std::fs::read_to_string(plane().ok_or("no folder")?.path().join("kubeconfig"))
            .map_err(|error| error.to_string())?;
        let kubeconfig: Value = serde_json::from_str(&text).map_err(|error| error.to_string())?;
        Ok(kubeconfig["clusters"][0]["cluster"]["server"].as_str().unwrap().replace("https://", ""))
    })
    .await;
    until!(std::net::TcpStream::connect(&address).is_ok());
    demo.kill().await.unwrap();
    until!(std::net::TcpStream::connect(&address).is_err() && plane().is_none());
}

#[tokio::test]
async fn the_control_plane_honours_envtests_variables() {
    let cases = [
        ("KUBEBUILDER_ASSETS", env!("CARGO_MANIFEST_DIR"), "cannot find etcd"),
        ("TEST_ASSET_ETCD", "/usr/bin/false", "etcd ended at once"),
        ("KUBEBUILDER_CONTROLPLANE_START_TIMEOUT", "1ms", "was not ready after 1ms"),
        ("KUBEBUILDER_CONTROLPLANE_STOP_TIMEOUT", "soon", "is no duration"),
    ];
    for (variable, value, cause) in cases {
        let mut demo = tokio::process::Command::new(program("trimtab-lab"));
        let output = demo.arg("demo").env_remove("TEST_ASSET_ETCD").env(variable, value).output().await.unwrap();
        assert_says(&String::from_utf8_lossy(&output.stderr), cause);
    }
}

#[tokio::test]
async fn a_module_cannot_take_an_existing_account_by_its_name() {
    let world = World::new().await;
    world.api.put("ServiceAccount", "note", json!({})).await;
    world.install("note", &[]).await.fails_with("which is someone else's");
    world.install("note", &["--name", "note"]).await.ok();
    world.trimtab(&["uninstall", "note", "-n", world.namespace()]).await.ok();
    assert!(world.api.exists("ServiceAccount", "note").await);
}
