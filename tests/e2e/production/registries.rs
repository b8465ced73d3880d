//! With the real registry, `oras` and `cosign`.

use std::{fs, time::Duration};

use tempfile::TempDir;
use trimtab::testenv::Tethered;
use trimtab_tests::{
    debian_tool,
    engine::{Output, http_client, run_command},
    free_port, program, tool,
};

use super::sources::{assert_works, install};
use crate::prelude::*;

const PASSWORD: &str = "open sesame";
const PASSWORD_FILE: &str = "tester:$2b$04$LngwYo/d4pcY7s2E8.59zOWgMlxjvXQWzFfe2NUj1zVpMLsOgokWG";

struct Registry {
    host: String,
    folder: TempDir,
    process: Option<Tethered>,
}

impl Registry {
    async fn start(with_password: bool) -> Self {
        let (host, folder) = (format!("127.0.0.1:{}", free_port()), TempDir::new().unwrap());
        let mut config = json!({"version": 0.1, "storage": {"filesystem": {"rootdirectory": folder.path()}}, "http": {"addr": host}});
        if with_password {
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": folder.path().join("passwords")}});
        }
        let no_services = json!({"mediaType": "application/vnd.dev.sigstore.signingconfig.v0.2+json", "rekorTlogConfig": {}, "tsaConfig": {}});
        let no_roots = json!({"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"});
        for (name, text) in [
            ("registry.yaml", config.to_string()),
            ("passwords", PASSWORD_FILE.into()),
            ("signing.json", no_services.to_string()),
            ("roots.json", no_roots.to_string()),
        ] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let log = fs::File::create(folder.path().join("log")).unwrap();
        let mut command = Tethered::command(debian_tool("docker-registry"));
        command.args(["serve", "registry.yaml"]).current_dir(&folder).stdout(log.try_clone().unwrap()).stderr(log);
        let process = Some(Tethered::spawn(&mut command, Duration::ZERO).unwrap());
        until!(http_client().get(format!("http://{host}/v2/")).send().await.is_ok());
        Self { host, folder, process }
    }

    /// Runs a program with this registry's own Docker configuration, and no way to any other host.
    async fn run(&self, name: &str, arguments: &str) -> Output {
        let mut command = tokio::process::Command::new(if name == "trimtab" { program(name) } else { tool(name) });
        let arguments = arguments.replace("HOST", &self.host);
        command
            .args(arguments.split(' '))
            .current_dir(&self.folder)
            .env("DOCKER_CONFIG", self.folder.path())
            .env("HOME", self.folder.path());
        command.env("COSIGN_PASSWORD", "").env("HTTPS_PROXY", format!("http://{}", self.host));
        run_command(command, "none".as_ref(), PASSWORD).await
    }

    /// Returns the manifest's digest.
    async fn push(&self, bytes: &[u8], tag: &str) -> String {
        fs::write(self.folder.path().join("pushed.wasm"), bytes).unwrap();
        let pushed = self.run("trimtab", &format!("push pushed.wasm HOST/note:{tag} --insecure -o json")).await.ok();
        serde_json::from_str::<Value>(&pushed).unwrap()["digest"].as_str().unwrap().into()
    }

    async fn sign(&self, digest: &str, key: &str, as_bundle: bool) {
        let form = if as_bundle {
            "--signing-config=signing.json --trusted-root=roots.json"
        } else {
            "--new-bundle-format=false --use-signing-config=false --tlog-upload=false"
        };
        self.run("cosign", &format!("sign --yes --allow-http-registry --key={key}.key {form} HOST/note@{digest}"))
            .await
            .ok();
    }
}

#[tokio::test]
#[ignore = "make test-debian runs it"]
async fn oras_pulls_ours_we_run_its_and_an_outage_stops_nothing() {
    let (mut world, mut registry) = (World::with(&["--allowed-hosts=127.0.0.1"]).await, Registry::start(false).await);
    let first = registry.push(&guest_bytes("note"), "stable").await;
    registry.run("oras", "pull --plain-http HOST/note:stable -o pulled").await.ok();
    assert!(fs::read(registry.folder.path().join("pulled/note.wasm")).unwrap() == guest_bytes("note"));
    let config: Value =
        serde_json::from_str(&registry.run("oras", "manifest fetch-config --plain-http HOST/note:stable").await.ok())
            .unwrap();
    assert_eq!(config["architecture"], "wasm");

    install(&world, &registry.host, &[]).await.ok();
    assert_eq!(world.api.names("ConfigMap").await, [""; 0]);
    world.api.edit("WasmController", "note", json!({"spec": {"module": {"oci": {"interval": "1s"}}}})).await;
    assert_works(&world, "one", "one").await;

    fs::write(registry.folder.path().join("v2.wasm"), guest_bytes("note-v2")).unwrap();
    registry.run("oras", "push --plain-http HOST/note:stable v2.wasm:application/wasm").await.ok();
    until!(text_of(&world, "hello").await, "ONE");
    world.api.ready("WasmController", "note").await;
    let log = || fs::read_to_string(registry.folder.path().join("log")).unwrap();
    let asked = |method: &str| log().matches(&format!("\"{method} /v2/note/manifests/stable")).count();
    let (pulls, looks) = (asked("GET"), asked("HEAD"));
    until!(asked("HEAD") >= looks + 2);
    assert_eq!(asked("GET"), pulls, "following a tag must use up no pull quota");
    world.trimtab(&["rollback", "note", "-n", world.namespace()]).await.ok();
    assert_says(
        world.api.get("WasmController", "note").await["spec"]["module"]["oci"]["ref"].as_str().unwrap(),
        &first,
    );
    assert_works(&world, "two", "two").await;

    registry.process = None;
    world.restart().await;
    assert_says(&world.api.complaint("WasmController", "note", "SourceUnavailable").await, "keeps running");
    assert_works(&world, "three", "three").await;
}

#[tokio::test]
#[ignore = "make test-debian runs it"]
async fn a_password_comes_from_the_users_docker_configuration_and_from_a_pull_secret() {
    let (world, registry) = (World::with(&["--allowed-hosts=127.0.0.1"]).await, Registry::start(true).await);
    fs::write(registry.folder.path().join("note.wasm"), guest_bytes("note")).unwrap();
    registry.run("trimtab", "push note.wasm HOST/note:stable").await.fails_with("give --insecure");
    registry.run("trimtab", "push note.wasm HOST/note:stable --insecure").await.fails_with("docker login");
    registry.run("oras", "login --plain-http -u tester --password-stdin HOST").await.ok();
    registry.push(&guest_bytes("note"), "stable").await;
    fs::write(registry.folder.path().join("probe.wasm"), guest_bytes("probe")).unwrap();
    let config = json!({"manifest": {"name": "probe", "controllers": [{"for": kind("Probe")}]}});
    fs::write(registry.folder.path().join("probe.json"), config.to_string()).unwrap();
    registry.run("trimtab", "push probe.wasm HOST/probe:1 --insecure").await.fails_with("manifest is missing");
    registry.run("trimtab", "push probe.wasm HOST/probe:1 --insecure --config probe.json").await.ok();

    let place = world.namespace();
    let plan = registry
        .run("trimtab", &format!("install oci://HOST/note:stable --insecure --dry-run -n {place} --scope {place}"))
        .await
        .ok();
    world.kubectl(&["apply", "--server-side", "-f", "-"], &plan).await.ok();
    assert_says(&world.api.complaint("WasmController", "note", "SourceUnavailable").await, "pullSecret");

    let login = fs::read_to_string(registry.folder.path().join("config.json")).unwrap();
    world
        .api
        .put(
            "Secret",
            "login",
            json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": login}}),
        )
        .await;
    let command = format!("install oci://HOST/note:stable --insecure --dry-run -n {place} --scope {place}");
    let plan = registry.run("trimtab", &format!("{command} --pull-secret login")).await.ok();
    world.kubectl(&["apply", "--server-side", "-f", "-"], &plan).await.ok();
    assert_works(&world, "in", "in").await;
    assert!(!world.engine.log().contains(encoded(&format!("tester:{PASSWORD}")).as_str().unwrap()));
}

#[tokio::test]
#[ignore = "make test-debian runs it"]
async fn only_what_the_key_signed_is_compiled_in_either_of_cosigns_forms() {
    let cache = TempDir::new().unwrap();
    let launch =
        |launch: Launch| Launch { cache_dir: cache.path().into(), ..launch }.with(&["--allowed-hosts=127.0.0.1"]);
    let (world, registry) = (World::on(shared_cluster(), launch).await, Registry::start(false).await);
    for key in ["ours", "theirs"] {
        registry.run("cosign", &format!("generate-key-pair --output-key-prefix {key}")).await.ok();
    }
    let public_key = fs::read_to_string(registry.folder.path().join("ours.pub")).unwrap();
    world.api.put("Secret", "cosign", json!({"stringData": {"cosign.pub": public_key}})).await;
    let install = async || install(&world, &registry.host, &["--public-key-secret", "cosign"]).await;

    for (round, as_bundle) in [(0, true), (1, false)] {
        let digest = registry.push(&variant("note", round), "stable").await;
        install().await.fails_with("has no signature");
        registry.sign(&digest, "theirs", as_bundle).await;
        install().await.fails_with("signed by another key");
        assert_eq!(world.engine.metric("trimtab_compilations_total", &[]).await, f64::from(round));
        registry.sign(&digest, "ours", as_bundle).await;
        install().await.ok();
        assert_works(&world, &format!("signed {round}"), &format!("signed {round}")).await;
    }

    // The tag, and the signature's tag too, are moved to other bytes.
    let signed = registry.push(&variant("note", 1), "signed").await.replace(':', "-");
    let other = registry.push(&guest_bytes("note-v2"), "stable").await.replace(':', "-");
    registry.run("oras", &format!("tag --plain-http HOST/note:{signed}.sig {other}.sig")).await.ok();
    install().await.fails_with("is for other bytes");
    assert_works(&world, "still quiet", "still quiet").await;
    assert_eq!(world.engine.metric("trimtab_compilations_total", &[]).await, 2.0);
}
