use std::{fs, time::Duration};

use trimtab::testenv::Tethered;
use trimtab_tests::{
    debian_tool,
    engine::{self, http_client},
    free_port, root,
};

use crate::prelude::*;

fn monitoring(file: &str) -> String {
    fs::read_to_string(root().join("deploy/overlays/monitoring").join(file)).unwrap()
}

fn queries(tree: &Value) -> Vec<String> {
    let inner =
        tree.as_array().into_iter().flatten().chain(tree.as_object().into_iter().flat_map(|members| members.values()));
    inner.flat_map(queries).chain(tree["expr"].as_str().map(Into::into)).collect()
}

#[tokio::test]
#[ignore = "make test-debian runs it"]
async fn promtool_tests_every_alert_and_the_manual_says_what_to_do_about_each() {
    let (folder, rules) = (
        tempfile::tempdir().unwrap(),
        serde_saphyr::from_str::<Value>(&monitoring("alerts.yaml")).unwrap()["spec"].clone(),
    );
    let (cases, manual) =
        (monitoring("alerts.test.yaml"), fs::read_to_string(root().join("docs/operations.md")).unwrap());
    fs::write(folder.path().join("rules.yaml"), rules.to_string()).unwrap();
    fs::write(folder.path().join("cases.yaml"), &cases).unwrap();
    let path = folder.path().join("cases.yaml");
    assert_says(
        &engine::run(&debian_tool("promtool"), "none".as_ref(), &["test", "rules", path.to_str().unwrap()], "")
            .await
            .ok(),
        "SUCCESS",
    );
    for alert in rules["groups"][0]["rules"].as_array().unwrap().iter().map(|rule| rule["alert"].as_str().unwrap()) {
        [&cases, &manual].iter().for_each(|text| assert_says(text, alert));
    }
}

#[tokio::test]
#[ignore = "make test-debian runs it"]
async fn promtool_accepts_the_metrics_and_prometheus_has_data_for_every_query_on_the_dashboard() {
    let (cluster, cache) = (prepared_cluster(false).await, tempfile::tempdir().unwrap());
    let launch = |launch: Launch| {
        Launch { cache_dir: cache.path().into(), ..launch }.with_webhooks().with(&["--enable-leader-election"])
    };
    let world = World::on(&cluster, launch).await;
    world.install("schedule", &[]).await.ok();
    world.wait_for_schedule_webhooks().await;
    world.apply_samples("schedule").await;

    let (address, targets) =
        (format!("127.0.0.1:{}", free_port()), json!([{"targets": [world.engine.metrics_address]}]));
    let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [{"job_name": "trimtab", "static_configs": targets}]});
    let mut command = Tethered::command(debian_tool("prometheus"));
    command.args(["--log.level=error", "--storage.tsdb.path=data", "--web.listen-address", &address, "--config.file"]);
    let _prometheus = Tethered::spawn(
        command.arg(world.file("prometheus.yaml", &config.to_string())).current_dir(&world.folder),
        Duration::ZERO,
    )
    .unwrap();

    let all = queries(&serde_json::from_str(&monitoring("dashboard.json")).unwrap());
    assert!(all.len() > 20);
    for query in all {
        let query = query.replace("$job", "trimtab").replace("$controller", ".*").replace("$__rate_interval", "5m");
        let url =
            reqwest::Url::parse_with_params(&format!("http://{address}/api/v1/query"), [("query", &query)]).unwrap();
        wait_for(&query, async || {
            world.request_run("Schedule", "backup").await;
            let reply = http_client().get(url.clone()).send().await.map_err(|error| error.to_string())?;
            let answer: Value = reply.json().await.unwrap_or_default();
            let mut values = answer["data"]["result"].as_array().into_iter().flatten();
            values.any(|series| series["value"][1] != "NaN").then_some(()).ok_or(answer.to_string())
        })
        .await;
    }
    let page = world.engine.metrics().await;
    crate::reference::assert_documented(&page);
    engine::run(&debian_tool("promtool"), "none".as_ref(), &["check", "metrics"], &page.0).await.ok();
}
