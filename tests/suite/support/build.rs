//! Short builders for small clusters, which mention only what matters.
//!
//! A node has 10 CPUs and 10 GiB. A pod asks for as many GiB as CPUs, is Ready, has priority 0, and belongs to a
//! Deployment in the namespace `default`. The replicas of `app("api", ..)` are `api-0`, `api-1` and so on.
//!
//! ```text
//! let cluster = Cluster::of(["n1", "n2"]).with(app("api", 1.0).on(["n1", "n1"]).max_unavailable(1));
//! assert_eq!(cluster.plan("drain --node n1").waves(), [["api-0"], ["api-1"]]);
//! ```

use serde_json::{Value, json};

use super::{Answer, Plan, Snapshot};

/// The present of every built cluster.
pub const NOW: &str = "2027-01-01T00:00:00Z";
pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
const GPU: &str = "nvidia.com/gpu";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const TWO_DAYS_AGO: &str = "2026-12-30T00:00:00Z";

/// Merges objects by key and appends to arrays. A null removes its key.
fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                if value.is_null() {
                    target.remove(&key);
                } else {
                    merge(target.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (Value::Array(target), Value::Array(patch)) => target.extend(patch),
        (target, patch) => *target = patch,
    }
}

fn size(cpus: f64) -> Value {
    json!({"cpu": format!("{}m", (cpus * 1000.0).round()), "memory": format!("{}Mi", (cpus * 1024.0).round())})
}

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub items: Vec<Value>,
}

impl Cluster {
    /// A cluster of plain, empty nodes.
    pub fn of<'a>(nodes: impl IntoIterator<Item = &'a str>) -> Self {
        nodes.into_iter().fold(Self::default(), |cluster, name| cluster.with(node(name)))
    }

    /// Adds a node, an app, or any object as JSON.
    pub fn with(mut self, objects: impl Into<Cluster>) -> Self {
        self.items.extend(objects.into().items);
        self
    }

    /// Merges `patch` into one object.
    pub fn patch(mut self, kind: &str, name: &str, patch: Value) -> Self {
        let found = self.items.iter_mut().find(|item| item["kind"] == kind && item["metadata"]["name"] == name);
        merge(found.unwrap_or_else(|| panic!("no {kind} {name}")), patch);
        self
    }

    pub fn list(&self) -> Value {
        json!({"apiVersion": "v1", "kind": "List", "items": self.items})
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(&self.items)
    }

    /// Runs `rehome WORDS` on this cluster.
    pub fn run(&self, words: &str) -> Answer {
        self.snapshot().run(words)
    }

    /// Runs `rehome plan WORDS` on this cluster.
    pub fn plan(&self, words: &str) -> Plan {
        self.snapshot().plan(words)
    }
}

impl From<Value> for Cluster {
    fn from(object: Value) -> Self {
        Self { items: vec![object] }
    }
}

#[derive(Clone, Debug)]
pub struct Node(Value);

pub fn node(name: &str) -> Node {
    Node(json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "uid": format!("node-{name}"), "labels": {HOST: name}},
        "spec": {},
        "status": {"allocatable": {"pods": "110"}, "conditions": [{"type": "Ready", "status": "True"}]},
    }))
    .cpus(10.0)
}

impl Node {
    pub fn patch(mut self, patch: Value) -> Self {
        merge(&mut self.0, patch);
        self
    }

    pub fn cpus(self, cpus: f64) -> Self {
        self.patch(json!({"status": {"allocatable": size(cpus)}}))
    }

    pub fn gpus(self, count: u32) -> Self {
        self.patch(json!({"status": {"allocatable": {GPU: count.to_string()}}}))
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.patch(json!({"metadata": {"labels": {key: value}}}))
    }

    pub fn zone(self, zone: &str) -> Self {
        self.label(ZONE, zone)
    }

    pub fn taint(self, key: &str, effect: &str) -> Self {
        self.patch(json!({"spec": {"taints": [{"key": key, "effect": effect}]}}))
    }

    pub fn cordoned(self) -> Self {
        self.patch(json!({"spec": {"unschedulable": true}}))
    }
}

impl From<Node> for Cluster {
    fn from(Node(mut node): Node) -> Self {
        node["status"]["capacity"] = node["status"]["allocatable"].clone();
        node.into()
    }
}

/// A workload: its controllers, its pods and its budgets.
#[derive(Clone, Debug)]
pub struct App {
    name: String,
    namespace: String,
    kind: &'static str,
    /// One for each replica; `None` is pending.
    homes: Vec<Option<String>>,
    unready: usize,
    template: Value,
    container: Value,
    budgets: Vec<Value>,
    volume_zone: Option<String>,
}

pub fn app(name: &str, cpus: f64) -> App {
    App {
        name: name.into(),
        namespace: "default".into(),
        kind: "Deployment",
        homes: Vec::new(),
        unready: 0,
        template: json!({"metadata": {"labels": {"app": name}}, "spec": {"priority": 0}}),
        container: json!({"name": "main", "image": "app:1", "resources": {"requests": size(cpus)}}),
        budgets: Vec::new(),
        volume_zone: None,
    }
}

impl App {
    /// Adds one replica on each node named. Names may repeat.
    pub fn on(mut self, nodes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.homes.extend(nodes.into_iter().map(|node| Some(node.into())));
        self
    }

    /// Adds replicas that have no node.
    pub fn pending(mut self, count: usize) -> Self {
        self.homes.extend(vec![None; count]);
        self
    }

    /// Adds one replica that selects its node by hostname.
    pub fn pinned(self, node: &str) -> Self {
        self.on([node]).spec(json!({"nodeSelector": {HOST: node}}))
    }

    /// The topmost controller: `Deployment`, `ReplicaSet`, `StatefulSet`, `DaemonSet`, `Job`, or `Pod` for none.
    pub fn kind(self, kind: &'static str) -> Self {
        Self { kind, ..self }
    }

    pub fn namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// Makes the first `count` replicas Running but not Ready.
    pub fn unready(self, count: usize) -> Self {
        Self { unready: count, ..self }
    }

    /// Merges `patch` into each pod's spec.
    pub fn spec(mut self, patch: Value) -> Self {
        merge(&mut self.template["spec"], patch);
        self
    }

    /// Merges `patch` into each pod's container.
    pub fn container(mut self, patch: Value) -> Self {
        merge(&mut self.container, patch);
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.template["metadata"]["labels"][key] = value.into();
        self
    }

    pub fn annotate(mut self, key: &str, value: &str) -> Self {
        self.template["metadata"]["annotations"][key] = value.into();
        self
    }

    pub fn priority(self, priority: i32) -> Self {
        self.spec(json!({"priority": priority}))
    }

    pub fn gpus(self, count: u32) -> Self {
        self.container(json!({"resources": {"requests": {GPU: count.to_string()}}}))
    }

    pub fn host_port(self, port: u16) -> Self {
        self.container(json!({"ports": [{"containerPort": port, "hostPort": port}]}))
    }

    pub fn tolerates(self, key: &str) -> Self {
        self.spec(json!({"tolerations": [{"key": key, "operator": "Exists"}]}))
    }

    /// Required anti-affinity to the pods of `app`, by `HOST` or `ZONE`.
    pub fn shuns(self, app: &str, topology: &str) -> Self {
        self.pod_term("podAntiAffinity", app, topology)
    }

    /// Required affinity to the pods of `app`.
    pub fn joins(self, app: &str, topology: &str) -> Self {
        self.pod_term("podAffinity", app, topology)
    }

    fn pod_term(self, rule: &str, app: &str, topology: &str) -> Self {
        let term = json!({"topologyKey": topology, "labelSelector": {"matchLabels": {"app": app}}});
        self.spec(json!({"affinity": {rule: {REQUIRED: [term]}}}))
    }

    /// Spreads with `maxSkew: 1`. `when` is `DoNotSchedule` or `ScheduleAnyway`.
    pub fn spread(self, topology: &str, when: &str) -> Self {
        let rule =
            json!({"maxSkew": 1, "topologyKey": topology, "whenUnsatisfiable": when, "labelSelector": self.selector()});
        self.spec(json!({"topologySpreadConstraints": [rule]}))
    }

    /// Gives each replica a claim, `data-POD`, bound to a volume, `pv-POD`, in this zone.
    pub fn volume_in(self, zone: &str) -> Self {
        Self { volume_zone: Some(zone.into()), ..self }
    }

    pub fn max_unavailable(self, count: u32) -> Self {
        self.budget(json!({"maxUnavailable": count}))
    }

    pub fn min_available(self, count: u32) -> Self {
        self.budget(json!({"minAvailable": count}))
    }

    /// Adds a budget with a fresh status: `APP-pdb`, then `APP-pdb2`. Its bound is a count, not a percentage.
    pub fn budget(mut self, spec: Value) -> Self {
        self.budgets.push(spec);
        self
    }

    fn selector(&self) -> Value {
        json!({"matchLabels": {"app": self.name}})
    }

    fn is_ready(&self, ordinal: usize) -> bool {
        self.homes[ordinal].is_some() && ordinal >= self.unready
    }

    fn ready(&self) -> usize {
        (0..self.homes.len()).filter(|&ordinal| self.is_ready(ordinal)).count()
    }

    fn object(&self, api_version: &str, kind: &str, name: &str, owner: Option<&Value>, body: Value) -> Value {
        let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {
            "name": name, "namespace": self.namespace, "uid": format!("{kind}-{}-{name}", self.namespace),
            "generation": 1, "creationTimestamp": TWO_DAYS_AGO,
        }});
        if let Some(owner) = owner {
            object["metadata"]["ownerReferences"] = json!([{
                "apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": true,
                "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
            }]);
        }
        merge(&mut object, body);
        object
    }

    /// Topmost first.
    fn controllers(&self) -> Vec<Value> {
        let (replicas, ready) = (self.homes.len(), self.ready());
        let count = if self.kind == "Job" { "parallelism" } else { "replicas" };
        let body = json!({
            "spec": {count: replicas, "selector": self.selector(), "template": self.template},
            "status": {"replicas": replicas, "readyReplicas": ready, "availableReplicas": ready},
        });
        let api_version = if self.kind == "Job" { "batch/v1" } else { "apps/v1" };
        let top = self.object(api_version, self.kind, &self.name, None, body.clone());
        match self.kind {
            "Pod" => Vec::new(),
            "Deployment" => {
                let mut set = self.object(api_version, "ReplicaSet", &format!("{}-rs", self.name), Some(&top), body);
                // Or a real Deployment controller would disown it.
                set["metadata"]["labels"] = json!({"app": self.name});
                vec![top, set]
            }
            _ => vec![top],
        }
    }

    fn pod(&self, ordinal: usize, owner: Option<&Value>) -> Vec<Value> {
        let name = format!("{}-{ordinal}", self.name);
        let mut pod = self.object("v1", "Pod", &name, owner, self.template.clone());
        pod["status"] = json!({"phase": "Pending"});
        if let Some(home) = &self.homes[ordinal] {
            let ready = if self.is_ready(ordinal) { "True" } else { "False" };
            pod["spec"]["nodeName"] = json!(home);
            pod["status"] = json!({"phase": "Running", "startTime": TWO_DAYS_AGO, "conditions": [
                {"type": "Ready", "status": ready, "lastTransitionTime": TWO_DAYS_AGO},
            ]});
        }
        let Some(zone) = &self.volume_zone else { return vec![pod] };
        let (claim, volume) = (format!("data-{name}"), format!("pv-{name}"));
        merge(&mut pod["spec"], json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}));
        let bound = json!({
            "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"accessModes": ["ReadWriteOnce"], "volumeName": volume}, "status": {"phase": "Bound"},
        });
        let in_zone = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]});
        let volume = json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume}, "status": {"phase": "Bound"},
            "spec": {
                "accessModes": ["ReadWriteOnce"], "csi": {"driver": "disk.example.com", "volumeHandle": volume},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}},
            },
        });
        vec![pod, self.object("v1", "PersistentVolumeClaim", &claim, None, bound), volume]
    }

    fn budget_object(&self, index: usize, spec: &Value) -> Value {
        let (expected, healthy) = (self.homes.len() as u64, self.ready() as u64);
        let desired = match spec["minAvailable"].as_u64() {
            Some(least) => least,
            None => expected.saturating_sub(spec["maxUnavailable"].as_u64().expect("a budget's bound is a count")),
        };
        let mut body = json!({"spec": spec, "status": {
            "observedGeneration": 1, "expectedPods": expected, "currentHealthy": healthy, "desiredHealthy": desired,
            "disruptionsAllowed": healthy.saturating_sub(desired),
        }});
        body["spec"]["selector"] = self.selector();
        let suffix = if index == 0 { String::new() } else { (index + 1).to_string() };
        self.object("policy/v1", "PodDisruptionBudget", &format!("{}-pdb{suffix}", self.name), None, body)
    }
}

impl From<App> for Cluster {
    fn from(mut app: App) -> Self {
        merge(&mut app.template["spec"], json!({"containers": [app.container]}));
        let mut items = app.controllers();
        let owner = items.last().cloned();
        items.extend((0..app.homes.len()).flat_map(|ordinal| app.pod(ordinal, owner.as_ref())));
        items.extend(app.budgets.iter().enumerate().map(|(index, spec)| app.budget_object(index, spec)));
        Self { items }
    }
}
