//! The engine's imports must point down the table in docs/architecture.md.

use std::{fs, path::PathBuf};

use trimtab_tests::root;

pub fn files_under(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files_under(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The first step of each path that begins with `crate::`, also within braces.
fn reached_from(source: &str) -> Vec<&str> {
    let mut found = Vec::new();
    for rest in source.split("crate::").skip(1) {
        found.extend(words(rest).next());
        let mut depth = 0;
        for (at, mark) in rest.char_indices().take_while(|_| rest.starts_with('{')) {
            depth += i32::from(mark == '{') - i32::from(mark == '}');
            match (mark, depth) {
                (_, 0) => break,
                (',', 1) if !rest[at + 1..].trim_start().starts_with('}') => found.extend(words(&rest[at..]).next()),
                _ => {}
            }
        }
    }
    found
}

#[test]
fn imports_point_down_the_layers_and_only_the_sandbox_names_wasmtime() {
    let (source, manual) =
        (root().join("engine/src"), fs::read_to_string(root().join("docs/architecture.md")).unwrap());
    let layers: Vec<&str> =
        manual.lines().filter_map(|row| Some(row.strip_prefix("| `")?.split_once("/` |")?.0)).collect();
    let folders = fs::read_dir(&source).unwrap().flatten().filter(|entry| entry.path().is_dir()).count();
    assert_eq!(layers.len(), folders, "{layers:?}");

    // What lib.rs exports stands for the layer that it comes from.
    let library = fs::read_to_string(source.join("lib.rs")).unwrap();
    let exports: Vec<Vec<&str>> =
        library.split("\npub use ").skip(1).map(|line| words(line.split(';').next().unwrap()).collect()).collect();
    let rank = |name: &str| {
        let home = exports.iter().find(|export| export.contains(&name)).map_or(name, |export| export[0]);
        layers.iter().position(|layer| *layer == home)
    };
    for (own, layer) in layers.iter().enumerate() {
        for file in files_under(source.join(layer)) {
            let text = fs::read_to_string(&file).unwrap();
            let code: String = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
            let above: Vec<&str> =
                reached_from(&code).into_iter().filter(|name| rank(name).is_some_and(|rank| rank < own)).collect();
            assert!(above.is_empty(), "{} reaches up to {above:?}", file.display());
            assert!(*layer == "sandbox" || !code.contains("wasmtime"), "{} names wasmtime", file.display());
        }
    }
    assert_eq!(reached_from("use crate::{A, cli::{b, c}, server::d,}; crate::e::f(g, h)"), ["A", "cli", "server", "e"]);
}
