use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use tempfile::TempDir;
use trimtab::testenv::Tethered;
use trimtab_tests::{
    engine::{Output, shared_cache},
    kubectl, program, root,
};

use crate::prelude::*;

/// Long enough for one that gives way to all the other tests.
const FIRST_BUILD: Duration = Duration::from_secs(20 * 60);

/// A user's terminal, outside the checkout, with `trimtab` and `kubectl` on its PATH.
struct Terminal {
    home: TempDir,
    /// What the user has typed that lasts: `cd` and `export`.
    state: String,
}

impl Terminal {
    fn new() -> Self {
        let home = TempDir::new().unwrap();
        fs::create_dir(home.path().join("bin")).unwrap();
        for (name, target) in [("trimtab", program("trimtab")), ("kubectl", kubectl())] {
            std::os::unix::fs::symlink(target, home.path().join("bin").join(name)).unwrap();
        }
        Self { home, state: String::new() }
    }

    fn command(&self, script: &str) -> std::process::Command {
        // Builds give way to the other tests.
        let mut command = Tethered::command("nice");
        command.args(["sh", "-ec", &format!("{}\n{script}", self.state)]).current_dir(&self.home);
        command.env("PATH", format!("{}/bin:{}", self.home.path().display(), std::env::var("PATH").unwrap()));
        command
            .env("KUBECONFIG", "/dev/null")
            .env("KUBECACHEDIR", self.home.path().join("kube"))
            .env("NO_PROXY", "127.0.0.1");
        // These two only spare the next run of the tests its downloads and builds.
        command.env("TRIMTAB_CACHE_DIR", shared_cache()).env("CARGO_TARGET_DIR", root().join("target/scaffolds"));
        command.env_remove("KUBEBUILDER_ASSETS").env_remove("RUSTC");
        command
    }

    fn start(&self, script: &str, log: &Path) -> Tethered {
        let file = fs::File::create(log).unwrap();
        Tethered::spawn(self.command(script).stdout(file.try_clone().unwrap()).stderr(file), Duration::from_secs(20))
            .unwrap()
    }

    async fn run(&self, script: &str) -> Output {
        let log = self.home.path().join("command.log");
        let mut process = self.start(script, &log);
        while process.exit_status().is_none() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let (status, said) = (process.exit_status().unwrap(), fs::read_to_string(log).unwrap());
        Output { success: status.success(), code: status.code(), stdout: said.clone(), stderr: said }
    }

    fn edit(&self, file: &str, old: &str, new: &str) {
        let (path, text) = (self.home.path().join(file), fs::read_to_string(self.home.path().join(file)).unwrap());
        assert_says(&text, old);
        fs::write(path, text.replace(old, new)).unwrap();
    }
}

/// `trimtab dev` in another terminal.
struct Dev {
    process: Tethered,
    log: tempfile::NamedTempFile,
    read: usize,
}

impl Dev {
    async fn start(terminal: &mut Terminal, command: &str) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut dev = Self { process: terminal.start(&format!("exec {command}"), log.path()), log, read: 0 };
        terminal.state += &format!("\n{}", dev.says("  export ").await);
        dev
    }

    /// The next line with this text.
    async fn says(&mut self, text: &str) -> String {
        let began = Instant::now();
        loop {
            let said = fs::read_to_string(&self.log).unwrap();
            for line in said[self.read..].split_inclusive('\n').filter(|line| line.ends_with('\n')) {
                self.read += line.len();
                if line.contains(text) {
                    return line.into();
                }
            }
            assert!(
                self.process.exit_status().is_none() && began.elapsed() < FIRST_BUILD,
                "{text:?} did not come: {said}"
            );
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

#[tokio::test]
async fn the_tutorial_works_as_written_and_a_compile_error_leaves_the_last_build_running() {
    let (mut terminal, mut dev) = (Terminal::new(), None);
    let tutorial = fs::read_to_string(root().join("docs/tutorial.md")).unwrap();
    for (language, block) in tutorial.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')) {
        match (language, &mut dev) {
            ("sh", None) if block.trim() == "trimtab dev" => {
                dev.insert(Dev::start(&mut terminal, block).await)
                    .says("Hello default/hello: done; created ConfigMap default/hello")
                    .await;
            }
            ("sh", _) => {
                let ran = terminal.run(block).await;
                let rebuilt = block.contains("trimtab build") && ran.stderr.contains("Compiling trimtab-sdk");
                assert!(!rebuilt, "`build` did not share the work of `dev`");
                ran.ok();
                terminal.state += block.lines().find(|line| line.starts_with("cd ")).unwrap_or_default();
            }
            ("diff", Some(dev)) => {
                let side = |sign| block.lines().find_map(|line| line.strip_prefix(sign)).unwrap();
                terminal.edit("hello/src/lib.rs", side('-'), side('+'));
                dev.says("changed ConfigMap default/hello").await;
            }
            _ => {}
        }
    }
    let source = fs::read_to_string(terminal.home.path().join("hello/src/lib.rs")).unwrap();
    assert!(source.lines().count() <= 25, "{source}");

    let mut dev = dev.unwrap();
    terminal.edit("hello/src/lib.rs", "Action::done()", "Action::dnoe()");
    dev.says("dnoe").await;
    dev.says("keeps running").await;
    terminal.run(r#"kubectl patch hello/hello --type=merge -p '{"spec": {"text": "still here"}}'"#).await.ok();
    dev.says("changed ConfigMap default/hello").await;

    terminal.edit(
        "hello/src/lib.rs",
        "Ok(Action::dnoe())",
        "log::info!(size = 3; \"from the module\");\n    Ok(Action::done())",
    );
    assert_says(&dev.says("from the module").await, r#"{"size":3}"#);
}

#[tokio::test]
async fn python_and_javascript_projects_pass_their_tests_and_build() {
    let terminal = Terminal::new();
    for (language, test) in [("python", "python3 -m unittest"), ("js", "node --test")] {
        let script = format!(
            "trimtab new {language}-site --lang {language}; cd {language}-site; {test}; trimtab build; cat README.md samples/*"
        );
        let said = terminal.run(&script).await.ok();
        assert_says(&said, &format!("Built target/{language}-site.wasm"));
        assert_says(&said.to_lowercase(), &format!("kind: {language}site"));
    }
}

#[tokio::test]
async fn dev_on_a_given_cluster_takes_its_wasmcontroller_away_again() {
    let (cluster, mut terminal) = (prepared_cluster(false).await, Terminal::new());
    let api = trimtab_tests::api::Api::new(cluster.config(), "default");
    terminal.run("trimtab new memo && mv memo/samples memo/tried").await.ok();
    let webhook = r#"export_controllers!(
        Webhook::validating("any", |_: &Memo, _, _| Ok(())),
        Webhook::validating("lenient", |_: &Memo, _, _| Ok(()))
            .operations(&[trimtab_sdk::Operation::Delete])
            .failure_policy(trimtab_sdk::FailurePolicy::Ignore),"#;
    fs::write(terminal.home.path().join("piped.json"), config_map("piped", "").to_string()).unwrap();
    terminal.edit("memo/src/lib.rs", "export_controllers!(", webhook);
    let (kubeconfig, address) = (cluster.kubeconfig().unwrap(), format!("127.0.0.1:{}", trimtab_tests::free_port()));
    let command = format!(
        "trimtab dev memo -f memo/tried -f - --context testenv --kubeconfig {} \
         --webhook-addr {address} --webhook-url https://{address} < piped.json",
        kubeconfig.display()
    );
    let mut dev = Dev::start(&mut terminal, &command).await;
    dev.says("Memo default/hello: done").await;
    assert!(api.exists("ConfigMap", "piped").await);
    let registered = api.list("ValidatingWebhookConfiguration").await.remove(0)["webhooks"].take();
    assert_says(registered[0]["clientConfig"]["url"].as_str().unwrap(), &address);
    assert_eq!(
        (&registered[1]["rules"][0]["operations"], &registered[1]["failurePolicy"]),
        (&json!(["DELETE"]), &json!("Ignore"))
    );

    api.delete("ConfigMap", "piped").await;
    terminal.edit("memo/tried/hello.yaml", "name: hello", "name: hello\n  labels: {saved: again}");
    until!(api.exists("ConfigMap", "piped").await);
    terminal.edit("memo/tried/hello.yaml", "text:", "txet:");
    assert_says(&dev.says("cannot apply the sample Memo hello").await, "txet");

    drop(dev);
    assert!(!api.exists("WasmController", "memo").await && !api.exists("ServiceAccount", "memo").await);
    assert!(api.exists("ConfigMap", "hello").await);
}

#[tokio::test]
async fn mistakes_get_one_message_and_lose_nothing() {
    let terminal = Terminal::new();
    terminal.run("trimtab new My_App").await.fails_with("lower-case letters, digits and dashes");
    terminal.run("trimtab new serde").await.fails_with("such as serde-controller");
    terminal.run("mkdir used; echo mine > used/README.md; trimtab new used").await.fails_with("not an empty folder");
    assert_eq!(terminal.run("cat used/*").await.ok(), "mine\n");
    terminal.run("trimtab build used").await.fails_with("trimtab new NAME");
    terminal.run("trimtab dev absent").await.fails_with("cannot open absent");
    let piped = "trimtab new piped; echo 'kind: A' | trimtab dev piped -f -";
    terminal.run(piped).await.fails_with("has no apiVersion");
    assert_says(&terminal.run("trimtab completions bash").await.ok(), "rollback");
}
