//! Writes a new project: the `note` example under another name, with the SDK beside it.

use std::path::Path;

use anyhow::{Result, ensure};

use super::{Language, kit};

/// Cargo refuses these as a package's name, or the project's own dependencies have them.
const TAKEN_NAMES: [&str; 12] = [
    "core",
    "std",
    "alloc",
    "test",
    "log",
    "kube",
    "serde",
    "serde-json",
    "schemars",
    "k8s-openapi",
    "trimtab-sdk",
    "trimtab-core",
];
/// The template uses these names for something else.
const TAKEN_KINDS: [&str; 14] = [
    "Action",
    "Admission",
    "Change",
    "Cluster",
    "ConfigMap",
    "Context",
    "Controller",
    "Default",
    "Resource",
    "Result",
    "Self",
    "String",
    "Value",
    "Vec",
];

/// `web-site` is for objects of the kind `WebSite`.
fn kind_for(name: &str) -> String {
    let capitalised =
        |word: &str| word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect::<String>();
    let kind: String = name.split('-').map(capitalised).collect();
    if TAKEN_KINDS.contains(&kind.as_str()) { format!("My{kind}") } else { kind }
}

/// The folder's name is the project's.
pub(crate) fn scaffold(folder: &Path, language: Language) -> Result<()> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    ensure!(
        trimtab_core::check_namespace(&name).is_ok() && name.starts_with(char::is_alphabetic) && name.len() <= 50,
        "{name:?} cannot name a controller; use up to 50 lower-case letters, digits and dashes, beginning with a letter"
    );
    ensure!(
        !TAKEN_NAMES.contains(&&*name),
        "the name {name} is a library's; choose another, such as {name}-controller"
    );
    let is_free = !folder.exists() || folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_free, "{} exists and is not an empty folder; choose another name", folder.display());

    let (kind, (source, test, vendored)) = (kind_for(&name), language.layout());
    let words = [
        ("SOURCE", source),
        ("TEST", test),
        ("VENDORED", vendored),
        ("Note", &kind),
        ("KIND", &kind),
        ("PROJECT", &name),
    ];
    let fill = |template: &str, to: &str| {
        let text =
            kit::text(template)?.replace("Module(\"note\"", "Module(\"PROJECT\"").replace("_the_note", "_its_parent");
        let text = words.iter().fold(text.replace("note", "object"), |text, (old, new)| text.replace(old, new));
        kit::put(&folder.join(to), text.as_bytes())
    };
    fill("README.md.in", "README.md")?;
    fill("hello.yaml", "samples/hello.yaml")?;
    kit::put(&folder.join(".gitignore"), b"/target\n__pycache__\nnode_modules\n")?;
    match language {
        Language::Rust => {
            fill("rust/Cargo.toml.in", "Cargo.toml")?;
            fill("rust/src/lib.rs", source)?;
            fill("rust/src/tests.rs", "src/tests.rs")?;
            // Cargo keeps the versions that this release was tested with, and drops the rest.
            kit::unpack("rust/lock.toml", &folder.join("Cargo.lock"))?;
            vendor_sdk(&folder.join(vendored))
        }
        Language::Python => {
            fill("python/app.py", source)?;
            fill("python/test_app.py", "test_app.py")?;
            kit::unpack("python/trimtab.py", &folder.join(vendored))
        }
        Language::Js => {
            ["app.js", "app.test.js", "package.json"].iter().try_for_each(|file| fill(&format!("js/{file}"), file))?;
            kit::unpack("js/trimtab.js", &folder.join(vendored))
        }
    }
}

fn vendor_sdk(folder: &Path) -> Result<()> {
    for part in ["core", "sdk"] {
        kit::unpack(&format!("rust/{part}"), &folder.join(part).join("src"))?;
        kit::unpack(&format!("rust/{part}.toml"), &folder.join(part).join("Cargo.toml"))?;
    }
    kit::unpack("wit", &folder.join("sdk/wit"))?;
    // The two inherit their versions from the workspace's tables.
    let tables = kit::text("rust/workspace.toml")?
        .split("\n\n")
        .filter(|table| !table.starts_with("[workspace]") && !table.contains("[profile."));
    let manifest = format!(
        "[workspace]\nresolver = \"3\"\nmembers = [\"core\", \"sdk\"]\n\n{}\n",
        tables.collect::<Vec<_>>().join("\n\n")
    );
    kit::put(&folder.join("Cargo.toml"), manifest.as_bytes())
}
