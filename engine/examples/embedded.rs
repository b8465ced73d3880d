//! Runs a native reconciler and a `.wasm` one on one engine, until Ctrl-C.
//!
//! `cargo run --example embedded -- target/guests/note.wasm CACHE_DIR`
//!
//! The module keeps a ConfigMap for each Note, and the native reconciler labels each Note with the
//! length of its text. The Note CRD must be installed.

use serde_json::{Value, json};
use trimtab::{
    ControllerSpec, Engine, EngineOptions, HostError, Kind, Outcome, Reconciler, Run, Sandbox, SandboxOptions,
    async_trait,
    options::{PatchOptions, PatchType},
};

struct Measure(Kind);

#[async_trait]
impl Reconciler for Measure {
    async fn reconcile(&self, run: &Run) -> Result<Outcome, HostError> {
        let note: Value = run.subject().parse()?;
        let length = note["spec"]["text"].as_str().unwrap_or_default().len().to_string();
        let labelled = json!({"metadata": {"labels": {"length": length}}});
        run.patch(self.0.named(run.subject().key().name()), PatchType::Merge, &labelled, PatchOptions::new()).await?;
        Ok(Outcome::done())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    Sandbox::serve_as_compiler();
    let [_, module, cache_dir] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: embedded MODULE CACHE_DIR".into());
    };
    let engine = Engine::new(kube::Config::infer().await?, EngineOptions::default())?;

    let notes = Kind::new("example.com/v1", "Note");
    engine.start(ControllerSpec::new("measure", &notes, Measure(notes.clone())).workers(2))?;

    let module = Sandbox::new(SandboxOptions::new(cache_dir))?.load(&std::fs::read(module)?).await?;
    for controller in module.controllers("note", Default::default()).await? {
        engine.start(controller)?;
    }
    Ok(engine.run(async { drop(tokio::signal::ctrl_c().await) }).await?)
}
