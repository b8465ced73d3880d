//! The rule for skipping an apply, against the server's own verdict.

use http::Method;
use trimtab_core::{Kind, Object, drift};

use crate::prelude::*;

const MANAGER: &str = "trimtab/test";
const CASES: usize = 240;

fn bodies() -> [Value; 5] {
    let labels = json!({"app": "web"});
    let container = |name: &str| {
        let resources = json!({"limits": {"cpu": "0.5", "memory": "1024Mi"}});
        json!({"name": name, "image": name, "args": ["a", "b"], "env": [{"name": "A", "value": "1"}, {"name": "B", "value": ""}], "ports": [{"containerPort": 80}], "resources": resources})
    };
    let pod = json!({"containers": [container("a"), container("b")], "nodeSelector": labels, "tolerations": [{"key": "a", "operator": "Exists"}], "volumes": [{"name": "v", "emptyDir": {}}]});
    [
        object("ConfigMap", "", json!({"metadata": {"labels": labels, "finalizers": []}, "data": {"a": "1", "b": ""}})),
        object("Secret", "", json!({"stringData": {"a": "1", "b": "2"}})),
        object(
            "Service",
            "",
            json!({"spec": {"selector": labels, "ports": [{"name": "a", "port": 80}, {"name": "b", "port": 81, "targetPort": "web"}]}}),
        ),
        object(
            "Deployment",
            "",
            json!({"spec": {"replicas": 2, "paused": false, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}}),
        ),
        object(
            "Probe",
            "",
            json!({"spec": {"a": {"b": {"c": 1}}, "list": [{"a": 1}, {"a": 2}], "empty": [], "flag": true}}),
        ),
    ]
}

/// Changes, adds, removes or reorders something at a random depth.
fn disturb(value: &mut Value, random: &mut fastrand::Rng) {
    let stop = random.u8(..5) == 0;
    match value {
        Value::Object(members) if !members.is_empty() => {
            let key = members.keys().nth(random.usize(..members.len())).unwrap().clone();
            match (stop, random.bool()) {
                (false, _) => disturb(&mut members[&key], random),
                (true, true) => drop(members.remove(&key)),
                (true, false) => drop(members.insert("extra".into(), "1".into())),
            }
        }
        Value::Array(items) if !items.is_empty() => match (stop || random.bool(), random.u8(..3)) {
            (false, _) => disturb(random.choice(items).unwrap(), random),
            (true, 0) => items.reverse(),
            (true, 1) => drop(items.pop()),
            (true, _) => items.push(merged(
                items[0].clone(),
                if items[0]["name"].is_null() { items[0].clone() } else { json!({"name": "extra"}) },
            )),
        },
        Value::Array(items) => items.push("1".into()),
        Value::Number(number) => *value = (number.as_i64().unwrap() + 1).into(),
        Value::Bool(set) => *set = !*set,
        _ => *value = "2222".into(),
    }
}

fn content(text: &str) -> Value {
    let mut object: Value = serde_json::from_str(text).unwrap();
    object["metadata"]
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !["managedFields", "resourceVersion", "generation"].contains(&key.as_str()));
    object
}

#[tokio::test]
async fn whenever_a_forced_dry_run_shows_drift_the_apply_is_sent() {
    let api = new_namespace(shared_cluster()).await;
    let (mut random, mut drifted, mut skipped) = (fastrand::Rng::with_seed(1), 0, 0);
    for (case, mut body) in bodies().into_iter().cycle().take(CASES).enumerate() {
        body["metadata"]["name"] = format!("case-{case}").into();
        let (path, kind) =
            (api.path_of(&body), Kind::new(body["apiVersion"].as_str().unwrap(), body["kind"].as_str().unwrap()));
        let mut body = body.as_object().unwrap().clone();
        drift::normalise(&mut body, &kind);
        drift::seal(&mut body, &kind);
        let apply = async |query: &str| {
            api.raw(
                Method::PATCH,
                &format!("{path}?fieldManager={MANAGER}&force=true{query}"),
                "application/apply-patch+yaml",
                &body.clone().into(),
            )
            .await
        };
        let is_settled = |live: &str| drift::is_settled(&body, &Object::from_json(live, &kind).unwrap(), MANAGER);
        let (_, created) = apply("").await;
        assert!(is_settled(&created), "a fresh {kind} would be written again: {created}");

        let mut edited: Value = serde_json::from_str(&created).unwrap();
        disturb(
            edited
                .get_mut(if kind.name() == "Secret" || kind.name() == "ConfigMap" { "data" } else { "spec" })
                .unwrap(),
            &mut random,
        );
        let (200, live) = api.raw(Method::PUT, &format!("{path}?fieldManager=hand"), "application/json", &edited).await
        else {
            continue;
        };
        let (code, repaired) = apply("&dryRun=All").await;
        if code != 200 || content(&repaired) != content(&live) {
            assert!(!is_settled(&live), "drift was missed in case {case}: {live}");
            drifted += 1;
        }
        skipped += usize::from(is_settled(&live));
    }
    assert!(drifted >= CASES / 4 && skipped >= CASES / 10, "{drifted} drifted and {skipped} were skipped");
}
