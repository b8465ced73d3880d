//! `make bench`: Trimtab beside kube-rs and Kopf, and the engine's own costs. It needs Linux.

mod contest;
mod figures;
mod guests;
mod process;
mod scaling;
mod stage;

use std::fs;

use contest::{CONTENDERS, NOTES};
use figures::Figures;
use stage::{Contender, Stage};
use trimtab_tests::root;

/// `only` names contenders and parts; empty is all.
pub async fn run(rounds: usize, only: &[&str]) {
    let wanted = |name: &str| only.is_empty() || only.contains(&name);
    let (mut stage, mut figures) = (Stage::new().await, Figures::default());
    let contenders: Vec<_> = CONTENDERS.into_iter().filter(|(name, _)| wanted(name)).collect();
    for (name, contender) in contenders.repeat(rounds) {
        contest::idle(&stage, name, contender, &mut figures).await;
    }
    contest::prepare(&mut stage, if contenders.is_empty() { 0 } else { NOTES }).await;
    for (name, contender) in contenders.repeat(rounds) {
        contest::converge(&mut stage, name, contender, NOTES, &mut figures).await;
    }
    for part in ["modules", "readers", "children", "alone", "reload", "webhooks", "tenfold"]
        .into_iter()
        .filter(|part| wanted(part))
    {
        eprintln!("Measuring {part}");
        match part {
            "modules" => scaling::many_modules(&mut stage, &mut figures).await,
            "readers" => scaling::readers(&mut stage, &mut figures).await,
            "children" => scaling::children(&mut stage, &mut figures).await,
            "alone" => guests::alone(&mut stage, &mut figures).await,
            "reload" => guests::reload(&mut stage, &mut figures).await,
            "webhooks" => guests::webhooks(&mut stage, &mut figures).await,
            _ => {
                stage.restore("empty").await;
                contest::prepare(&mut stage, 10 * NOTES).await;
                contest::converge(&mut stage, part, Contender::Trimtab, 10 * NOTES, &mut figures).await;
            }
        }
    }
    print!("{}", figures.table());
    fs::write(root().join("target/bench.json"), format!("{:#}\n", figures.json())).unwrap();
    fs::write(root().join("target/bench.svg"), figures.chart()).unwrap();
    println!("\nThe same is in target/bench.json, and a chart in target/bench.svg.");
}
