//! The cases in `tests/vectors/`, recorded from Flux, against the code that `execute` calls.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trimtab_core::{
    Key, Outcome, Verdict,
    conditions::{Condition, Conditions, STALLED, Source},
    dependency::sort_by_dependencies,
    options::FoldOptions,
};

use crate::support;

fn cases(file: &str) -> Vec<Value> {
    let cases: Vec<Value> = typed(&serde_json::from_str::<Value>(file).unwrap()["cases"]);
    assert!(!cases.is_empty());
    cases
}

fn typed<T: DeserializeOwned + Default>(value: &Value) -> T {
    if value.is_null() { T::default() } else { serde_json::from_value(value.clone()).unwrap() }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(conditions: &Value) -> Vec<Condition> {
    let mut list: Vec<Condition> = typed(conditions);
    list.iter_mut().for_each(|condition| condition.last_transition_time = Some("1970-01-01T00:00:00Z".into()));
    list
}

fn conditions(object: &Value) -> Conditions {
    Conditions::new(list(&object["conditions"]), object["generation"].as_i64(), 0)
}

fn source(object: &Value) -> Source {
    Source {
        kind: text(&object["kind"]).into(),
        name: text(&object["name"]).into(),
        conditions: list(&object["conditions"]),
    }
}

/// The vectors have Flux's form of source reference, which for us is an option.
fn fold_options(options: &Value) -> FoldOptions {
    typed::<FoldOptions>(options).source_ref_in_reason()
}

fn set(input: &Value, expected: &Value) -> Conditions {
    let mut edited = conditions(&input["object"]);
    for step in input["steps"].as_array().unwrap() {
        let (reason, message) = (text(&step["reason"]), text(&step["message"]));
        match text(&step["op"]) {
            "set" => edited.set(text(&step["type"]), typed(&step["status"]), reason, message),
            "markReconciling" => edited.mark_reconciling(reason, message),
            "markStalled" => edited.mark_stalled(reason, message),
            "progress" => edited.progress(step["drift"] == true, reason, message),
            "delete" => edited.remove(text(&step["type"])),
            "setGeneration" => edited = Conditions::new(edited.list().to_vec(), step["generation"].as_i64(), 0),
            other => panic!("unknown step {other}"),
        }
    }
    let flags = json!([edited.is_ready(), edited.is_stalled(), edited.is_reconciling()]);
    assert_eq!(flags, json!([expected["isReady"], expected["isStalled"], expected["isReconciling"]]));
    edited
}

fn merge(input: &Value, expected: &Value) -> Vec<Condition> {
    let after = Conditions::new(list(&input["after"]), input["generation"].as_i64(), 0);
    let owns =
        |name: &str| input["force"] == true || typed::<Vec<String>>(&input["owned"]).iter().any(|owned| owned == name);
    let merged = after.merge_into(&list(&input["before"]), list(&input["latest"]), owns);
    let conflict =
        merged.as_ref().err().map(|conflict| json!({"type": conflict.name, "operation": conflict.operation}));
    assert_eq!(conflict.unwrap_or_default(), expected["conflict"]);
    merged.unwrap_or_default()
}

/// A case's conditions are those that the reconciler has set when it returns. None if our four
/// outcomes cannot express it, which is when it asks for a requeue other than its interval with no
/// error: that is our `waiting`, which also sets `Reconciling`.
fn finalize(input: &Value, expected: &Value) -> Option<Vec<Condition>> {
    let (result, object) = (&input["result"], &input["object"]);
    let stalled = list(&object["conditions"])
        .into_iter()
        .find(|condition| condition.name == STALLED && condition.status == true.into());
    let outcome = match (input["error"].as_str(), stalled) {
        (Some(error), _) => Outcome::failed(error),
        _ if result["requeue"] == true => return None,
        (_, Some(stalled)) if result["requeueAfterMs"] == 0 => Outcome::stalled(stalled.message).reason(stalled.reason),
        _ if result["requeueAfterMs"] != input["intervalMs"] => return None,
        _ => {
            let mut done = Outcome::done().message(text(&input["successMessage"]));
            done.after =
                input["intervalMs"].as_u64().filter(|millis| *millis > 0).map(std::time::Duration::from_millis);
            done
        }
    };
    let subject = json!({"metadata": {"generation": object["generation"], "annotations": object["annotations"]}});
    let (report, stored) = support::run(subject, |run| {
        // Flux removes Reconciling on success before it summarises.
        let kept = |condition: &Condition| {
            outcome.verdict == Verdict::Failed || condition.name != "Reconciling" || input["summaries"] == json!([])
        };
        for condition in list(&object["conditions"]).into_iter().filter(kept) {
            run.set_condition(&condition.name, condition.status, &condition.reason, &condition.message)?;
        }
        for summary in input["summaries"].as_array().into_iter().flatten() {
            run.summarize(
                text(&summary["target"]),
                typed(&json!({"conditions": summary["conditions"], "negativePolarity": summary["negativePolarity"]})),
            )?;
        }
        Ok(outcome.clone())
    });
    let error = (report.outcome.verdict == Verdict::Failed).then_some(report.outcome.message);
    let status = &stored["status"];
    let found = json!([error, status["lastHandledReconcileAt"], !status["observedGeneration"].is_null()]);
    assert_eq!(
        found,
        json!([expected["error"], expected["lastHandledReconcileAt"], expected["setObservedGeneration"]])
    );
    Some(list(&status["conditions"]))
}

#[test]
fn vectors_of_conditions() {
    for case in cases(include_str!("../../../tests/vectors/conditions.json")) {
        println!("{}", case["name"]);
        let (input, expected) = (&case["input"], &case["expected"]);
        let (mut edited, target, own) =
            (conditions(&input["object"]), text(&input["target"]), source(&input["object"]));
        match text(&case["op"]) {
            "set" => edited = set(input, expected),
            "summary" => edited.summarize(target, &own.kind, &own.name, &fold_options(&input["options"])),
            "aggregate" => edited.aggregate(
                target,
                &input["sources"].as_array().unwrap().iter().map(source).collect::<Vec<_>>(),
                &fold_options(&input["options"]),
            ),
            "mirror" => {
                edited.mirror(target, &source(&input["source"]), &typed(&json!({"fallback": input["fallback"]})))
            }
            "merge" => edited = Conditions::new(merge(input, expected), None, 0),
            "finalize" => match finalize(input, expected) {
                Some(stored) => edited = Conditions::new(stored, None, 0),
                None => continue,
            },
            other => panic!("unknown operation {other}"),
        }
        assert_eq!(edited.list(), list(&expected["conditions"]));
    }
}

#[test]
fn vectors_of_the_dependency_sort() {
    for case in cases(include_str!("../../../tests/vectors/dependency.json")) {
        let node = |object: &Value| {
            let key = |named: &Value| {
                Key::new(named["namespace"].as_str().or(object["namespace"].as_str()), text(&named["name"])).to_string()
            };
            (key(object), object["dependsOn"].as_array().unwrap().iter().map(key).collect())
        };
        let nodes: Vec<_> = case["input"]["objects"].as_array().unwrap().iter().map(node).collect();
        let sorted = sort_by_dependencies(&nodes)
            .map_or_else(|cycle| json!({"cycle": cycle.path}), |order| json!({"order": order}));
        assert_eq!(sorted, case["expected"], "{}", case["name"]);
    }
}
