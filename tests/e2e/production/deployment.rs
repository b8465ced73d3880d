use std::fs;

use sha2::{Digest, Sha256};
use trimtab::testenv::TestEnv;
use trimtab_tests::{api::Api, engine, kubectl, program, root, tool, world::kubeconfig};

use crate::prelude::*;

fn deploy(path: &str) -> String {
    root().join("deploy").join(path).display().to_string()
}

#[tokio::test]
async fn the_crd_in_deploy_is_current_and_the_overlays_build() {
    let printed = engine::run(&program("trimtab"), "none".as_ref(), &["crd"], "").await.ok();
    assert!(printed == fs::read_to_string(deploy("crd.yaml")).unwrap(), "run `trimtab crd > deploy/crd.yaml`");
    let built =
        engine::run(&tool("kustomize"), "none".as_ref(), &["build", &deploy("overlays/monitoring")], "").await.ok();
    ["kind: ServiceMonitor", "kind: PrometheusRule", "grafana_dashboard"].iter().for_each(|it| assert_says(&built, it));
}

/// The arguments of a Deployment, with this machine's addresses and folders.
async fn launch_of(api: &Api, deployment: &str, kubeconfig: &str) -> Launch {
    let container = api.get("Deployment", deployment).await["spec"]["template"]["spec"]["containers"][0].clone();
    let arguments = container["args"].as_array().unwrap().iter().map(|argument| argument.as_str().unwrap().to_owned());
    let flags =
        arguments.skip(1).filter(|flag| !flag.contains("-addr=") && !flag.starts_with("--cache-dir=")).collect();
    Launch { flags, runtime_namespace: api.namespace.clone(), ..Launch::plain(kubeconfig.as_ref()) }.with_webhooks()
}

#[tokio::test]
async fn deploy_applies_passes_the_restricted_profile_and_its_engine_runs_every_example() {
    let cluster = TestEnv::builder().always_local().start().await.unwrap();
    let (admin, system) = (cluster.kubeconfig().unwrap(), Api::new(cluster.config(), "trimtab-system"));
    let (api, folder) = (system.within("default"), tempfile::tempdir().unwrap());
    let kubectl = async |arguments: &[&str], input: &str| engine::run(&kubectl(), &admin, arguments, input).await;
    for base in ["", "overlays/shard"] {
        kubectl(&["apply", "--warnings-as-errors", "-k", &deploy(base)], "").await.ok();
    }
    let mut template = system.get("Deployment", "trimtab").await["spec"]["template"].clone();
    let try_pod = async |spec: &Value| {
        kubectl(
            &["create", "-n", "trimtab-system", "--dry-run=server", "-f", "-"],
            &object("Pod", "engine", json!({"spec": spec})).to_string(),
        )
        .await
    };
    try_pod(&template["spec"]).await.ok();
    template["spec"]["securityContext"] = json!({});
    try_pod(&template["spec"]).await.fails_with("violates PodSecurity \"restricted");

    let file = |name: &str, text: String| {
        fs::write(folder.path().join(name), text).map(|()| folder.path().join(name).display().to_string()).unwrap()
    };
    let mut own =
        kubeconfig(&cluster.config().cluster_url.to_string(), json!({"token": system.token("trimtab").await}));
    own["clusters"][0]["cluster"]["certificate-authority"] = json!(admin.with_file_name("tls.crt"));
    let own = file("kubeconfig", own.to_string());
    let _engines = (
        launch_of(&system, "trimtab", &own).await.start().await,
        launch_of(&system, "trimtab-shard1", &own).await.start().await,
    );

    let vault =
        Web::start(|asked| reply(200, guest_bytes(asked.uri().path().strip_prefix("/modules/").unwrap_or("note"))))
            .await;
    let config = file("config.yaml", format!("vault: {}", vault.origin));
    for example in ["note", "composer", "webapp", "replicator", "reloader", "schedule", "external-secret"] {
        let (module, more) = (guest(example), ["--config", &config, "--egress", &vault.origin]);
        let arguments = [
            &["install", module.to_str().unwrap(), "--dry-run"],
            &more[..if example == "external-secret" { 4 } else { 0 }],
        ]
        .concat();
        let plan = engine::run(&program("trimtab"), "none".as_ref(), &arguments, "").await.ok();
        kubectl(&["apply", "--server-side", "-f", "-"], &plan).await.ok();
        if example == "reloader" {
            until!(system.get("WasmController", example).await["status"]["active"].is_object());
            system
                .edit("WasmController", example, json!({"metadata": {"labels": {"sharding.fluxcd.io/key": "shard1"}}}))
                .await;
        }
        system.ready("WasmController", example).await;
        if example != "external-secret" {
            until!(kubectl(&["apply", "-f", &samples(example)], "").await.success);
        }
    }
    vault.answer(|asked| {
        asked.uri().path().strip_prefix("/modules/").map_or(reply(200, "a value"), |name| reply(200, guest_bytes(name)))
    });
    api.put("ExternalSecret", "database", json!({"spec": {"key": "password"}})).await;
    kubectl(
        &[
            "create",
            "clusterrolebinding",
            "parts",
            "--clusterrole=cluster-admin",
            "--serviceaccount=trimtab-system:composer",
        ],
        "",
    )
    .await
    .ok();
    for (kind, name) in
        [("Note", "hello"), ("Composition", "shop"), ("Schedule", "report"), ("ExternalSecret", "database")]
    {
        api.ready(kind, name).await;
    }
    until!(api.exists("Ingress", "shop").await && api.within("shop-prod").exists("Secret", "registry-login").await);
    until!(api.get("Deployment", "api").await["metadata"]["annotations"]["reloader.example.com/seen"].is_string());
    api.edit("ConfigMap", "api-settings", json!({"data": {"LEVEL": "debug"}})).await;
    until!(api.events("Rolled").await.len(), 1);

    for module in ["note-python", "note-js"] {
        engine::run(&program("trimtab"), "none".as_ref(), &["inspect", guest(module).to_str().unwrap()], "").await.ok();
        let digest = format!("{:x}", Sha256::digest(guest_bytes(module)));
        let source =
            json!({"configMap": null, "http": {"url": format!("{}/modules/{module}", vault.origin)}, "sha256": digest});
        system.edit("WasmController", "note", json!({"spec": {"module": source}})).await;
        system.ready("WasmController", "note").await;
        api.put("Note", module, json!({"spec": {"text": "a"}})).await;
        api.ready("Note", module).await;
    }
}
