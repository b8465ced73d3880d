//! `make demo`: the life of a controller, with the commands that a user would type.

use serde_json::{Value, json};
use trimtab::testenv::TestEnv;
use trimtab_tests::{
    api::{Api, condition},
    engine::{self, Launch},
    guest, kubectl, program, root, until,
};

pub async fn run() {
    println!("Starting etcd and kube-apiserver on loopback");
    let cluster = TestEnv::builder().always_local().start().await.unwrap_or_else(|error| panic!("{error}"));
    let (kubeconfig, api) = (cluster.kubeconfig().unwrap(), Api::new(cluster.config(), "default"));
    let controllers = api.within("trimtab-system");
    let trimtab = async |arguments: &[&str]| engine::run(&program("trimtab"), &kubeconfig, arguments, "").await.ok();
    let apply = async |yaml: &str| engine::run(&kubectl(), &kubeconfig, &["apply", "-f", "-"], yaml).await.ok();
    let text = async || api.get("ConfigMap", "hello").await["data"]["text"].clone();
    let words = |value: &Value| value.as_str().unwrap().to_owned();

    println!("\n$ trimtab crd | kubectl apply -f -\n$ trimtab run &\n$ trimtab install target/guests/note.wasm");
    apply(&trimtab(&["crd"]).await).await;
    let launch = Launch::plain(&kubeconfig);
    let mut engine = launch.start().await;
    print!("  {}", trimtab(&["install", guest("note").to_str().unwrap()]).await);

    println!("\n$ kubectl apply -f guest-examples/note/samples/hello.yaml");
    apply(&std::fs::read_to_string(root().join("guest-examples/note/samples/hello.yaml")).unwrap()).await;
    let note = api.ready("Note", "hello").await;
    assert_eq!(text().await, "Hello, cluster");
    println!(
        "  The Note has Ready={}, and its ConfigMap says {}",
        words(&condition(&note, "Ready")["status"]),
        text().await
    );

    let edited = api.edit("ConfigMap", "hello", json!({"data": {"text": "Edited by hand"}})).await;
    println!("\nChanging the ConfigMap to {}", edited["data"]["text"]);
    until!(text().await, "Hello, cluster");
    println!("  It is repaired: {}", text().await);

    println!("\n$ trimtab install target/guests/note-v2.wasm --name note");
    trimtab(&["install", guest("note-v2").to_str().unwrap(), "--name", "note"]).await;
    until!(text().await, "HELLO, CLUSTER");
    until!(controllers.events("Reloaded").await.len(), 1);
    println!("  Event: {}", words(&controllers.events("Reloaded").await[0]["message"]));
    println!("  With no restart, the ConfigMap now says {}", text().await);

    println!("\nOffering a corrupt module");
    controllers.put("ConfigMap", "corrupt", json!({"data": {"module.wasm": "oops"}})).await;
    controllers
        .edit(
            "WasmController",
            "note",
            json!({"spec": {"module": {"configMap": {"name": "corrupt", "key": null}, "sha256": null}}}),
        )
        .await;
    println!("  Ready=False: {}", controllers.complaint("WasmController", "note", "InvalidModule").await);
    api.edit("Note", "hello", json!({"spec": {"text": "Still here"}})).await;
    until!(text().await, "STILL HERE");
    println!("  An edit to the Note still reaches the ConfigMap: {}", text().await);

    println!("\n$ trimtab uninstall note");
    println!("  Removed {} objects", trimtab(&["uninstall", "note"]).await.lines().count());
    engine.signal(rustix::process::Signal::TERM);
    assert!(engine.exit().await.success());
    println!("\nStopped the engine and the control plane");
}
