//! Modules that must be refused, and the cache of compiled code.

use std::{fs, io::Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use trimtab_tests::engine::Launch;

use crate::{
    prelude::*,
    raw_guest::{raw_guest, raw_guest_for},
};

/// Waits until the WasmController's `Ready` is false and says this.
async fn refused(world: &World, name: &str, cause: &str) {
    trimtab_tests::wait_for(cause, async || {
        let stored = world.api.get("WasmController", name).await;
        let ready = condition(&stored, "Ready");
        if ready["status"] == "False" && ready["message"].as_str().unwrap().contains(cause) {
            Ok(())
        } else {
            Err(ready.to_string())
        }
    })
    .await;
}

async fn with_own_cache(flags: &[&str]) -> (World, tempfile::TempDir) {
    let cache = tempfile::TempDir::new().unwrap();
    (World::on(shared_cluster(), |launch| Launch { cache_dir: cache.path().into(), ..launch.with(flags) }).await, cache)
}

fn file(path: &str) -> Value {
    json!({"module": {"file": {"path": path}}})
}

fn compiled_files(cache: &tempfile::TempDir) -> Vec<std::path::PathBuf> {
    let all = fs::read_dir(cache.path().join("code")).unwrap().map(|entry| entry.unwrap().path());
    all.filter(|path| path.extension().is_some_and(|ending| ending == "code")).collect()
}

#[tokio::test]
async fn a_broken_module_fails_alone_and_the_one_before_keeps_running_also_after_a_restart() {
    let mut world = World::new().await;
    let good = guest_bytes("probe");
    world.put_module("main.wasm", &good);
    world.start_probe_for("main", json!({}), file("main.wasm")).await;
    world.start_probe_for("other", json!({}), json!({})).await;
    let active = world.api.get("WasmController", "main").await["status"]["active"].clone();
    let still_works = async |world: &World, mark: &str| {
        assert_eq!(world.script("a", json!([{"value": mark}])).await, json!([mark]));
        world.probe_for("other", "b", json!({"script": [{"value": mark}]})).await;
        world.api.ready("Probe", "b").await;
        assert_eq!(world.api.get("WasmController", "main").await["status"]["active"], active);
    };

    let unknown_import =
        wat::parse_str(r#"(component (import "acme:disk/files@1.0.0" (instance (export "erase" (func)))))"#).unwrap();
    let broken = [
        (good[..good.len() / 2].to_vec(), "cut short or damaged"),
        (b"just some text\n".to_vec(), "not a WebAssembly file"),
        (unknown_import, "acme:disk/files@1.0.0"),
        (raw_guest(r#"(import "env" "system" (func))"#, "", ""), "env::system"),
        (raw_guest_for("0.2.0", "", "", ""), "trimtab:controller/reconciler@0.2.0"),
        (Vec::new(), "not a WebAssembly file"),
    ];
    for (bytes, cause) in broken {
        world.put_module("main.wasm", &bytes);
        refused(&world, "main", cause).await;
        refused(&world, "main", "keeps running").await;
        still_works(&world, cause).await;
        world.restart().await;
        still_works(&world, "restarted").await;
        refused(&world, "main", cause).await;
    }

    let selecting = json!({"for": {"labelSelector": "for=main"}});
    world.offer_probe("main", selecting.clone(), json!({"module": {"sha256": "0".repeat(64)}})).await;
    assert_says(
        &world.api.complaint("WasmController", "main", "DigestMismatch").await,
        "spec.module.sha256 asks for 0000",
    );
    world.restart().await;
    still_works(&world, "digest").await;
    world.offer_probe("main", merged(selecting.clone(), json!({"own": []})), json!({})).await;
    assert_says(
        &world.api.complaint("WasmController", "main", "InvalidModule").await,
        "bad manifest: controllers[0].own: unknown field",
    );
    world.restart().await;
    still_works(&world, "manifest").await;

    let runs = world.runs("a").await;
    world.put_module("main.wasm", &variant("probe", 1));
    world.start_probe("main", selecting, file("main.wasm")).await;
    until!(world.engine.runs("a") > runs);
}

#[tokio::test]
async fn with_an_empty_cache_folder_a_restart_returns_to_the_active_module_through_its_pinned_source() {
    let mut world = World::new().await;
    world.install("note", &[]).await.ok();
    world.api.edit("WasmController", "note", json!({"spec": {"module": {"configMap": {"name": "absent"}}}})).await;
    assert_says(
        &world.api.complaint("WasmController", "note", "ModuleNotFound").await,
        "the ConfigMap absent does not exist",
    );
    world.launch.cache_dir = world.folder.path().join("empty");
    world.restart().await;
    world.api.put("Note", "a", json!({"spec": {"text": "served"}})).await;
    until!(text_of(&world, "a").await, "served");
}

#[tokio::test]
async fn a_config_map_source_needs_no_key_if_it_has_one_and_reloads_when_it_changes() {
    let world = World::new().await;
    let holding = |keys: &[&str], bytes: &[u8]| json!({"binaryData": keys.iter().map(|key| (key.to_string(), BASE64_STANDARD.encode(bytes).into())).collect::<serde_json::Map<_, _>>()});
    world.api.put("ConfigMap", "module", holding(&["a.wasm"], &raw_guest("", "", ""))).await;
    world.start_probe("main", json!({}), json!({"module": {"file": null, "configMap": {"name": "module"}}})).await;
    world.api.put("ConfigMap", "module", holding(&["a.wasm"], &raw_guest("", "", "unreachable"))).await;
    until!(world.api.events("Reloaded").await.len(), 1);
    world.probe("a", json!({})).await;
    assert_says(&world.api.complaint("Probe", "a", "Panic").await, "unreachable");
    world.api.put("ConfigMap", "module", holding(&["a.wasm", "b.wasm"], b"")).await;
    refused(&world, "main", "set spec.module.configMap.key").await;
}

#[tokio::test]
async fn a_module_past_the_size_limit_is_refused_also_when_it_is_gzipped() {
    let world = World::new().await;
    let huge = [b"\0asm".as_slice(), &vec![0; 64 << 20]].concat();
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(&huge).unwrap();
    for (name, bytes) in [("plain", huge), ("packed", packed.finish().unwrap())] {
        world.put_module(name, &bytes);
        world.grant(name, world.namespace(), json!([])).await;
        world.offer_probe(name, json!({}), file(name)).await;
        refused(&world, name, "larger than 64Mi").await;
    }
}

#[tokio::test]
async fn compiling_leaves_no_memory_behind_and_precompiled_bytes_are_no_module() {
    let (world, cache) = with_own_cache(&[]).await;
    world.start_probe("main", json!({}), json!({})).await;
    let before = world.engine.memory();
    let filler = "(func (param i64) (result i64) (i64.mul (local.get 0) (i64.const 3)))".repeat(300);
    for number in 0..20 {
        let name = format!("raw-{number}");
        world.put_module(&name, &raw_guest("", &format!("{filler} (global i32 (i32.const {number}))"), ""));
        let own_scope = json!({"scope": {"labelSelector": format!("module={number}")}});
        world.start_probe(&name, json!({}), merged(file(&name), own_scope)).await;
    }
    assert_eq!(world.engine.metric("trimtab_compilations_total", &[]).await, 21.0);
    let grown = world.engine.memory() - before;
    assert!(grown < 20.0, "20 modules took {grown} MiB");

    world.put_module("native", &fs::read(&compiled_files(&cache)[0]).unwrap());
    world.offer_probe("main", json!({}), file("native")).await;
    refused(&world, "main", "not a WebAssembly file").await;
}

#[tokio::test]
async fn a_compile_past_its_time_or_memory_limit_fails_that_controller_alone() {
    for (limit, cause) in [
        ("--compile-timeout=1ms", "compiling it took over 1ms"),
        ("--compile-memory=8Mi", "compiling it needed over 8Mi"),
    ] {
        let mut world = World::new().await;
        world.start_probe("main", json!({}), json!({})).await;
        world.launch = world.launch.clone().with(&[limit]);
        world.restart().await;
        world.put_module("never-compiled", &variant("sampler", 77));
        world.grant("greedy", world.namespace(), json!([])).await;
        world.offer_probe("greedy", json!({}), file("never-compiled")).await;
        refused(&world, "greedy", cause).await;
        assert_eq!(world.script("a", json!([{"value": 1}])).await, json!([1]));
    }
}

#[tokio::test]
async fn a_damaged_or_foreign_file_in_the_cache_folder_is_rebuilt_and_never_run() {
    let (mut world, cache) = with_own_cache(&[]).await;
    world.put_module("raw", &raw_guest("", "", "unreachable"));
    world.start_probe("main", json!({}), file("raw")).await;
    let foreign = compiled_files(&cache).remove(0);
    world.put_module("raw", &raw_guest("", "", ""));
    until!(world.api.events("Reloaded").await.len(), 1);
    let own = compiled_files(&cache).into_iter().find(|path| *path != foreign).unwrap();

    for (damage, compilations) in [("none", 0.0), ("flipped", 1.0), ("foreign", 1.0)] {
        world.engine.kill().await;
        let mut code = fs::read(&own).unwrap();
        let middle = code.len() / 2;
        code[middle] ^= u8::from(damage == "flipped");
        fs::write(&own, code).unwrap();
        for ending in ["code", "sum"].iter().filter(|_| damage == "foreign") {
            fs::copy(foreign.with_extension(ending), own.with_extension(ending)).unwrap();
        }
        world.restart().await;
        world.script(damage, json!([])).await;
        assert_eq!(world.engine.metric("trimtab_compilations_total", &[]).await, compilations, "{damage}");
    }
}
