//! The control plane, which tests have to themselves in turn. Rehome reaches it only under the agent's role.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Stdio},
};

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::{
    process::Command,
    sync::{Mutex, MutexGuard},
};

use crate::{
    harness::{Site, eventually},
    process::Process,
    support::{Answer, Cluster, NOW, entries, text},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
pub const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
/// What a restore leaves in place, and a test may have added.
const LEFTOVERS: [&str; 2] = [WEBHOOKS, "/apis/storage.k8s.io/v1/volumeattachments"];
/// Words that make a command use the kubeconfig and a SQLite file, as it does by default.
const LOCAL: &str = "KUBECONFIG=kubeconfig REHOME_DATABASE=local.db";

static PLANE: Mutex<Option<Plane>> = Mutex::const_new(None);

struct Plane {
    home: PathBuf,
    /// Stops the control plane when its standard input closes, which it does however this process ends.
    _keeper: Child,
}

/// Runs one of the scripts in `lab/`, and gives what it prints.
pub async fn script(words: &str) -> Vec<u8> {
    let mut words = words.split_ascii_whitespace();
    let output = Command::new(format!("{ROOT}/lab/{}", words.next().unwrap())).args(words).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

impl Plane {
    async fn up() -> Self {
        let home = tempfile::TempDir::new().unwrap().keep();
        let mut keeper = std::process::Command::new("sh");
        keeper.args(["-c", r#"trap '' INT; cat; "$0/lab/kubelab.py" down "$1"; rm -rf "$1""#, ROOT]).arg(&home);
        let plane = Self { _keeper: keeper.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap(), home };
        script(&format!("kubelab.py up {}", plane.home.display())).await;
        let mut apply = Command::new("kubectl");
        apply.args(["apply", "--validate=false", "-f", &format!("{ROOT}/deploy/agent-rbac.yaml"), "--cache-dir"]);
        let applied = apply.arg(&plane.home).env("KUBECONFIG", plane.home.join("kubeconfig")).output().await.unwrap();
        assert!(applied.status.success(), "{applied:?}");
        plane
    }
}

pub struct Lab {
    /// Where commands run. Its database is on Postgres; `local.db` is that of commands with no server.
    pub site: Site,
    pub home: PathBuf,
    /// An administrator's.
    pub client: kube::Client,
    /// How much of the audit log is from earlier tests.
    logged_before: usize,
    _turn: MutexGuard<'static, Option<Plane>>,
}

/// A request to remove a pod, as the API server logged it.
#[derive(Debug)]
pub struct Asked {
    pub pod: String,
    /// The precondition.
    pub uid: String,
    pub status: u64,
    pub is_deletion: bool,
    pub grace: Option<u64>,
}

impl Lab {
    pub async fn with(cluster: &Cluster) -> Self {
        Self::start(&cluster.items, "").await
    }

    /// `flags` are those of `gencluster.py`.
    pub async fn generated(flags: &str) -> Self {
        let list: Value = serde_json::from_slice(&script(&format!("gencluster.py {flags}")).await).unwrap();
        Self::start(entries(&list["items"]), "").await
    }

    /// `flags` are those of `kubelab.py run`, such as `--also deployment --start 3`.
    pub async fn start(items: &[Value], flags: &str) -> Self {
        let mut turn = PLANE.lock().await;
        if turn.is_none() {
            *turn = Some(Plane::up().await);
        }
        let home = turn.as_ref().unwrap().home.clone();
        let config = Kubeconfig::read_from(home.join("kubeconfig")).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(config, &KubeConfigOptions::default()).await.unwrap();
        config.default_retry = false;
        let client = kube::Client::try_from(config).unwrap();
        let mut lab = Self { site: Site::new().await, home, client, logged_before: 0, _turn: turn };
        lab.fill(items, flags).await;
        // By now the last requests of the previous test's agent have been answered.
        lab.logged_before = audit_log(&lab.home).len();
        lab.write_kubeconfig().await;
        lab
    }

    async fn fill(&self, items: &[Value], flags: &str) {
        for collection in LEFTOVERS.map(String::from).into_iter().chain([format!("{BINDINGS}?labelSelector=granted")]) {
            assert_eq!(self.call("DELETE", &collection, Value::Null).await.0, 200);
        }
        self.site.write("restored.json", json!({ "items": items }).to_string());
        let (home, snapshot) = (self.home.display(), self.site.path("restored.json"));
        script(&format!("kubelab.py restore {home} {} --as-of {NOW}", snapshot.display())).await;
        script(&format!("kubelab.py run {home} {flags}")).await;
        eventually("the controllers to see every ReplicaSet and budget", async || {
            let sets = self.list("/apis/apps/v1/replicasets").await;
            let budgets = self.list("/apis/policy/v1/poddisruptionbudgets").await;
            let is_seen = |it: &Value| it["status"]["observedGeneration"] == it["metadata"]["generation"];
            (sets.iter().all(is_seen) && budgets.iter().all(|it| is_seen(it) && it["status"]["conditions"].is_array()))
                .then_some(())
        })
        .await;
    }

    async fn write_kubeconfig(&self) {
        let request = json!({"spec": {"expirationSeconds": 86400}});
        let (_, granted) =
            self.call("POST", "/api/v1/namespaces/rehome/serviceaccounts/rehome-agent/token", request).await;
        let mut config: Value = serde_json::from_slice(&fs::read(self.home.join("kubeconfig")).unwrap()).unwrap();
        config["users"][0]["user"]["token"] = granted["status"]["token"].as_str().expect("a token").into();
        self.site.write("kubeconfig", config.to_string());
    }

    /// Binds one of the agent's further roles: `delete`, `scale` or `surge`.
    pub async fn grant(&self, role: &str) {
        let name = format!("rehome-agent-{role}");
        let binding = json!({
            "metadata": {"name": name, "labels": {"granted": "yes"}},
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": "rehome-agent", "namespace": "rehome"}],
        });
        self.create(BINDINGS, binding).await;
        // The API server authorizes from a cache.
        let role = self.get(&format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{name}")).await;
        let rule = &role["rules"][0];
        let act = json!({"group": rule["apiGroups"][0], "resource": rule["resources"][0], "verb": rule["verbs"][0]});
        let review = json!({"spec": {"user": "system:serviceaccount:rehome:rehome-agent", "resourceAttributes": act}});
        eventually("the role to take effect", async || {
            let answer = self.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review.clone()).await;
            (answer["status"]["allowed"] == true).then_some(())
        })
        .await;
    }

    /// As an administrator. A PATCH is a merge patch.
    pub async fn call(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let media = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", media);
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let answer = self.client.send(request.body(body.into()).unwrap()).await.unwrap();
        (answer.status().as_u16(), serde_json::from_slice(&answer.into_body().collect_bytes().await.unwrap()).unwrap())
    }

    async fn must(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, answer) = self.call(method, path, body).await;
        assert!(status < 300, "{method} {path}: {answer}");
        answer
    }

    pub async fn get(&self, path: &str) -> Value {
        self.must("GET", path, Value::Null).await
    }

    pub async fn patch(&self, path: &str, patch: Value) -> Value {
        self.must("PATCH", path, patch).await
    }

    pub async fn create(&self, collection: &str, object: Value) -> Value {
        self.must("POST", collection, object).await
    }

    pub async fn delete(&self, path: &str) {
        self.must("DELETE", path, Value::Null).await;
    }

    pub async fn list(&self, collection: &str) -> Vec<Value> {
        entries(&self.get(collection).await["items"]).to_vec()
    }

    pub async fn node(&self, name: &str) -> Value {
        self.get(&format!("/api/v1/nodes/{name}")).await
    }

    pub async fn is_cordoned(&self, node: &str) -> bool {
        self.node(node).await["spec"]["unschedulable"] == true
    }

    /// Their names, in order.
    pub async fn pods_on(&self, node: &str) -> Vec<String> {
        let pods = self.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}")).await;
        pods.iter().map(|pod| text(&pod["metadata"]["name"]).into()).collect()
    }

    /// `rehome WORDS` with only a kubeconfig.
    pub async fn run(&self, words: &str) -> Answer {
        self.site.run(&format!("{LOCAL} {words}")).await
    }

    pub fn spawn(&self, words: &str) -> Process {
        Process::start(&self.site, &format!("{LOCAL} {words}"))
    }

    /// The same as [`Self::run`], under `outcome.py`, whose counts it gives.
    pub async fn outcome(&self, words: &str) -> Value {
        let (kubeconfig, database) = (self.site.path("kubeconfig"), self.site.path("local.db"));
        let flags = format!("--kubeconfig {} --database {}", kubeconfig.display(), database.display());
        let mut outcome = Command::new(format!("{ROOT}/lab/outcome.py"));
        outcome.arg(&self.home).args(["--", env!("CARGO_BIN_EXE_rehome")]).kill_on_drop(true);
        let output = outcome.args(format!("{words} {flags}").split_ascii_whitespace()).output().await.unwrap();
        eprintln!("{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// The API server's audit events for this test: every eviction, and every write of Rehome's.
    pub fn writes(&self) -> Vec<Value> {
        let log = audit_log(&self.home);
        log[self.logged_before..].lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Every eviction that the API server was asked for, and every deletion that Rehome asked for, in order.
    pub fn evictions(&self) -> Vec<Asked> {
        let asked = |event: &Value| {
            let is_deletion = event["verb"] == "delete";
            let options = if is_deletion { &event["requestObject"] } else { &event["requestObject"]["deleteOptions"] };
            (is_deletion || event["objectRef"]["subresource"] == "eviction").then(|| Asked {
                pod: text(&event["objectRef"]["name"]).into(),
                uid: text(&options["preconditions"]["uid"]).into(),
                status: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
                is_deletion,
                grace: options["gracePeriodSeconds"].as_u64(),
            })
        };
        self.writes().iter().filter_map(asked).collect()
    }
}

fn audit_log(home: &Path) -> String {
    fs::read_to_string(home.join("audit.log")).unwrap_or_default()
}

/// The path of a pod in the namespace `default`.
pub fn pod_path(name: &str) -> String {
    format!("/api/v1/namespaces/default/pods/{name}")
}
