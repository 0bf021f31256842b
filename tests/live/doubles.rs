//! What tests put in the way: an admission webhook, and a tap between the agent and its server.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use axum::{Json, Router, body::Body, extract::Request, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
use http_body_util::BodyExt;
use rehome::api::Connection;
use serde_json::{Value, json};
use tonic::{
    Status,
    transport::{Identity, Server, ServerTlsConfig, server::TcpIncoming},
};
use tower::ServiceExt;

use crate::{
    harness::eventually,
    lab::{Lab, WEBHOOKS, pod_path},
    support::text,
};

/// Serves on a free port until the test ends, and gives the address.
pub fn serve(server: Server, router: Router) -> String {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = incoming.local_addr().unwrap().to_string();
    tokio::spawn(server.serve_with_incoming(router, incoming));
    address
}

/// Refuses the evictions of the pods that it is told to.
#[derive(Clone, Default)]
pub struct Webhook(Arc<Mutex<BTreeMap<String, Value>>>);

impl Webhook {
    pub async fn install(lab: &Lab) -> Self {
        let (webhook, made) = (Self::default(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
        let tls =
            ServerTlsConfig::new().identity(Identity::from_pem(made.cert.pem(), made.signing_key.serialize_pem()));
        let own = webhook.clone();
        let router = Router::new().route("/", post(async move |Json(review): Json<Value>| Json(own.review(&review))));
        let address = serve(Server::builder().accept_http1(true).tls_config(tls).unwrap(), router);
        let hook = json!({
            "name": "guard.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
            "clientConfig": {"url": format!("https://{address}/"), "caBundle": BASE64_STANDARD.encode(made.cert.pem())},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}],
        });
        lab.create(WEBHOOKS, json!({"metadata": {"name": "guard"}, "webhooks": [hook]})).await;
        webhook.refuse("probe", 418, "ready");
        eventually("the webhook", async || (lab.evict("probe").await == 418).then_some(())).await;
        webhook
    }

    pub fn refuse(&self, pod: &str, code: u16, message: &str) {
        self.0.lock().unwrap().insert(pod.into(), json!({"code": code, "message": message}));
    }

    pub fn allow(&self, pod: &str) {
        self.0.lock().unwrap().remove(pod);
    }

    fn review(&self, review: &Value) -> Value {
        let status = self.0.lock().unwrap().get(text(&review["request"]["name"])).cloned();
        let response = json!({"uid": review["request"]["uid"], "allowed": status.is_none(), "status": status});
        json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})
    }
}

impl Lab {
    /// Evicts a pod as another tool would, and gives the HTTP status.
    pub async fn evict(&self, pod: &str) -> u16 {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        self.call("POST", &format!("{}/eviction", pod_path(pod)), eviction).await.0
    }
}

#[derive(Default)]
pub struct Tapped {
    /// Every message of the agent's, uncompressed.
    pub sent: Vec<u8>,
    /// Calls of this RPC never reach the server.
    pub blocks: Option<&'static str>,
    /// Answers of this RPC never reach the agent.
    pub loses: Option<&'static str>,
}

#[derive(Clone)]
pub struct Tap {
    server: Connection,
    state: Arc<Mutex<Tapped>>,
}

impl Tap {
    /// Also gives the address for the agent.
    pub fn before(server: Connection) -> (Self, String) {
        let tap = Self { server, state: Arc::default() };
        let own = tap.clone();
        (tap, serve(Server::builder(), Router::new().fallback(async move |request: Request| own.pass(request).await)))
    }

    pub fn state(&self) -> std::sync::MutexGuard<'_, Tapped> {
        self.state.lock().unwrap()
    }

    async fn pass(&self, request: Request) -> http::Response<Body> {
        let ((head, body), lost) = (request.into_parts(), || Status::unavailable("lost on the way").into_http());
        let (body, path) = (body.collect().await.unwrap().to_bytes(), head.uri.path().to_owned());
        let is_named = |rpc: Option<&str>| rpc.is_some_and(|rpc| path.ends_with(rpc));
        let plain = if body[0] == 1 { zstd::decode_all(&body[5..]).unwrap() } else { body[5..].to_vec() };
        self.state().sent.extend(plain);
        if is_named(self.state().blocks) {
            return lost();
        }
        let request = Request::from_parts(head, tonic::body::Body::new(Body::from(body)));
        match self.server.clone().oneshot(request).await {
            Ok(answer) if !is_named(self.state().loses) => answer.map(Body::new),
            _ => lost(),
        }
    }
}
