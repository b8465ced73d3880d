use trimtab_tests::{
    engine::{self, Output},
    program,
};

use crate::prelude::*;

async fn verify(module: &str, files: &[&str], input: &str) -> Output {
    let module = guest(module);
    let arguments: Vec<&str> = ["verify", module.to_str().unwrap(), "-o", "json"]
        .into_iter()
        .chain(files.iter().flat_map(|file| ["-f", file]))
        .collect();
    engine::run(&program("trimtab"), "none".as_ref(), &arguments, input).await
}

#[track_caller]
fn assert_passes(output: Output) {
    assert_eq!(output.code, Some(0), "{}{}", output.stdout, output.stderr);
    assert_eq!(serde_json::from_str::<Value>(&output.stdout).unwrap()["checks"].as_array().unwrap().len(), 6);
}

#[tokio::test]
async fn the_examples_pass() {
    for example in ["note", "webapp", "replicator", "reloader", "schedule"] {
        assert_passes(verify(example, &[&samples(example)], "").await);
    }
    let vault = Web::start(|_| reply(200, "a value")).await;
    let sample = std::fs::read_to_string(samples("external-secret") + "/database.yaml").unwrap();
    assert_passes(verify("external-secret", &["-"], &sample.replace("https://vault.example.com", &vault.origin)).await);
}

#[tokio::test]
async fn composer_passes_with_the_crd_and_the_rights_that_its_parts_need() {
    let subjects = json!([{"kind": "ServiceAccount", "name": "composer", "namespace": "default"}]);
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "parts"});
    let items = json!([
        open_crd("example.com", "Note"),
        object("ClusterRole", "parts", json!({"rules": all_on(&["notes", "configmaps"])})),
        object("ClusterRoleBinding", "parts", json!({"roleRef": role, "subjects": subjects})),
    ]);
    let list =
        format!("\u{feff}{:#}", json!({"apiVersion": "v1", "kind": "List", "items": items})).replace('\n', "\r\n");
    assert_passes(verify("composer", &[&samples("composer"), "-"], &list).await);
}

/// The failed check of a `probe` with this configuration.
async fn fault_of(controller: Value, config: Value) -> (String, String) {
    let controller = merged(json!({"for": kind("Probe"), "status": true, "owns": [kind("ConfigMap")]}), controller);
    let rules = json!([{"apiGroups": ["test.trimtab.dev"], "resources": ["probes"], "verbs": ["patch"]}]);
    let config = merged(
        json!({"quiet": true, "manifest": {"name": "probe", "controllers": [controller], "rules": rules}}),
        config,
    );
    let samples = [
        object("WasmController", "probe", json!({"spec": {"config": config}})),
        object("Probe", "one", json!({})),
        config_map("ledger", "empty"),
        open_crd("test.trimtab.dev", "Probe"),
    ];
    let output =
        verify("probe", &["-"], &samples.map(|sample| format!("---\n# a comment\n{sample}\n---\n")).concat()).await;
    assert_eq!(output.code, Some(1), "{}{}", output.stdout, output.stderr);
    let failed =
        serde_json::from_str::<Value>(&output.stdout).unwrap()["checks"].as_array().unwrap().last().unwrap().clone();
    (failed["step"].as_str().unwrap().into(), format!("{}: {}", failed["problem"], failed["likelyMistake"]))
}

async fn assert_caught(controller: Value, config: Value, step: &str, words: &[&str]) {
    let (failed, said) = fault_of(controller, config).await;
    assert_eq!(failed, step, "{said}");
    words.iter().for_each(|word| assert_says(&said, word));
}

#[tokio::test]
async fn a_generated_name_and_a_timestamp_are_caught() {
    let body = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "child-"}});
    let generating = json!({"script": [{"create": body, "options": {"owned": true}}]});
    assert_caught(json!({}), generating, "settle", &["creates another ConfigMap", "generated"]).await;
    assert_caught(
        json!({}),
        json!({"script": [{"status": {"at": "$now"}}]}),
        "settle",
        &["status of Probe", "timestamp"],
    )
    .await;
}

#[tokio::test]
async fn an_endless_finalizer_a_leak_and_a_missing_permission_are_caught() {
    let endless = json!({"finalizeEnds": {"as": "waiting"}});
    assert_caught(
        json!({"finalizer": true}),
        endless,
        "deletion",
        &["still held by trimtab.dev/", "never returns done"],
    )
    .await;
    let leaking = json!({"script": [attempt(json!({"create": config_map("stray", "")}))]});
    assert_caught(json!({}), leaking, "deletion", &["ConfigMap default/stray is left behind"]).await;
    let reading = json!({"script": [{"get": named("Secret", "token")}]});
    assert_caught(json!({}), reading, "permissions", &["secrets", "`reads`"]).await;
}

#[tokio::test]
async fn a_child_that_is_applied_once_and_a_write_that_a_crash_skips_are_caught() {
    let once = json!({"fillTo": 1, "do": [apply("first", "1"), {"patch": named("ConfigMap", "ledger"), "body": {"data": {"text": "entered"}}}]});
    assert_caught(
        json!({}),
        json!({"script": [once]}),
        "repair",
        &["an edit to /data/text of ConfigMap default/first stays"],
    )
    .await;
    let words = ["write 1 (created ConfigMap default/first)", "data.text of ConfigMap default/ledger"];
    assert_caught(json!({}), json!({"script": [once, apply("first", "1")]}), "crashes", &words).await;
}

#[tokio::test]
async fn unusable_samples_are_an_error_and_no_verdict() {
    let unusable = [
        ("kind: Note", "has no apiVersion"),
        ("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}", "add a Note (example.com/v1)"),
        (
            "apiVersion: trimtab.dev/v1alpha1\nkind: WasmController\nmetadata: {name: a}\nspec: {confg: {}}",
            "spec.confg",
        ),
    ];
    for (input, message) in unusable {
        let output = verify("note", &["-"], input).await;
        assert_eq!(output.code, Some(2));
        output.fails_with(message);
    }
}

#[tokio::test]
async fn a_patch_that_changes_nothing_an_exported_sample_and_a_bystander_are_no_faults() {
    let script = json!([{"patch": merged(named("ConfigMap", "ledger"), json!({"namespace": "default"})), "how": "strategic", "body": {"data": {"$name": "seen"}}}]);
    let rules = all_on(&["configmaps"]);
    let config = json!({"quiet": true, "script": script, "manifest": {"name": "probe", "controllers": [{"for": kind("Namespace")}], "rules": rules}});
    let exported = json!({"metadata": {"uid": "1", "resourceVersion": "7", "finalizers": ["trimtab.dev/elsewhere"]}});
    let samples = json!([
        object("WasmController", "probe", json!({"spec": {"config": config}})),
        object("Namespace", "team", exported),
        config_map("ledger", "")
    ]);
    assert_passes(verify("probe", &["-"], &samples.to_string()).await);
}

#[tokio::test]
async fn a_kind_that_never_comes_and_a_forbidden_watch_are_caught_and_a_bad_secret_is_not_quoted() {
    let mistyped = json!({"script": [{"apply": {"apiVersion": "v2", "kind": "ConfigMap", "metadata": {"name": "a"}}}], "scriptEnds": {"as": "waiting"}});
    assert_caught(json!({}), mistyped, "settle", &["UnknownKind"]).await;
    assert_caught(
        json!({}),
        json!({"script": [{"watch": merged(kind("Secret"), json!({"name": "all"}))}]}),
        "permissions",
        &["secrets"],
    )
    .await;
    let said =
        verify("note", &["-"], "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {password: 12345678}}")
            .await
            .stderr;
    assert!(said.contains("cannot apply the sample Secret a") && !said.contains("12345678"), "{said}");
}
