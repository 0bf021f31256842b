//! Snapshots, policies and configurations give the same plan however they were saved.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::{Answer, Cluster, Folder, app};

const POLICY: &str = "\
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
- name: old
  pluginConfig:
  - {name: &plugin PodLifeTime, args: {maxPodLifeTimeSeconds: 8.64e+04}}
  plugins: {deschedule: {enabled: [*plugin]}}
";
const KUBELET: &str = "\
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
shutdownGracePeriodByPodPriority:
- {priority: 0, shutdownGracePeriodSeconds: &short 20}
- {priority: 1e+06, shutdownGracePeriodSeconds: *short}
";
const SECRET: &str = "# Source: chart/templates/secret.yaml\napiVersion: v1\nkind: Secret\nmetadata: {name: key}\n";

fn cluster() -> Cluster {
    Cluster::of(["n1", "n2"]).with(app("api", 1.0).on(["n1", "n1"]).max_unavailable(1))
}

fn yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(text.as_bytes()).unwrap();
    packed.finish().unwrap()
}

fn encodings(text: &str) -> [Vec<u8>; 5] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let wide = |order: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(order).collect();
    [text.into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes), gzip(text), windows.clone().into()]
}

/// Bare, in a ConfigMap, and as `helm template` prints a chart.
fn wrappings(config: &str) -> [String; 4] {
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "it"}, "data": {"it.yaml": config}});
    let chart = format!("---\n{SECRET}---\n# Source: chart/templates/empty.yaml\n---\n{}", yaml(&map));
    [config.into(), yaml(&map), json!({"apiVersion": "v1", "kind": "List", "items": [map]}).to_string(), chart]
}

fn with_file(content: impl AsRef<[u8]>, words: &str) -> Answer {
    Folder::new().file("cluster.json", cluster().list().to_string()).file("given", content).run(words)
}

const DRAIN: &str = "plan drain n1 --now 2027-01-01T00:00:00Z -o json --snapshot given";

#[test]
fn a_snapshot_gives_one_plan_in_every_form() {
    let list = cluster().list();
    let stream = cluster().items.iter().map(|item| format!("---\n# A comment\n---\n{}", yaml(item))).join("");
    let expected = with_file(list.to_string(), DRAIN).json();
    assert_eq!(expected["plan"]["summary"]["waves"], 2);
    let pointed = list.to_string().replace(r#""replicas":2"#, r#""replicas":2.0"#);
    for bytes in
        [format!("{list:#}"), pointed, yaml(&list), SECRET.to_owned() + &stream].iter().flat_map(|text| encodings(text))
    {
        assert_eq!(with_file(bytes, DRAIN).json(), expected);
    }
}

#[test]
fn a_policy_and_a_kubelet_configuration_are_found_in_every_form() {
    for bytes in wrappings(POLICY).iter().flat_map(|text| encodings(text)) {
        let words = "plan rebalance --policy given --snapshot cluster.json --now 2027-01-01T00:00:00Z -o json";
        assert_eq!(with_file(bytes, words).json()["plan"]["summary"]["evictions"], 2);
    }
    for bytes in wrappings(KUBELET).iter().flat_map(|text| encodings(text)) {
        let plan = with_file(bytes, "shutdown n1 --kubelet-config given --snapshot cluster.json -o json").json();
        assert_eq!(
            (&plan["plan"]["totalSeconds"], &plan["plan"]["bands"][1]["priority"]),
            (&json!(20), &json!(1_000_000))
        );
    }
    let alone = rehome::cluster::config_text(&wrappings(POLICY)[3], "DeschedulerPolicy").unwrap();
    assert!(alone.contains("PodLifeTime") && !alone.contains("Secret"), "{alone}");
    let answer = with_file(SECRET, "plan rebalance --policy given --snapshot cluster.json");
    assert!(answer.complaint().contains("--policy given: expected one DeschedulerPolicy"), "{answer:?}");
}

#[test]
fn a_file_that_was_cut_short_is_refused_wherever_it_ends() {
    let list = yaml(&json!({"apiVersion": "v1", "items": cluster().items, "kind": "List"}));
    for text in [list, format!("{:#}", cluster().list())] {
        let items = text.find("items").unwrap() + 12..text.trim_end().len();
        for end in items.step_by(7).chain(text.trim_end().len() - 12..text.trim_end().len()) {
            assert!(rehome::cluster::read(&text.as_bytes()[..end]).is_err(), "{}", &text[..end]);
        }
    }
    let packed = gzip(&cluster().list().to_string());
    assert!(with_file(&packed[..packed.len() - 9], DRAIN).complaint().contains("given: not valid gzip"));
    assert!(with_file("{\"items\": [\n{", DRAIN).complaint().contains("given: not valid JSON at line 2"));
}

#[test]
fn a_table_and_a_duplicate_are_refused_with_their_place() {
    let table = with_file("NAME   STATUS   AGE\nn1     Ready    2d\n", DRAIN);
    assert!(table.complaint().contains("given: line 1") && table.complaint().contains("-o json"), "{table:?}");
    let nameless = with_file("items:\n- {kind: Node, metadata: {name: n1}}\n- {kind: Node}\n", DRAIN);
    assert!(nameless.complaint().contains("Node: metadata.name is missing (item 2 of the list)"), "{nameless:?}");
    let other = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n2"}});
    let across = with_file(other.to_string(), "check --snapshot cluster.json --snapshot given");
    assert!(across.complaint().contains("cluster.json and given: Node n2 is given twice"), "{across:?}");
    let within = with_file(format!("{}\n{other}", cluster().list()), DRAIN);
    assert!(within.complaint().contains("given: Node n2 is given twice"), "{within:?}");
}

#[test]
fn a_folder_is_read_at_any_depth_but_for_logs_and_hidden_files() {
    let mut folder = Folder::new().file("given/default/api-0/logs.txt", "a log").file("given/.git/odd.json", "{");
    let events = json!({"kind": "EventList", "apiVersion": "v1", "items": [{"metadata": {"name": "it has no kind"}}]});
    folder = folder.file("given/default/events.json", events.to_string());
    for (at, item) in cluster().items.iter().enumerate() {
        folder = match at % 2 {
            0 => folder.file(&format!("given/{at}.json.gz"), gzip(&item.to_string())),
            _ => folder.file(&format!("given/default/{at}.YAML"), yaml(item)),
        };
    }
    assert_eq!(folder.run(DRAIN).json(), with_file(cluster().list().to_string(), DRAIN).json());
}

#[test]
fn a_saved_snapshot_plans_the_same_and_holds_no_env_value() {
    let secretive =
        app("db", 1.0).on(["n1"]).label("yes", "1e3").container(json!({"env": [{"name": "A", "value": "hush"}]}));
    let folder = Folder::new().file("given", cluster().with(secretive).list().to_string());
    for (file, format) in [("saved.json", "json"), ("saved.yaml", "yaml"), ("saved.json.gz", "json")] {
        assert_eq!(folder.run(&format!("snapshot {file} -o {format} --snapshot given")).status, 0);
        assert_eq!(folder.run(&DRAIN.replace("given", file)).json(), folder.run(DRAIN).json());
        let again = folder.run(&format!("snapshot --snapshot {file}")).stdout;
        assert!(again.contains(r#""yes":"1e3""#) && !again.contains("hush"), "{again}");
    }
}

#[test]
fn hand_written_manifests_plan_sensibly() {
    let text = "
kind: Node
metadata: {name: n1}
---
kind: Node
metadata: {name: n2}
status: {capacity: {cpu: 2, memory: 4e9}}
---
kind: Pod
metadata: &meta
  name: a
  labels: {app: api}
  ownerReferences: [{kind: ReplicaSet, name: api, controller: true}]
spec: &spec
  nodeName: n1
  containers: [{name: api, resources: {limits: {cpu: 0.5}}}]
";
    let twin = "- kind: Pod\n  metadata: {<<: *meta, name: b}\n  spec: *spec\n";
    let list = text.split("---").map(|it| format!("- {}\n", it.trim().replace('\n', "\n  "))).join("") + twin;
    let plan = with_file(&list, DRAIN).json();
    assert_eq!((&plan["plan"]["summary"]["waves"], &plan["plan"]["nodeLoads"][0]["node"]), (&json!(2), &json!("n1")));
    assert_eq!(plan["plan"]["nodeLoads"][1]["after"], json!({"cpu": 50, "pods": 2}));
    let back = with_file(list.replace("nodeName: n1", "nodeName: n2"), &DRAIN.replace("n1", "n2"));
    assert!(back.stdout.contains("n1: it has no status.allocatable"), "{back:?}");
}
