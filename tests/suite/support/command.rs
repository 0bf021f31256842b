//! Runs the built command on a snapshot, and reads its answer.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::NOW;

/// Stands for a space within one of a command's words.
pub const UNBROKEN: &str = "\u{a0}";

/// A repeated field, which protobuf's JSON leaves out when it is empty.
pub fn entries(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string field, empty if left out.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An integer field, zero if left out. Protobuf's JSON quotes those of 64 bits.
pub fn number(value: &Value) -> i64 {
    value.as_str().map_or_else(|| value.as_i64().unwrap_or_default(), |digits| digits.parse().unwrap())
}

/// `NAMESPACE/NAME` of a reference or of metadata; only `NAME` in the namespace `default`.
pub fn pod_name(reference: &Value) -> String {
    match (text(&reference["namespace"]), text(&reference["name"])) {
        ("default", name) => name.into(),
        (namespace, name) => format!("{namespace}/{name}"),
    }
}

pub fn is_going(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

/// Ready, and not on its way out.
pub fn is_ready(pod: &Value) -> bool {
    !is_going(pod)
        && entries(&pod["status"]["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
}

/// An empty folder, in which the command runs with no settings but its words.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    /// `rehome WORDS`. Words are split at spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rehome"));
        command.args(words.split_ascii_whitespace().map(|word| word.replace(UNBROKEN, " ")));
        command.current_dir(self.0.path()).env_clear().env("HOME", self.0.path()).stdin(Stdio::null());
        command
    }

    pub fn run(&self, words: &str) -> Answer {
        Answer::of(self.command(words).output().unwrap())
    }
}

/// A folder that holds a cluster as `snapshot.json`. The command runs in it.
pub struct Snapshot {
    folder: Folder,
    now: String,
    threads: usize,
}

impl Snapshot {
    pub fn new(items: &[Value]) -> Self {
        let list = format!(r#"{{"apiVersion":"v1","kind":"List","items":{}}}"#, serde_json::to_string(items).unwrap());
        Self { folder: Folder::new(), now: NOW.into(), threads: 2 }.file("snapshot.json", list)
    }

    /// Adds a file, such as a policy, that the command's words can name.
    pub fn file(self, name: &str, content: impl Display) -> Self {
        Self { folder: self.folder.file(name, content.to_string()), ..self }
    }

    pub fn at(self, now: &str) -> Self {
        Self { now: now.into(), ..self }
    }

    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Runs `rehome WORDS -o json`. Words are split at spaces.
    pub fn run(&self, words: &str) -> Answer {
        self.print(&format!("{words} -o json"))
    }

    /// Runs `rehome WORDS`, with the output that people read.
    pub fn print(&self, words: &str) -> Answer {
        let mut command = self.folder.command(&format!("{words} --snapshot snapshot.json --now {}", self.now));
        Answer::of(command.env("RAYON_NUM_THREADS", self.threads.to_string()).output().unwrap())
    }

    /// Runs `rehome plan WORDS`, and checks what must hold of every plan.
    pub fn plan(&self, words: &str) -> Plan {
        let answer = self.run(&format!("plan {words}"));
        let plan = Plan { json: answer.json()["plan"].take(), falls_short: answer.status == 3 };
        plan.check_shape();
        plan
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Answer {
    pub fn of(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().unwrap_or(-1), stdout, stderr }
    }

    /// The response of a command that gave one.
    pub fn json(&self) -> Value {
        assert!([0, 3].contains(&self.status), "exit {}: {}", self.status, self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// Checks the exit status, and gives standard error.
    #[track_caller]
    pub fn exits(&self, status: i32) -> &str {
        assert!(self.status == status, "exit {}, not {status}:\n{}\n{}", self.status, self.stdout, self.stderr);
        &self.stderr
    }

    /// The message of a command that refused its input.
    pub fn complaint(&self) -> &str {
        assert!(self.status == 2 && !self.stderr.is_empty(), "bad input should give exit 2 and a cause: {self:?}");
        &self.stderr
    }
}

#[derive(Debug)]
pub struct Plan {
    pub json: Value,
    /// The exit status was 3.
    pub falls_short: bool,
}

impl Plan {
    pub fn evictions(&self) -> &[Value] {
        entries(&self.json["evictions"])
    }

    pub fn skipped(&self) -> &[Value] {
        entries(&self.json["skipped"])
    }

    /// The evicted pods, by name.
    pub fn evicted(&self) -> Vec<String> {
        sorted_pods(self.evictions())
    }

    /// The pods that keep the goal from being met, by name.
    pub fn blockers(&self) -> Vec<String> {
        sorted_pods(self.skipped().iter().filter(|entry| entry["blocking"] == true))
    }

    /// The evicted pods of each wave, by name.
    pub fn waves(&self) -> Vec<Vec<String>> {
        let last = self.evictions().iter().map(|step| number(&step["wave"])).max().unwrap_or(0);
        (1..=last).map(|wave| sorted_pods(self.evictions().iter().filter(|step| step["wave"] == wave))).collect()
    }

    pub fn eviction(&self, pod: &str) -> &Value {
        self.entry("evictions", pod)
    }

    /// Empty if the pod has none.
    pub fn destination(&self, pod: &str) -> &str {
        text(&self.eviction(pod)["destination"])
    }

    /// The pods that the eviction of `pod` lists in `after`, by name.
    pub fn after(&self, pod: &str) -> Vec<String> {
        let earlier = entries(&self.eviction(pod)["after"]);
        sorted_pods(self.evictions().iter().filter(|step| earlier.contains(&step["id"])))
    }

    /// The node that a preemptor goes to.
    pub fn placement(&self, pod: &str) -> &str {
        text(&self.entry("placements", pod)["node"])
    }

    /// The preemptors that have a node, by name.
    pub fn placed(&self) -> Vec<String> {
        sorted_pods(entries(&self.json["placements"]))
    }

    /// The reason for which `pod` stays whose code ends in `code`.
    pub fn reason(&self, pod: &str, code: &str) -> &Value {
        let reasons = &self.entry("skipped", pod)["reasons"];
        let found = entries(reasons).iter().find(|reason| text(&reason["code"]).ends_with(code));
        found.unwrap_or_else(|| panic!("{pod} has no reason {code}: {reasons:#}"))
    }

    /// The codes and messages of every reason for which `pod` stays, one a line.
    pub fn why(&self, pod: &str) -> String {
        lines(&self.entry("skipped", pod)["reasons"])
    }

    /// Whether any reason for which `pod` stays may pass by itself.
    pub fn waiting_helps(&self, pod: &str) -> bool {
        entries(&self.entry("skipped", pod)["reasons"]).iter().any(|reason| reason["waitingHelps"] == true)
    }

    /// The codes and messages of the warnings, one a line.
    pub fn warnings(&self) -> String {
        lines(&self.json["warnings"])
    }

    /// All that two runs of one request must agree on.
    pub fn substance(&self) -> Value {
        json!(["evictions", "skipped", "placements", "warnings"].map(|field| &self.json[field]))
    }

    fn entry(&self, list: &str, pod: &str) -> &Value {
        let found = entries(&self.json[list]).iter().find(|entry| pod_name(&entry["pod"]) == pod);
        found.unwrap_or_else(|| panic!("{pod} is not in `{list}`: {:#}", self.json))
    }

    fn check_shape(&self) {
        let steps = self.evictions();
        let waves: BTreeMap<_, _> = steps.iter().map(|step| (step["id"].to_string(), number(&step["wave"]))).collect();
        assert_eq!(waves.len(), steps.len(), "an eviction's id appears twice");
        assert_eq!(BTreeSet::from_iter(self.evicted()).len(), steps.len(), "a pod is evicted twice");
        for step in steps {
            let depth = entries(&step["after"]).iter().map(|id| waves[&id.to_string()]).max().unwrap_or(0) + 1;
            assert_eq!(number(&step["wave"]), depth, "the wave of {} is not its depth", pod_name(&step["pod"]));
        }
        for entry in self.skipped() {
            assert!(!entries(&entry["reasons"]).is_empty(), "{} stays without a reason", pod_name(&entry["pod"]));
        }
    }
}

fn sorted_pods<'a>(entries: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    let mut pods: Vec<_> = entries.into_iter().map(|entry| pod_name(&entry["pod"])).collect();
    pods.sort();
    pods
}

fn lines(reasons: &Value) -> String {
    let line = |reason: &Value| format!("{}: {}", text(&reason["code"]), text(&reason["message"]));
    entries(reasons).iter().map(line).collect::<Vec<_>>().join("\n")
}
