//! The demo, the soak and the benchmarks. The Makefile runs them.

mod bench;
mod demo;
mod isolation;
mod soak;

use std::path::Path;

#[tokio::main]
async fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["bench", rounds, only @ ..] => bench::run(rounds.parse().expect("the rounds are a number"), only).await,
        ["demo"] => demo::run().await,
        ["isolation", engine] => isolation::run(Path::new(engine)).await,
        ["soak", engine, minutes, seed @ ..] => {
            let seed = seed
                .first()
                .map_or_else(|| fastrand::u64(..1_000_000), |seed| seed.parse().expect("the seed is a number"));
            soak::run(Path::new(engine), minutes.parse().expect("the minutes are a number"), seed).await;
        }
        _ => panic!("usage: trimtab-lab demo | bench ROUNDS [PART...] | isolation ENGINE | soak ENGINE MINUTES [SEED]"),
    }
}
