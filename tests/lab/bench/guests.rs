//! What the sandbox costs: a run alone, a reload, and a webhook.

use std::{cell::Cell, fs, process::Stdio, time::Instant};

use serde_json::json;
use trimtab_tests::{
    api::object,
    engine::{Metrics, http_client},
    free_port, guest, guest_bytes, until, variant,
};

use super::{
    figures::{Figures, median},
    stage::{Changes, Contender, Stage, note, release},
};

async fn offer(stage: &Stage, bytes: &[u8], more: serde_json::Value) {
    let path = format!("{}.wasm", fastrand::u64(..));
    fs::write(stage.folder.path().join(&path), bytes).unwrap();
    let spec = json!({"module": {"configMap": null, "sha256": null, "file": {"path": path}}});
    stage.system.edit("WasmController", "note", json!({"spec": trimtab_tests::api::merged(spec, more)})).await;
}

/// The processor time that the engine charges to each run over a settled Note.
pub async fn alone(stage: &mut Stage, figures: &mut Figures) {
    stage.restore("empty").await;
    stage.api.put_many(200, note).await;
    let address = format!("127.0.0.1:{}", free_port());
    let _engine = stage.start_with(Contender::Trimtab, &[&format!("--metrics-addr={address}")]);
    let totals = async || {
        let page =
            Metrics(http_client().get(format!("http://{address}/metrics")).send().await.unwrap().text().await.unwrap());
        ["trimtab_run_cpu_seconds_total", "controller_runtime_reconcile_total"].map(|name| page.sum(name, &["/note/"]))
    };
    for (language, module) in [("Rust", "note"), ("Python", "note-python"), ("JavaScript", "note-js")] {
        stage.trimtab(&["inspect", guest(module).to_str().unwrap()]).await;
        offer(stage, &guest_bytes(module), json!({"resync": "1s"})).await;
        stage.system.ready("WasmController", "note").await;
        until!(stage.api.count_ready("Note").await, 200);
        for _ in 0..3 {
            let [cpu, runs] = totals().await;
            until!(totals().await[1] >= runs + 400.0);
            let [more_cpu, more_runs] = totals().await;
            figures.add("trimtab", &format!("µs a run, {language}"), (more_cpu - cpu) * 1e6 / (more_runs - runs));
        }
    }
    for _ in 0..3 {
        let printed = std::process::Command::new(release("peer-native")).output().unwrap().stdout;
        figures.add(
            "trimtab",
            "µs a run, native",
            String::from_utf8(printed).unwrap().trim().parse::<f64>().unwrap() * 1e6,
        );
    }
}

/// Each module is new to the cache folder. Meanwhile another controller's Note is edited again and again.
pub async fn reload(stage: &mut Stage, figures: &mut Figures) {
    stage.restore("empty").await;
    let other = stage.api.within("other");
    other.put("Namespace", "other", json!({})).await;
    stage.system.edit("WasmController", "note", json!({"spec": {"scope": {"namespaces": ["default"]}}})).await;
    stage.install(&guest("note"), &["--name", "other", "--scope", "other"], json!({"crds": "Skip"})).await;
    let _engine = stage.start(Contender::Trimtab);
    for api in [&stage.api, &other] {
        api.apply(&note(0)).await;
        api.ready("Note", "note-0").await;
    }
    let (mut children, mut others) = (Changes::of(&stage.api, "ConfigMap").await, Changes::of(&other, "Note").await);
    for (round, module) in ["note-v2", "note"].repeat(3).into_iter().enumerate() {
        let (bytes, input) = (variant(module, fastrand::u32(..)), stage.folder.path().join("timed.wasm"));
        fs::write(&input, &bytes).unwrap();
        let (mut compiler, began) = (std::process::Command::new(release("trimtab")), Instant::now());
        compiler.env("TRIMTAB_COMPILER_LIMITS", format!("{} 600", 2_u64 << 30)).stdin(fs::File::open(input).unwrap());
        assert!(compiler.stdout(Stdio::null()).status().unwrap().success());
        figures.add("trimtab", "compile s", began.elapsed().as_secs_f64());

        let (began, running, mut slowest) = (Instant::now(), Cell::new(None), 0.0_f64);
        let reload = async {
            offer(stage, &bytes, json!({})).await;
            children.until(|_| true).await;
            running.set(Some(began.elapsed()));
        };
        let meanwhile = async {
            while round >= 3 && running.get().is_none() {
                slowest = slowest.max(others.time_edit(&other, "note-0").await);
            }
        };
        tokio::join!(reload, meanwhile);
        match round {
            0..3 => figures.add("trimtab", "reload s", running.get().unwrap().as_secs_f64()),
            _ => figures.add("trimtab", "another's slowest edit ms", slowest),
        }
    }
}

/// A dry-run create with `schedule`'s two admission webhooks, and with none.
pub async fn webhooks(stage: &mut Stage, figures: &mut Figures) {
    stage.restore("empty").await;
    let address = format!("127.0.0.1:{}", free_port());
    let flags = [format!("--webhook-addr={address}"), format!("--webhook-url=https://{address}")];
    let _engine = stage.start_with(Contender::Trimtab, &[&flags[0], &flags[1]]);
    stage.trimtab(&["install", guest("schedule").to_str().unwrap()]).await;
    let schedule = object("Schedule", "a", json!({"spec": {"cron": "0 0 1 1 *", "job": {"image": "a:1"}}}));
    let create =
        async || stage.api.post("Schedule", "?dryRun=All", schedule.clone()).await["spec"]["historyLimit"].is_number();
    for (hooked, measure) in [(true, "create ms, two webhooks"), (false, "create ms, no webhook")] {
        until!(create().await, hooked);
        let mut times = Vec::new();
        for _ in 0..300 {
            let began = Instant::now();
            create().await;
            times.push(began.elapsed().as_secs_f64() * 1000.0);
        }
        times.chunks(100).for_each(|round| figures.add("trimtab", measure, median(round)));
        if hooked {
            stage.trimtab(&["uninstall", "schedule"]).await;
        }
    }
}
