//! `make soak`: chaos for many minutes, watching for leaks.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use trimtab_tests::chaos::{Chaos, FAULTS};

const CHECKPOINTS: u32 = 15;
const TOLERANCE: f64 = 0.10;
/// Idle connections, each a task and a file, would count the last burst and not a leak. This is how
/// long the engine gets to notice that they were closed.
const POOL_DRAIN: Duration = Duration::from_millis(300);

pub async fn run(engine: &Path, minutes: u32, seed: u64) {
    let mut chaos = Chaos::begin(engine, seed).await;
    let (began, length) = (Instant::now(), Duration::from_secs(60 * u64::from(minutes)));
    let mut samples = Vec::new();
    println!("minute  memory MiB  tasks  open files");
    for checkpoint in 1..=CHECKPOINTS {
        // A kill would hide a leak, so kills end early enough for one process to give every sample that counts.
        let faults = if checkpoint <= 2 { &FAULTS[..] } else { &FAULTS[..FAULTS.len() - 1] };
        while began.elapsed() < length * checkpoint / CHECKPOINTS {
            let rare_restart =
                chaos.injected.get("API server restart").is_some_and(|count| *count >= checkpoint as usize);
            chaos
                .round(
                    &faults
                        .iter()
                        .copied()
                        .filter(|fault| !(rare_restart && *fault == "API server restart"))
                        .collect::<Vec<_>>(),
                )
                .await;
        }
        chaos.verify().await;
        let sample = measure(&chaos).await;
        println!("{:6.1}  {:10.1}  {:5}  {:10}", began.elapsed().as_secs_f64() / 60.0, sample[0], sample[1], sample[2]);
        samples.push(sample);
    }
    println!("Nothing was lost. Seed {seed}; faults: {:?}", chaos.injected);
    let (third, last) = (samples[CHECKPOINTS as usize / 3 - 1], samples[CHECKPOINTS as usize - 1]);
    for (position, name) in ["memory", "tasks", "open files"].into_iter().enumerate() {
        let change = last[position] / third[position] - 1.0;
        println!("{name}: {:+.1}% since a third of the way in", change * 100.0);
        assert!(change.abs() <= TOLERANCE, "{name} moved by more than 10%; seed {seed}");
    }
}

async fn measure(chaos: &Chaos) -> [f64; 3] {
    let engine = &chaos.world.engine;
    engine.idle().await;
    let mut least = [f64::MAX; 3];
    // The least of several looks, since reviews and watches open connections now and then.
    for _ in 0..5 {
        chaos.world.proxy.close_idle_connections();
        tokio::time::sleep(POOL_DRAIN).await;
        let page = engine.metrics().await;
        let look = [engine.memory(), page.sum("trimtab_tasks", &[]), page.sum("process_open_fds", &[])];
        least = [0, 1, 2].map(|position| least[position].min(look[position]));
    }
    least
}
