//! The same Notes for each contender in turn.

use std::time::{Duration, Instant};

use serde_json::json;
use trimtab_tests::{until, variant};

use super::{
    figures::{Figures, median},
    stage::{Changes, Contender, Stage, note},
};

pub const CONTENDERS: [(&str, Contender); 4] = [
    ("trimtab", Contender::Trimtab),
    ("tuned", Contender::Tuned),
    ("plain", Contender::Plain),
    ("kopf", Contender::Kopf),
];
pub const NOTES: usize = 5000;
const EDITS: usize = 100;

/// Saves the cluster as `empty` and as `full`.
pub async fn prepare(stage: &mut Stage, notes: usize) {
    stage.save("empty").await;
    eprintln!("Creating {notes} Notes");
    stage.api.put_many(notes, note).await;
    stage.save("full").await;
}

pub async fn idle(stage: &Stage, name: &str, contender: Contender, figures: &mut Figures) {
    let process = stage.start(contender);
    process.rest().await;
    figures.add(name, "idle MiB", process.memory());
}

/// From a cold start over `full`.
pub async fn converge(stage: &mut Stage, name: &str, contender: Contender, notes: usize, figures: &mut Figures) {
    stage.restore("full").await;
    let (mut changes, before, began) = (Changes::of(&stage.api, "Note").await, stage.writes().await, Instant::now());
    let process = stage.start(contender);
    changes.all_ready(notes).await;
    figures.add(name, "converge s", began.elapsed().as_secs_f64());
    process.rest().await;
    figures.add(name, "CPU ms a Note", process.cpu_seconds() * 1000.0 / notes as f64);
    figures.add(name, "loaded MiB", process.memory());
    figures.add(name, "writes a Note", (stage.writes().await - before) / notes as f64);
    if notes != NOTES {
        return;
    }

    let mut times = Vec::new();
    for edit in 0..EDITS {
        times.push(changes.time_edit(&stage.api, &format!("note-{edit}")).await);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    figures.add(name, "edit to Ready ms", median(&times));
    process.rest().await;
    drop(process);

    let (before, process) = (stage.writes().await, stage.start(contender));
    process.rest().await;
    figures.add(name, "writes on restart", stage.writes().await - before);
    if contender == Contender::Trimtab {
        let (before, active) = (stage.writes().await, async || {
            stage.system.get("WasmController", "note").await["status"]["active"]["digest"].clone()
        });
        let first = active().await;
        std::fs::write(stage.folder.path().join("reloaded.wasm"), variant("note", 1)).unwrap();
        let source = json!({"configMap": null, "sha256": null, "file": {"path": "reloaded.wasm"}});
        stage.system.edit("WasmController", "note", json!({"spec": {"module": source}})).await;
        until!(active().await != first);
        process.rest().await;
        figures.add(name, "writes on reload", stage.writes().await - before);
    }
}
