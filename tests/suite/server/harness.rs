//! Runs the built server in a folder of its own, and calls it.
#![allow(dead_code, reason = "two test targets use different parts")]

use std::{
    fs,
    path::PathBuf,
    process::Stdio,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use rehome::{
    api::{
        ConnectOptions, Connection,
        pb::{
            self, history_client::HistoryClient, object_change::Change, plan_evictions_request::Intent,
            planner_client::PlannerClient,
        },
    },
    store::Store,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::Command,
};
use tonic::Status;
use tower::ServiceExt;

use super::process::Process;
use crate::support::{Answer, text};

pub const EXAMPLE: &str = include_str!("../../../examples/cluster.json");
const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `look` gives something.
pub async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// A request to drain a node of the example cluster.
pub fn drain(node: &str) -> pb::PlanEvictionsRequest {
    let intent = Some(Intent::Drain(pb::Drain { nodes: vec![node.into()], ..Default::default() }));
    pb::PlanEvictionsRequest { manifest: EXAMPLE.into(), intent, ..Default::default() }
}

/// A change to an object, as an agent sends it.
pub fn change(object: &Value, change: Change) -> pb::ObjectChange {
    let [api_version, kind] = ["apiVersion", "kind"].map(|field| text(&object[field]).into());
    pb::ObjectChange { api_version, kind, change: Some(change) }
}

pub fn put(object: &Value) -> pb::ObjectChange {
    change(object, Change::Put(object.to_string().into()))
}

pub fn token_of(caller: &str) -> String {
    format!("secret-token-of-{caller}")
}

/// An entry of the access file.
pub fn caller(name: &str, role: &str, cluster: &str) -> Value {
    json!({"name": name, "tokens": [token_of(name)], "grants": [{"role": role, "clusters": [cluster]}]})
}

/// A gRPC message with its prefix.
pub fn framed(message: &[u8], is_compressed: bool) -> Vec<u8> {
    [&[is_compressed.into()][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

/// The status with which an answer starts: OK if it starts with a message.
pub async fn first_status(answer: http::Response<tonic::body::Body>) -> Status {
    if let Some(status) = Status::from_header_map(answer.headers()) {
        return status;
    }
    let first = answer.into_body().frame().await.unwrap().unwrap();
    first.trailers_ref().and_then(Status::from_header_map).unwrap_or_else(|| Status::ok(""))
}

/// A folder with a database, in which commands run.
pub struct Site {
    folder: TempDir,
    pub database: String,
}

impl Site {
    pub async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let site = Self { database: super::database(folder.path()).await, folder };
        site.write("cluster.json", EXAMPLE);
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path("next"), content).unwrap();
        fs::rename(self.path("next"), self.path(name)).unwrap();
    }

    /// Writes `access.yaml`, and for each caller `NAME.token`.
    pub fn admit(&self, callers: &[Value]) {
        self.write("access.yaml", json!({ "callers": callers }).to_string());
        for name in callers.iter().map(|caller| caller["name"].as_str().unwrap()) {
            self.write(&format!("{name}.token"), token_of(name) + "\n");
        }
    }

    pub async fn store(&self) -> Store {
        Store::open(&self.database.parse().unwrap()).await.unwrap()
    }

    /// `rehome WORDS`. As in a shell, words such as `NAME=value` at the start set variables.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rehome"));
        command.current_dir(self.folder.path()).stdin(Stdio::null()).kill_on_drop(true).env_clear();
        command.env("HOME", self.folder.path()).env("REHOME_DATABASE", &self.database);
        let mut words = words.split_ascii_whitespace().peekable();
        while let Some(variable) = words.next_if(|word| word.contains('=')) {
            command.envs(variable.split_once('='));
        }
        command.args(words);
        command
    }

    pub async fn run(&self, words: &str) -> Answer {
        Answer::of(tokio::time::timeout(PATIENCE, self.command(words).output()).await.expect(words).unwrap())
    }

    /// Starts `rehome serve FLAGS` on a free port.
    pub async fn serve(&self, flags: &str) -> Server<'_> {
        self.start(&format!("serve --listen 127.0.0.1:0 {flags}")).await
    }

    /// Starts a command that serves.
    pub async fn start(&self, words: &str) -> Server<'_> {
        let mut process = Process::start(self, words);
        let address = eventually("the server to listen", async || {
            assert!(process.is_running(), "the server did not start");
            Some(process.log().split_once("listening on ")?.1.split_once(['\n', '"'])?.0.to_owned())
        });
        Server { site: self, address: address.await, process }
    }
}

/// Killed when it is dropped.
pub struct Server<'s> {
    site: &'s Site,
    pub address: String,
    pub process: Process,
}

impl Server<'_> {
    /// Kills the server, and starts `rehome serve FLAGS` at its address once that is free.
    pub async fn restart(&mut self, flags: &str) {
        self.process.signal("KILL").await;
        self.process.ended().await;
        *self = self.site.start(&format!("serve --listen {} {flags}", self.address)).await;
    }

    /// With that caller's token. An empty name sends none.
    pub fn connect(&self, caller: &str) -> Connection {
        let token_file = (!caller.is_empty()).then(|| self.site.path(&format!("{caller}.token")));
        let options = ConnectOptions { server: Some(self.address.clone()), token_file, ..Default::default() };
        options.connect().unwrap().unwrap()
    }

    /// Like most clients, it takes answers of up to 4 MiB.
    pub fn planner(&self, caller: &str) -> PlannerClient<Connection> {
        PlannerClient::new(self.connect(caller))
    }

    pub fn history(&self, caller: &str) -> HistoryClient<Connection> {
        HistoryClient::new(self.connect(caller))
    }

    pub async fn plan(&self, caller: &str, request: pb::PlanEvictionsRequest) -> Result<pb::Plan, Status> {
        Ok(self.planner(caller).plan_evictions(request).await?.into_inner().plan.unwrap())
    }

    /// Sends a body to any RPC.
    pub async fn call(&self, caller: &str, method: &str, headers: &[(&str, &str)], body: Vec<u8>) -> Status {
        let request = http::Request::post(format!("/{method}")).header("content-type", "application/grpc");
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let request = request.body(tonic::body::Body::new(Full::new(Bytes::from(body)))).unwrap();
        first_status(self.connect(caller).oneshot(request).await.unwrap()).await
    }

    /// Sends plain HTTP, such as `GET /metrics`, and gives the status and the whole answer.
    pub async fn http(&self, line: &str, headers: &[&str]) -> (u16, String) {
        self.http_with(line, headers, "").await
    }

    /// As [`Self::http`], with a body, whose length must be among the headers.
    pub async fn http_with(&self, line: &str, headers: &[&str], body: &str) -> (u16, String) {
        let host = format!("Host: {}", self.address);
        let host = (!headers.iter().any(|header| header.starts_with("Host:"))).then_some(host.as_str());
        let headers = headers.iter().copied().chain(host).collect::<Vec<_>>().join("\r\n");
        let mut stream = TcpStream::connect(&self.address).await.unwrap();
        stream
            .write_all(format!("{line} HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n{body}").as_bytes())
            .await
            .unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        (answer[9..12].parse().unwrap(), answer)
    }

    /// The value of a series, such as `rehome_refusals_total{reason="NO_GAIN"}`.
    pub async fn metric(&self, series: &str) -> Option<f64> {
        let (_, page) = self.http("GET /metrics", &[]).await;
        page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    pub async fn metric_becomes(&self, series: &str, value: f64) {
        eventually(series, async || (self.metric(series).await == Some(value)).then_some(())).await;
    }
}
