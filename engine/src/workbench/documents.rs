//! Reads YAML and JSON files as people keep them.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value};

const MAX_CONFIG_BYTES: u64 = 1 << 20;
const MAX_SAMPLE_BYTES: u64 = 16 << 20;
const MAX_FOLDER_DEPTH: usize = 8;
const MAX_SAMPLES: usize = 1000;

/// `-` is standard input.
pub(crate) fn read_text(path: &Path, limit: u64) -> Result<String> {
    // `dev` reads its samples on every save, and a pipe can be read only once.
    static PIPED: OnceLock<Result<String>> = OnceLock::new();
    if path != Path::new("-") {
        return decode(File::open(path)?, limit);
    }
    PIPED.get_or_init(|| decode(io::stdin(), limit)).as_ref().cloned().map_err(|error| anyhow!("{error}"))
}

/// A byte order mark decides the encoding, since PowerShell writes UTF-16.
fn decode(source: impl Read, limit: u64) -> Result<String> {
    let text = io::read_to_string(
        encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(source).take(limit + 1),
    )?;
    ensure!(text.len() as u64 <= limit, "it is larger than {limit} bytes");
    Ok(text)
}

fn documents(path: &Path, limit: u64) -> Result<Vec<Value>> {
    let text = read_text(path, limit)?;
    // `kubectl get -o json` and jq write one value after another, which is not YAML.
    let as_json: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(&text).into_iter().collect();
    // A snippet in the error could show a Secret's data.
    let mut documents = as_json
        .or_else(|_| serde_saphyr::from_multiple(&text).map_err(|error| anyhow!("{}", error.without_snippet())))?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

/// A module's configuration.
pub(crate) fn read_config(path: &Path) -> Result<Map<String, Value>> {
    let read = || match documents(path, MAX_CONFIG_BYTES)?.as_slice() {
        [] => Ok(Map::new()),
        [Value::Object(config)] => Ok(config.clone()),
        _ => Err(anyhow!("it must hold one mapping, such as `greeting: hello`")),
    };
    read().with_context(|| format!("cannot read the configuration in {}", path.display()))
}

/// The objects in files and folders, in order, with each `List` opened.
pub(crate) fn read_objects(paths: &[PathBuf]) -> Result<Vec<Value>> {
    let (mut files, mut objects) = (Vec::new(), Vec::new());
    for path in paths {
        find_files(path, 0, &mut files).with_context(|| format!("cannot read {}", path.display()))?;
    }
    for file in files {
        let read = documents(&file, MAX_SAMPLE_BYTES)
            .and_then(|all| all.into_iter().try_for_each(|document| open(document, &mut objects)));
        read.with_context(|| format!("cannot read {}", file.display()))?;
    }
    Ok(objects)
}

fn find_files(path: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
        let is_sample = ["yaml", "yml", "json"].iter().any(|known| ending == *known)
            && path.file_stem().is_some_and(|stem| stem != "kustomization");
        files.extend((depth == 0 || is_sample).then(|| path.into()));
        return Ok(());
    }
    ensure!(depth < MAX_FOLDER_DEPTH, "its folders are nested over {MAX_FOLDER_DEPTH} deep");
    let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"."));
    entries.sort();
    entries.iter().try_for_each(|entry| find_files(entry, depth + 1, files))
}

fn open(mut document: Value, objects: &mut Vec<Value>) -> Result<()> {
    let is_list =
        document["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && document.get("items").is_some();
    if is_list {
        document = document["items"].take();
    }
    match document {
        Value::Null => {}
        Value::Array(items) => items.into_iter().try_for_each(|item| open(item, objects))?,
        object => {
            let fields = ["/apiVersion", "/kind", "/metadata/name"];
            if let Some(field) = fields.iter().find(|field| !object.pointer(field).is_some_and(Value::is_string)) {
                bail!(
                    "object {} has no {}; each needs an apiVersion, a kind and a name, as text",
                    objects.len() + 1,
                    field[1..].replace('/', ".")
                );
            }
            ensure!(objects.len() < MAX_SAMPLES, "there are over {MAX_SAMPLES} objects, which is the limit");
            objects.push(object);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(content: &[u8]) -> Result<String> {
        let folder = tempfile::tempdir()?;
        fs::create_dir(folder.path().join("inner"))?;
        fs::write(folder.path().join("inner/sample.YAML"), content)?;
        fs::write(folder.path().join("README.md"), "not: [a sample")?;
        Ok(read_objects(&[folder.path().into()])?
            .iter()
            .filter_map(|object| object["metadata"]["name"].as_str())
            .collect())
    }

    #[test]
    fn every_usual_form_of_a_file_gives_the_same_objects() {
        let json = |name: &str| format!(r#"{{"apiVersion": "v1", "kind": "A", "metadata": {{"name": "{name}"}}}}"#);
        let (a, b) = (json("a"), json("b"));
        let yaml = format!(
            "\u{feff}# note\r\n---\r\n---\r\napiVersion: v1\r\nkind: A\r\nmetadata:\r\n  name: a\r\n---\r\n{b}\r\n---\r\n"
        );
        let utf16: Vec<u8> = yaml.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let list = format!(r#"{{"apiVersion": "v1", "kind": "List", "items": [{a}, {b}]}}"#);
        for content in
            [yaml.into_bytes(), utf16, list.into(), format!("{a}\n{b}").into(), format!("[{a},\t{b}]").into()]
        {
            assert_eq!(names(&content).unwrap(), "ab");
        }
    }

    #[test]
    fn a_fault_is_located_and_quotes_no_value() {
        let error = format!("{:#}", names(b"kind: Secret\nstringData:\n  password: hunter22\n bad: [").unwrap_err());
        assert!(error.contains("sample.YAML") && error.contains("line") && !error.contains("hunter22"), "{error}");
        assert!(format!("{:#}", names(b"apiVersion: v1\nkind: A").unwrap_err()).contains("no metadata.name"));
    }
}
