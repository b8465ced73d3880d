//! Prints the seconds that `note`'s reconciler takes over a settled Note, compiled natively.

#[path = "note/lib.rs"]
mod note;

use std::time::Instant;

use serde_json::json;
use trimtab_sdk::testing::Cluster;

const RUNS: u32 = 20_000;

fn main() {
    let mut cluster = Cluster::new(note::TrimtabModule);
    let spec = json!({"text": "x".repeat(200)});
    let note = cluster
        .apply(&json!({"apiVersion": "example.com/v1", "kind": "Note", "metadata": {"name": "a"}, "spec": spec}));
    cluster.settle();
    let [called, skipped] = ["false", "true"].map(|paused| {
        cluster.edit(note.clone(), json!({"metadata": {"annotations": {"trimtab.dev/paused": paused}}}));
        let began = Instant::now();
        (0..RUNS).for_each(|_| drop(cluster.run(note.clone())));
        began.elapsed() / RUNS
    });
    // A paused object's run is the harness's share.
    println!("{}", called.saturating_sub(skipped).as_secs_f64());
}
