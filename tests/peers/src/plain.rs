//! kube-rs as its documentation teaches: own the child, and apply it on every run.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{
        Controller,
        controller::{Action, Config},
        watcher,
    },
};
use peers::{Note, WORKERS, retry};

async fn reconcile(note: Arc<Note>, client: Arc<Client>) -> kube::Result<Action> {
    let (name, namespace) = (note.name_any(), note.namespace().unwrap_or_default());
    let config_maps = Api::<ConfigMap>::namespaced(Client::clone(&client), &namespace);
    config_maps.patch(&name, &PatchParams::apply("peer").force(), &Patch::Apply(note.config_map())).await?;
    if let Some(status) = note.status_patch() {
        let notes = Api::<Note>::namespaced(Client::clone(&client), &namespace);
        notes.patch_status(&name, &PatchParams::default(), &Patch::Merge(status)).await?;
    }
    Ok(Action::await_change())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = Client::try_default().await?;
    Controller::new(Api::<Note>::all(client.clone()), watcher::Config::default())
        .owns(Api::<ConfigMap>::all(client.clone()), watcher::Config::default())
        .with_config(Config::default().concurrency(WORKERS))
        .run(reconcile, retry, Arc::new(client))
        .for_each(|_| async {})
        .await;
    Ok(())
}
