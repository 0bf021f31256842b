//! Reads a cluster once, through the user's kubeconfig.

use std::path::PathBuf;

use anyhow::Context;
use futures::future::try_join_all;
use kube::{
    Client, Config,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::Deserialize;

use super::Failure;
use crate::{
    api::{Invalid, Within},
    cluster::{self, Change, Kind},
};

const PAGE_SIZE: u32 = 2000;

#[derive(Clone, Debug, clap::Args)]
pub struct KubeOptions {
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

#[derive(Deserialize)]
struct Page {
    metadata: k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta,
}

async fn list(client: &Client, kind: Kind) -> anyhow::Result<Vec<Change>> {
    let root = if kind.api_version().contains('/') { "apis" } else { "api" };
    let collection = kube::core::Request::new(format!("/{root}/{}/{}", kind.api_version(), kind.plural()));
    let (mut changes, mut page) = (Vec::new(), ListParams::default().limit(PAGE_SIZE));
    loop {
        let text = client.request_text(collection.list(&page)?).await?;
        changes.append(&mut cluster::read(text.as_bytes())?);
        page.continue_token = serde_json::from_str::<Page>(&text)?.metadata.continue_.filter(|it| !it.is_empty());
        if page.continue_token.is_none() {
            return Ok(changes);
        }
    }
}

/// Whether planning can go on without this kind. It is then unknown, which the plan's warnings say.
fn can_do_without(kind: Kind, error: &anyhow::Error) -> bool {
    let Some(kube::Error::Api(status)) = error.downcast_ref() else { return false };
    match kind {
        Kind::Node | Kind::Pod => false,
        Kind::NodeMetrics | Kind::PodMetrics => true,
        _ => matches!(status.code, 403 | 404),
    }
}

impl KubeOptions {
    pub async fn config(&self) -> Result<Config, Invalid> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                let file = Kubeconfig::read_from(path).within("--kubeconfig")?;
                Config::from_custom_kubeconfig(file, &options).await.within("--kubeconfig")
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await.within("--context"),
            (None, None) => Config::infer().await.within("give --snapshot FILE, --cluster NAME or a kubeconfig"),
        }
    }

    /// Every object that planning reads.
    pub async fn read_cluster(&self) -> Result<Vec<Change>, Failure> {
        let config = self.config().await?;
        let server = config.cluster_url.clone();
        let client = Client::try_from(config)?;
        let kinds = Kind::iter().map(async |kind| match list(&client, kind).await {
            Err(error) if can_do_without(kind, &error) => Ok(Vec::new()),
            listed => listed.with_context(|| format!("listing {} at {server}", kind.plural())),
        });
        Ok(try_join_all(kinds).await?.into_iter().flatten().collect())
    }
}
