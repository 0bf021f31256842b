//! Finds a cluster through the user's kubeconfig.

use std::path::PathBuf;

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use super::{Failure, loading::Loading};
use crate::{
    agent::Kubernetes,
    api::{Invalid, Within},
    cluster::Change,
};

#[derive(Clone, Debug, clap::Args)]
pub struct KubeOptions {
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, env = "REHOME_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, env = "REHOME_CONTEXT", value_name = "NAME")]
    context: Option<String>,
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

    pub async fn connect(&self) -> Result<Kubernetes, Failure> {
        Ok(Kubernetes::new(self.config().await?)?)
    }

    /// Every object that planning reads.
    pub async fn read_cluster(&self) -> Result<Vec<Change>, Failure> {
        let (cluster, loading) = (self.connect().await?, Loading::start());
        loading.say("Reading the cluster");
        Ok(cluster.read_cluster().await?)
    }
}
