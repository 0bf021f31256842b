//! Where a command's cluster comes from, and who answers: this process or a server.

use std::path::PathBuf;

use itertools::Itertools;
use jiff::Timestamp;
use tonic::{Response, Status, codec::CompressionEncoding};

use super::{
    Failure,
    backend::Backend,
    block_on,
    files::{read_config, read_snapshots},
    kubeconfig::KubeOptions,
    loading::Loading,
};
use crate::{
    api::{
        Connection, Input, Invalid, Question, Within, World,
        pb::{self, planner_client::PlannerClient},
        time,
    },
    client,
    cluster::{self, Change, View},
};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Input (the kubeconfig's cluster, unless one of the first two is given)")]
pub struct Source {
    /// Kubernetes objects as JSON or YAML: a file, gzipped or not, a folder, or - for standard input. Repeatable
    #[arg(long, value_name = "FILE", conflicts_with = "context")]
    pub snapshot: Vec<PathBuf>,
    /// A cluster that an agent mirrors. Any snapshot is laid over it
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub cluster: Option<String>,
    /// The time to take as the present (RFC 3339)
    #[arg(long, value_name = "TIME")]
    pub now: Option<Timestamp>,
    #[command(flatten)]
    pub kube: KubeOptions,
    #[command(flatten)]
    pub backend: Backend,
}

impl Source {
    /// Lays the objects that the command brings over a world.
    pub fn lay_over(&self, input: &Input, world: &mut World) -> Result<(), Failure> {
        let place = format!("--snapshot {}", self.snapshot.iter().map(|path| path.display()).join(", "));
        Ok(input.lay_over(world, self.objects()?).within(place)?)
    }

    fn objects(&self) -> Result<Vec<Change>, Failure> {
        if self.is_kubeconfig() { block_on(self.kube.read_cluster()) } else { Ok(read_snapshots(&self.snapshot)?) }
    }

    fn is_kubeconfig(&self) -> bool {
        self.snapshot.is_empty() && self.cluster.is_none()
    }

    /// The namespace of a name that is given without one.
    pub fn default_namespace(&self) -> Result<String, Failure> {
        if !self.is_kubeconfig() {
            return Ok("default".into());
        }
        block_on(async { Ok(self.kube.config().await?.default_namespace) })
    }

    /// Answers a request in this process, recording nothing, unless a server or a cluster is named.
    pub fn ask<Q: Question, R>(
        &self,
        mut request: Q,
        answered: impl FnOnce(Q::Answer) -> R,
        call: impl AsyncFnOnce(PlannerClient<Connection>, Q) -> Result<Response<R>, Status>,
    ) -> Result<R, Failure> {
        let (input, mut world) = (request.input(), World::at(Timestamp::now()));
        *input.now = self.now.map(time::timestamp);
        self.lay_over(&input, &mut world)?;
        let loading = Loading::start();
        loading.say("Planning");
        if self.cluster.is_none() && self.backend.remote.server.is_none() {
            let answer = request.answer(&world);
            // Freeing a large cluster takes longer than planning on it, and the process is about to end.
            std::mem::forget(world);
            return Ok(answered(answer?));
        }
        *input.cluster = self.cluster.clone().unwrap_or_default();
        // Trimmed here, so that env values and commands never leave this machine.
        *input.manifest = manifest(&world.view).into();
        block_on(async {
            let planner = client!(PlannerClient, self.backend.connect().await?);
            Ok(call(planner.send_compressed(CompressionEncoding::Zstd), request).await?.into_inner())
        })
    }
}

pub fn manifest(view: &View) -> Vec<u8> {
    if cluster::Kind::iter().any(|kind| view.knows(kind)) { cluster::write(view) } else { Vec::new() }
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Scheduler")]
pub struct SchedulerFlags {
    /// The cluster's KubeSchedulerConfiguration [default: an unconfigured kube-scheduler]
    #[arg(long, value_name = "FILE")]
    scheduler_config: Option<PathBuf>,
    /// Have another scheduler behave like a profile: default, packing or one of the configuration's. Repeatable
    #[arg(long, value_name = "NAME=PROFILE", value_parser = pair)]
    scheduler: Vec<(String, String)>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, like)| (name.into(), like.into())).ok_or("expected NAME=PROFILE")
}

impl SchedulerFlags {
    pub fn read(&self) -> Result<pb::Scheduler, Invalid> {
        let config = self
            .scheduler_config
            .as_deref()
            .map(|path| read_config("--scheduler-config", path, "KubeSchedulerConfiguration"))
            .transpose()?;
        let mut scheduler =
            pb::Scheduler { config: config.unwrap_or_default(), names: self.scheduler.iter().cloned().collect() };
        scheduler.trim()?;
        Ok(scheduler)
    }
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Recording (with --server or --cluster)")]
pub struct Recording {
    /// Do not record the plan. kubectl's values are accepted
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "server")]
    #[arg(value_parser = ["client", "server", "none"], hide_possible_values = true)]
    dry_run: Option<String>,
    /// Makes a retry safe: the same id and request get the first plan again
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
}

impl Recording {
    pub fn dry_run(&self) -> bool {
        self.dry_run.as_ref().is_some_and(|mode| mode != "none")
    }

    pub fn request_id(&self) -> String {
        self.request_id.clone().unwrap_or_default()
    }
}
