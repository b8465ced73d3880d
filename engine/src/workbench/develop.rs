//! Builds and reloads a project on every save, and tells of each run.

use std::{path::PathBuf, time::Instant};

use anyhow::Result;
use tokio::sync::broadcast::error::RecvError;
use trimtab_core::report::Action;

use super::{
    LocalModule, Progress, Samples, Stand,
    project::{Builder, Saves},
};
use crate::{Engine, cluster::with_causes, controller::Entry, supervisor::api};

/// `Note default/hello: done; created ConfigMap default/hello, wrote its status (it was created)`.
fn summary(run: &Entry) -> String {
    let changes =
        run.steps.iter().filter(|step| step.wrote() || step.action == Action::Called).map(ToString::to_string);
    let changes = Some(changes.collect::<Vec<_>>().join(", ")).filter(|changes| !changes.is_empty());
    let ending = if run.outcome.reason == "Succeeded" { "done".into() } else { run.outcome.to_string() };
    let cause = run.cause.as_ref().map(|cause| format!(" [{cause}]")).unwrap_or_default();
    format!("{}: {ending}; {}{cause}", run.object, changes.as_deref().unwrap_or("changed nothing"))
}

async fn narrate(engine: Engine, say: Progress<'_>) {
    let mut runs = engine.runs();
    loop {
        match runs.recv().await {
            Ok((_, run)) if run.object.kind == api::resource().kind => {}
            Ok((_, run)) => say(&summary(&run)),
            Err(RecvError::Lagged(count)) => say(&format!("{count} runs are not shown")),
            Err(RecvError::Closed) => return,
        }
    }
}

struct Bench<'a> {
    stand: Stand,
    builder: &'a Builder,
    sample_paths: &'a [PathBuf],
    /// Samples are applied again only when they change, so that edits made with kubectl last.
    applied: Option<Samples>,
    running: Option<String>,
    say: Progress<'a>,
}

impl Bench<'_> {
    async fn reload(&mut self) -> Result<()> {
        let (began, project) = (Instant::now(), &self.builder.project);
        (self.say)("Building");
        let wasm = self.builder.build(&project.root.join("target/dev.wasm")).await?;
        let module = LocalModule::compile(wasm, "the build", &self.stand.sandbox, self.say).await?;
        let samples = Samples::read(self.sample_paths)?;
        let is_news = self.applied.as_ref() != Some(&samples);
        let new_ones =
            Samples { objects: if is_news { samples.objects.clone() } else { Vec::new() }, ..samples.clone() };
        let (_, _, manifest) = self.stand.load(&module, &new_ones).await?;
        let title = self.running.insert(api::title(&manifest.name, &manifest.version, &module.wasm.digest));
        (self.say)(&format!("Running {title} after {:.1} s", began.elapsed().as_secs_f64()));
        for sample in new_ones.split(&manifest).0 {
            self.stand.session.apply_sample(sample).await?;
        }
        self.applied = Some(samples);
        Ok(())
    }

    async fn follow(&mut self, saves: &mut Saves) {
        loop {
            if let Err(error) = self.reload().await {
                let kept = self.running.as_ref().map(|title| format!("{title} keeps running. ")).unwrap_or_default();
                (self.say)(&format!("error: {}\n{kept}Save a file to try again.", with_causes(&*error)));
            }
            saves.next().await;
        }
    }
}

pub(crate) async fn develop(
    stand: Stand,
    builder: &Builder,
    sample_paths: &[PathBuf],
    stop: impl Future<Output = ()>,
    say: Progress<'_>,
) -> Result<()> {
    let (engine, mut saves) = (stand.engine.clone(), Saves::watch(&builder.project.root, sample_paths)?);
    let mut bench = Bench { stand, builder, sample_paths, applied: None, running: None, say };
    tokio::select! {
        () = stop => {}
        () = narrate(engine, say) => {}
        () = bench.follow(&mut saves) => {}
    }
    bench.stand.leave(say).await
}
