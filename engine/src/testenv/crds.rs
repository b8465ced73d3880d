//! Installs CRDs from files.

use std::{fs, path::Path, time::Duration};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Api, Patch, PatchParams};
use serde_json::Value;

use super::Error;

const SERVED_WITHIN: Duration = Duration::from_secs(30);

pub(super) async fn install(client: &kube::Client, path: &Path) -> Result<(), Error> {
    let at = |path: &Path, cause: &dyn std::fmt::Display| Error::new(format!("{}: {cause}", path.display()));
    let mut files = vec![path.to_owned()];
    if path.is_dir() {
        files = fs::read_dir(path).map_err(|error| at(path, &error))?.flatten().map(|entry| entry.path()).collect();
        files.retain(|file| {
            file.extension().is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending == *known))
        });
    }
    for file in files {
        let text = fs::read_to_string(&file).map_err(|error| at(&file, &error))?;
        let documents: Vec<Value> = serde_saphyr::from_multiple(&text).map_err(|error| at(&file, &error))?;
        let objects = documents
            .iter()
            .flat_map(|document| document["items"].as_array().map_or(std::slice::from_ref(document), Vec::as_slice));
        for crd in objects.filter(|object| object["kind"] == "CustomResourceDefinition").collect::<Vec<_>>() {
            let served = tokio::time::timeout(SERVED_WITHIN, apply(client, crd)).await;
            served
                .map_err(|_| at(&file, &"the CRD is not served; see its status"))?
                .map_err(|error| at(&file, &error))?;
        }
    }
    Ok(())
}

async fn apply(client: &kube::Client, crd: &Value) -> kube::Result<()> {
    let name = crd["metadata"]["name"].as_str().unwrap_or_default();
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    let spec = api.patch(name, &PatchParams::apply("testenv").force(), &Patch::Apply(crd)).await?.spec;
    for version in spec.versions.iter().filter(|version| version.served) {
        let group_version = format!("{}/{}", spec.group, version.name);
        let lists_it = async || {
            let served = client.list_api_group_resources(&group_version).await;
            served.is_ok_and(|served| served.resources.iter().any(|resource| resource.name == spec.names.plural))
        };
        while !lists_it().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
    Ok(())
}
