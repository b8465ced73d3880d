//! The manual's reference pages must agree with the code.

use std::{collections::BTreeSet, fs};

use trimtab_tests::{
    engine::{self, Metrics},
    program, root,
};

use crate::prelude::*;

async fn trimtab(arguments: &[&str]) -> String {
    engine::run(&program("trimtab"), "none".as_ref(), arguments, "").await.ok()
}

/// The table rows of a page that begin with code.
fn rows(page: &str) -> Vec<String> {
    let text = fs::read_to_string(root().join("docs").join(page)).unwrap();
    text.lines().filter(|line| line.starts_with("| `")).map(Into::into).collect()
}

/// The code in the rows' first cells.
fn documented(page: &str) -> BTreeSet<String> {
    let first_cell = |row: &String| {
        row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2).map(String::from).collect::<Vec<_>>()
    };
    rows(page).iter().flat_map(first_cell).collect()
}

#[track_caller]
fn assert_same(in_code: BTreeSet<String>, in_docs: BTreeSet<String>) {
    let (undocumented, stale): (Vec<_>, Vec<_>) =
        (in_code.difference(&in_docs).collect(), in_docs.difference(&in_code).collect());
    assert!(
        undocumented.is_empty() && stale.is_empty(),
        "not in the manual: {undocumented:?}\nnot in the code: {stale:?}"
    );
}

pub fn assert_documented(page: &Metrics) {
    let served = page.0.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let known = documented("metrics.md");
    served
        .filter(|name| !name.starts_with("process_"))
        .for_each(|name| assert!(known.contains(name), "{name} is not in the manual"));
}

#[test]
fn every_metric_is_in_the_reference() {
    let prefixes =
        ["controller_runtime_", "workqueue_", "rest_client_", "gotk_", "leader_election_", "processed_", "trimtab_"];
    let files = ["metrics.rs", "objects.rs", "mod.rs"]
        .map(|file| fs::read_to_string(root().join("engine/src/telemetry").join(file)).unwrap());
    let literals = files.iter().flat_map(|source| source.split('"').skip(1).step_by(2));
    let defined = literals.filter(|text| prefixes.iter().any(|prefix| text.starts_with(prefix))).map(String::from);
    assert_same(defined.chain(["trimtab_guest_*".into()]).collect(), documented("metrics.md"));
}

#[tokio::test]
async fn every_flag_and_its_default_is_in_the_reference() {
    let (mut flags, rows) = (BTreeSet::new(), rows("commands.md"));
    let overview = trimtab(&["-h"]).await;
    let commands = overview.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap().lines();
    for command in
        commands.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).filter(|it| !["", "help"].contains(it))
    {
        assert_says(&fs::read_to_string(root().join("docs/commands.md")).unwrap(), &format!("| trimtab {command} "));
        let help = ["n", "o", "f", "w", "A"]
            .iter()
            .fold(trimtab(&[command, "-h"]).await, |help, short| help.replace(&format!("  -{short}, --"), "      --"));
        assert_says(&help, "\nExample");
        for entry in help.split("\nExample").next().unwrap().split("\n      --").skip(1) {
            let flag = format!("--{}", entry.split([' ', '[', '\n']).next().unwrap());
            let words = entry.split_whitespace().collect::<Vec<_>>().join(" ");
            if let Some(default) = words
                .split("[default: ")
                .nth(1)
                .and_then(|rest| rest.split(']').next())
                .filter(|text| !text.contains(' '))
            {
                let has_both =
                    |row: &String| row.contains(&format!("`{flag}`")) && row.contains(&format!("`{default}`"));
                assert!(rows.iter().any(has_both), "the manual does not give {flag} the default {default}");
            }
            flags.insert(flag);
        }
    }
    assert_same(flags, documented("commands.md"));
}

#[tokio::test]
async fn every_wasmcontroller_field_is_in_the_reference() {
    fn leaves(schema: &Value, path: &str, found: &mut BTreeSet<String>) {
        match schema["properties"].as_object() {
            Some(fields) => fields.iter().for_each(|(name, inner)| leaves(inner, &format!("{path}.{name}"), found)),
            None => drop(found.insert(path[1..].into())),
        }
    }
    let (crd, mut fields) =
        (serde_json::from_str::<Value>(&trimtab(&["crd", "-o", "json"]).await).unwrap(), BTreeSet::new());
    leaves(&crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], "", &mut fields);
    assert_same(fields, documented("wasmcontroller.md"));
}

#[test]
fn every_manifest_field_is_in_the_reference() {
    // Each of the manifest's structs names all its fields when it meets an unknown one.
    let places = [
        ("", json!({"?": 0})),
        ("rules[].", json!({"rules": [{"?": 0}]})),
        ("metrics[].", json!({"metrics": [{"?": 0}]})),
        ("webhooks[].", json!({"webhooks": [{"?": 0}]})),
        ("controllers[].", json!({"controllers": [{"?": 0}]})),
        ("for.", json!({"controllers": [{"for": {"?": 0}}]})),
        ("watches[].", json!({"controllers": [{"watches": [{"?": 0}]}]})),
        ("indexes[].", json!({"controllers": [{"indexes": [{"?": 0}]}]})),
        ("conditions.", json!({"controllers": [{"conditions": {"?": 0}}]})),
    ];
    let mut fields = BTreeSet::new();
    for (prefix, probing) in places {
        let refusal = trimtab_core::manifest::Manifest::parse(&probing.to_string()).unwrap_err().message;
        fields.extend(
            refusal
                .split("expected")
                .nth(1)
                .unwrap()
                .split('`')
                .skip(1)
                .step_by(2)
                .map(|name| format!("{prefix}{name}")),
        );
    }
    assert_same(fields, documented("manifest.md"));
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let pages = crate::layers::files_under(root().join("docs"))
        .into_iter()
        .chain(["README.md", "CONTRIBUTING.md"].map(|page| root().join(page)));
    for page in pages.filter(|page| page.extension().is_some_and(|ending| ending == "md")) {
        for link in fs::read_to_string(&page).unwrap().split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            let has_heading = |text: String| {
                text.lines().any(|line| {
                    line.starts_with('#')
                        && line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-") == anchor
                })
            };
            assert!(
                target.exists() && (anchor.is_empty() || has_heading(fs::read_to_string(&target).unwrap())),
                "{}: {link}",
                page.display()
            );
        }
    }
}
