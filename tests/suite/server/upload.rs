//! A call that is in progress for as long as a test likes.

use std::convert::Infallible;

use bytes::Bytes;
use futures::{StreamExt, channel::mpsc};
use http_body::Frame;
use http_body_util::StreamBody;
use prost::Message;
use rehome::api::pb;
use tokio::task::JoinHandle;
use tonic::{Status, body::Body};
use tower::ServiceExt;

use super::harness::{Server, first_status, framed};

/// A `PlanEvictions` call whose last byte is held back.
pub struct Upload {
    sender: mpsc::Sender<Bytes>,
    last: Bytes,
    answer: JoinHandle<Status>,
}

impl Upload {
    pub fn start(server: &Server<'_>, request: pb::PlanEvictionsRequest) -> Self {
        let mut message = Bytes::from(framed(&request.encode_to_vec(), false));
        let last = message.split_off(message.len() - 1);
        let (sender, rest) = mpsc::channel(1);
        let frames = futures::stream::iter([message]).chain(rest).map(|data| Ok::<_, Infallible>(Frame::data(data)));
        let request =
            http::Request::post("/rehome.v1.Planner/PlanEvictions").header("content-type", "application/grpc");
        let call = server.connect("").oneshot(request.body(Body::new(StreamBody::new(frames))).unwrap());
        let answer = async { first_status(call.await.unwrap()).await };
        Self { sender, last, answer: tokio::spawn(answer) }
    }

    /// Starts one, and waits until the server has let it in. The server must log at the level `debug`.
    pub async fn admitted(server: &Server<'_>, request: pb::PlanEvictionsRequest) -> Self {
        let upload = Self::start(server, request);
        server.process.logged("receiving").await;
        upload
    }

    pub async fn status(self) -> Status {
        self.answer.await.unwrap()
    }

    pub async fn finish(mut self) -> Status {
        self.sender.try_send(self.last.clone()).unwrap();
        self.sender.close_channel();
        self.status().await
    }
}
