//! Guests in WebAssembly text, for what Rust will not compile to.

use wit_component::{StringEncoding, embed_component_metadata};

const MANIFEST: &str =
    r#"{"name":"raw","controllers":[{"for":{"apiVersion":"test.trimtab.dev/v1","kind":"Probe"},"status":true}]}"#;

/// A module for Probes with these further imports and definitions, whose `reconcile` runs `body`
/// and returns `done`. `version` is that of the contract which it is built against.
pub fn raw_guest_for(version: &str, imports: &str, definitions: &str, body: &str) -> Vec<u8> {
    let (length, manifest) = (MANIFEST.len(), MANIFEST.replace('"', "\\\""));
    let export = format!("trimtab:controller/reconciler@{version}");
    let text = format!(
        r#"(module {imports}
            (memory (export "memory") 1)
            (global $free (mut i32) (i32.const 2048))
            (data (i32.const 1024) "{manifest}")
            {definitions}
            (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32)
                (global.get $free) (global.set $free (i32.add (global.get $free) (local.get 3))))
            (func (export "{export}#describe") (param i32 i32) (result i32)
                (i32.store (i32.const 4) (i32.const 1024)) (i32.store (i32.const 8) (i32.const {length})) (i32.const 0))
            (func (export "{export}#reconcile") (param i32 i32 i32 i32) (result i32) {body} (i32.const 512))
            (func (export "{export}#finalize") (param i32 i32 i32 i32) (result i32) (i32.const 512)))"#
    );
    let contract = include_str!("../../wit/controller.wit").replace("@0.1.0", &format!("@{version}"));
    let mut resolve = wit_parser::Resolve::default();
    let package = resolve.push_str("controller.wit", &contract).unwrap();
    let world = resolve.select_world(&[package], Some("guest")).unwrap();
    let mut module = wat::parse_str(text).unwrap();
    embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8, false).unwrap();
    module
}

pub fn raw_guest(imports: &str, definitions: &str, body: &str) -> Vec<u8> {
    raw_guest_for("0.1.0", imports, definitions, body)
}
