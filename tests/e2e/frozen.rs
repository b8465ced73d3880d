//! What users have kept from a release must still work. Never make these files anew.

use std::fs;

use trimtab_tests::{engine, program, root};

use crate::prelude::*;

fn frozen(name: &str) -> String {
    root().join("tests/frozen").join(name).display().to_string()
}

#[tokio::test]
async fn a_recording_of_format_one_replays_with_the_module_of_its_day_and_with_todays() {
    for module in [frozen("note-0.1.0.wasm.gz"), guest("note").display().to_string()] {
        let said =
            engine::run(&program("trimtab"), "none".as_ref(), &["replay", &frozen("recording-v1.json"), &module], "")
                .await
                .ok();
        assert_says(&said, "the same outcome: failed (NotOwned)");
    }
}

#[tokio::test]
async fn what_the_first_release_stored_is_taken_up_as_it_is_and_can_be_uninstalled() {
    let cluster = prepared_cluster(false).await;
    let (api, admin) = (trimtab_tests::api::Api::new(cluster.config(), "default"), cluster.kubeconfig().unwrap());
    let module =
        base64::Engine::encode(&base64::prelude::BASE64_STANDARD, fs::read(frozen("note-0.1.0.wasm.gz")).unwrap());
    let stored: Vec<Value> =
        serde_json::from_str(&fs::read_to_string(frozen("objects-0.1.0.json")).unwrap().replace("MODULE", &module))
            .unwrap();
    for mut object in stored {
        let (path, status) = (api.path_of(&object), object["status"].take());
        let created = wait_for(&path, async || {
            let (code, text) =
                api.raw(http::Method::POST, path.rsplit_once('/').unwrap().0, "application/json", &object).await;
            if code == 201 { Ok(text) } else { Err(text) }
        });
        created.await;
        if status["conditions"].is_array() && object["kind"] != "CustomResourceDefinition" {
            assert_eq!(
                api.raw(
                    http::Method::PATCH,
                    &format!("{path}/status"),
                    "application/merge-patch+json",
                    &json!({"status": status})
                )
                .await
                .0,
                200
            );
        }
    }
    let system = api.within("trimtab-system");
    let before = system.get("WasmController", "note").await;
    let _engine = Launch::plain(&admin).start().await;
    api.put("Note", "hello", json!({"spec": {"text": "still understood"}})).await;
    api.ready("Note", "hello").await;
    let child = api.get("ConfigMap", "hello").await["metadata"].clone();
    assert_eq!(child["labels"]["trimtab.dev/controller"], "note-86e8f3929a8a");
    assert_eq!(child["managedFields"][0]["manager"], "trimtab/note-86e8f3929a8a/default.hello-a159efe03071");
    assert_eq!(system.get("WasmController", "note").await, before);

    let removed = engine::run(&program("trimtab"), &admin, &["uninstall", "note"], "").await.ok();
    assert_eq!(removed.lines().count(), 5, "{removed}");
}
