//! How the engine's cost grows: with modules, with readers of one object, and with children.

use std::fs;

use serde_json::{Value, json};
use trimtab_tests::{api::object, guest, until, variant, world::kind};

use super::{
    figures::Figures,
    process::Process,
    stage::{Changes, Contender, Stage, note, release},
};

const MODULES: u32 = 100;
const NOTES_EACH: usize = 10;

/// Each module, or process, has a namespace with ten Notes.
pub async fn many_modules(stage: &mut Stage, figures: &mut Figures) {
    stage.restore("empty").await;
    stage.trimtab(&["uninstall", "note", "--orphan"]).await;
    let teams: Vec<String> = (0..MODULES).map(|number| format!("team-{number}")).collect();
    for (number, team) in (0..).zip(&teams) {
        let module = stage.folder.path().join("team.wasm");
        fs::write(&module, variant("note", 100 + number)).unwrap();
        stage.api.put("Namespace", team, json!({})).await;
        stage.install(&module, &["--name", team, "--scope", team], json!({"crds": "Skip"})).await;
        stage.api.within(team).put_many(NOTES_EACH, note).await;
    }
    stage.save("teams").await;
    for (name, contender) in [("trimtab", Contender::Trimtab), ("tuned", Contender::Tuned)] {
        stage.restore("teams").await;
        let own_copy = |team: &String| {
            let copy = stage.folder.path().join(format!("peer-{team}"));
            fs::copy(release("peer-tuned"), &copy).unwrap();
            copy
        };
        let start = |(copy, team): (std::path::PathBuf, &String)| {
            Process::start(&copy, &[team], &stage.folder.path().join("peer"))
        };
        let processes: Vec<Process> = match contender {
            Contender::Trimtab => vec![stage.start(contender)],
            _ => teams.iter().map(own_copy).collect::<Vec<_>>().into_iter().zip(&teams).map(start).collect(),
        };
        until!(stage.api.within("").count_ready("Note").await, teams.len() * NOTES_EACH);
        processes[0].rest().await;
        figures.add(name, "100 controllers MiB", processes.iter().map(Process::memory).sum());
    }
}

async fn start_probe(stage: &mut Stage) -> Process {
    stage.restore("empty").await;
    fs::copy(guest("probe"), stage.folder.path().join("probe.wasm")).unwrap();
    stage.grant_everything("probe").await;
    let manifest =
        json!({"name": "probe", "controllers": [{"for": kind("Probe"), "status": true, "owns": [kind("ConfigMap")]}]});
    let spec = json!({"module": {"file": {"path": "probe.wasm"}}, "serviceAccountName": "probe", "config": {"manifest": manifest, "quiet": true}});
    stage.system.put("WasmController", "probe", json!({"spec": spec})).await;
    let engine = stage.start(Contender::Trimtab);
    stage.system.ready("WasmController", "probe").await;
    engine
}

async fn cost_of(engine: &Process, work: impl Future) -> f64 {
    engine.rest().await;
    let before = engine.thread_seconds();
    work.await;
    engine.rest().await;
    engine.thread_seconds().iter().map(|(thread, seconds)| seconds - before.get(thread).unwrap_or(&0.0)).sum::<f64>()
        * 1000.0
}

pub async fn readers(stage: &mut Stage, figures: &mut Figures) {
    let engine = start_probe(stage).await;
    let script = json!([{"get": {"kind": "ConfigMap", "name": "shared"}}]);
    for count in [500, 5000] {
        stage
            .api
            .put_many(count, |number| object("Probe", &format!("reader-{number}"), json!({"spec": {"script": script}})))
            .await;
        until!(stage.api.count_ready("Probe").await, count);
        for round in 0..3 {
            let change = stage.api.put("ConfigMap", "shared", json!({"data": {"text": format!("{count} {round}")}}));
            figures.add("trimtab", &format!("CPU ms for {count} readers"), cost_of(&engine, change).await);
        }
    }
}

pub async fn children(stage: &mut Stage, figures: &mut Figures) {
    let engine = start_probe(stage).await;
    for (round, count) in [100, 1000].repeat(3).into_iter().enumerate() {
        let (name, child): (_, Value) =
            (format!("parent-{round}"), object("ConfigMap", "$name-$i", json!({"data": {"text": "x".repeat(200)}})));
        let mut changes = Changes::of(&stage.api, "Probe").await;
        let create = async {
            stage.api.put("Probe", &name, json!({"spec": {"script": [{"repeat": count, "do": [{"apply": child, "pick": "/kind"}]}, {"prune": true}]}})).await;
            changes.all_ready(1).await;
        };
        figures.add("trimtab", &format!("CPU ms for {count} children"), cost_of(&engine, create).await);
    }
}
