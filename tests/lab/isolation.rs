//! `make bench-isolation`: how much ten misbehaving controllers slow a healthy one.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use futures::StreamExt;
use serde_json::json;
use trimtab_tests::{
    engine::Launch,
    misbehave,
    world::{World, prepared_cluster},
};

const EDITS: usize = 300;
const PAUSE: Duration = Duration::from_millis(100);

pub async fn run(engine: &Path) {
    let cluster = prepared_cluster(false).await;
    let flags = [
        "--log-level=info",
        "--access-review-period=25s",
        "--enable-leader-election=true",
        "--leader-election-namespace=trimtab-system",
    ];
    let world = World::on(&cluster, |launch| Launch { program: engine.into(), ..launch.with(&flags) }).await;
    world.install("note", &[]).await.ok();
    // A new kind cannot be watched at once.
    world.api.put("Note", "timed", json!({"spec": {"text": "first"}})).await;
    world.api.ready("Note", "timed").await;
    eprintln!("Editing a Note {EDITS} times, alone");
    let (alone, idle_memory) = edit_to_ready(&world, "alone").await;
    eprintln!("Editing it again beside ten misbehaving controllers");
    // A short back-off keeps them all at work.
    misbehave::unleash(&world, json!({"retry": {"maxDelay": "1s"}})).await;
    let (beside, peak_memory) = edit_to_ready(&world, "beside").await;

    let at = |times: &[f64], share: f64| times[(times.len() as f64 * share) as usize];
    println!("edit to Ready     median ms  p95 ms  peak MiB");
    println!("alone             {:9.1}  {:6.1}  {idle_memory:8.0}", at(&alone, 0.5), at(&alone, 0.95));
    println!("beside ten others {:9.1}  {:6.1}  {peak_memory:8.0}", at(&beside, 0.5), at(&beside, 0.95));
    println!("ratio of medians  {:9.2}", at(&beside, 0.5) / at(&alone, 0.5));
    assert_eq!(world.engine.metric("leader_election_master_status", &[]).await, 1.0, "the lease was lost");
}

/// Sorted milliseconds, and the most memory seen.
async fn edit_to_ready(world: &World, phase: &str) -> (Vec<f64>, f64) {
    let (mut times, mut peak) = (Vec::new(), 0.0_f64);
    // One watch for all edits, since opening a connection takes longer than a run.
    let mut versions = world.api.watch("Note").await;
    for edit in 0..EDITS {
        let began = Instant::now();
        let note = world.api.put("Note", "timed", json!({"spec": {"text": format!("{phase} {edit}")}})).await;
        while versions.next().await.unwrap()["status"]["observedGeneration"] != note["metadata"]["generation"] {}
        times.push(began.elapsed().as_secs_f64() * 1000.0);
        peak = peak.max(world.engine.memory());
        world.proxy.forget();
        tokio::time::sleep(PAUSE).await;
    }
    times.sort_by(f64::total_cmp);
    (times, peak)
}
