//! `rehome agent`, and `rehome clusters`, which says how agents are doing.

use tokio_util::sync::CancellationToken;

use super::{
    Exit, Failure,
    backend::Backend,
    kubeconfig::KubeOptions,
    output::{Output, Page, Readable},
    serve::cancel_on_signal,
};
use crate::{
    agent,
    api::{
        ConnectOptions, Invalid,
        pb::{self, clusters_client::ClustersClient},
        words::time_text,
    },
    client,
    server::LogOptions,
};

const EXAMPLES: &str = "\
Examples:
  rehome agent --server localhost:50051 --cluster prod
  rehome agent --server rehome.example.com:443 --cluster prod --token-file token --context prod-admin

In a pod, the agent uses its service account.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Agent {
    /// The name by which callers plan on the cluster
    #[arg(long, env = "REHOME_AGENT_CLUSTER", value_name = "NAME")]
    cluster: String,
    #[command(flatten)]
    kube: KubeOptions,
    #[command(flatten)]
    remote: ConnectOptions,
    #[command(flatten)]
    logs: LogOptions,
}

impl Agent {
    pub async fn run(self) -> Result<Exit, Failure> {
        let server = self.remote.connect()?.ok_or_else(|| Invalid::field("--server", "is required"))?;
        let _telemetry = self.logs.start("rehome-agent")?;
        let (kubernetes, stop) = (self.kube.connect().await?, CancellationToken::new());
        // One that cannot see its cluster must not keep a better one standing by.
        kubernetes.check_access().await?;
        cancel_on_signal(stop.clone())?;
        agent::Agent::new(kubernetes, server, &self.cluster).run(stop).await?;
        Ok(Exit::Done)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  rehome clusters --server localhost:50051")]
pub struct Clusters {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    backend: Backend,
}

impl Clusters {
    pub async fn run(self) -> Result<Exit, Failure> {
        let mut clusters = client!(ClustersClient, self.backend.connect().await?);
        self.output.print(clusters.list_clusters(pb::ListClustersRequest::default()).await?.get_ref())?;
        Ok(Exit::Done)
    }
}

impl Readable for pb::ListClustersResponse {
    fn write(&self, page: &mut Page) {
        let rows = self.clusters.iter().cloned().map(|cluster| {
            let state = if cluster.problem.is_empty() { "current".into() } else { cluster.problem };
            let [nodes, pods, plans] =
                [cluster.nodes, cluster.pods, cluster.running_plans.len() as u32].map(|it| it.to_string());
            [cluster.name, nodes, pods, plans, cluster.agent, time_text(cluster.heard_time), state]
        });
        page.table(["NAME", "NODES", "PODS", "RUNNING PLANS", "AGENT", "HEARD", "STATE"], rows);
        page.lines(self.clusters.is_empty().then_some("No agent has synced a cluster."));
    }
}
