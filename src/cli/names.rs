//! Nodes, pods and workloads, named as kubectl's users name them.

use super::{Failure, source::Source};
use crate::api::Invalid;

/// Takes `node/NAME` too, as `kubectl get nodes -o name` prints it.
pub fn node(text: &str) -> Result<String, &'static str> {
    let name = ["node/", "nodes/", "no/"].iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(text);
    if name.is_empty() { Err("expected a node's name") } else { Ok(name.into()) }
}

/// One node, as an argument or a flag.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct OneNode {
    /// The node
    #[arg(value_name = "NODE", value_parser = node)]
    plain_node: Option<String>,
    /// The node, as a flag
    #[arg(long, value_name = "NAME", value_parser = node)]
    node: Option<String>,
}

impl OneNode {
    pub fn name(self) -> String {
        self.plain_node.or(self.node).unwrap_or_default()
    }
}

#[derive(clap::Args)]
pub struct Namespace {
    /// The namespace of a name that is given without one [default: the kubeconfig context's, else default]
    #[arg(short = 'n', long, value_name = "NS")]
    namespace: Option<String>,
}

impl Namespace {
    /// `NS/NAME`, from that or from a bare name.
    fn qualify(&self, name: &str, source: &Source) -> Result<String, Failure> {
        match (name.split_once('/'), &self.namespace) {
            (Some((own, _)), Some(given)) if own != given => {
                Err(Invalid(format!("{name} is not in --namespace {given}")).into())
            }
            (Some(_), _) => Ok(name.into()),
            (None, Some(given)) => Ok(format!("{given}/{name}")),
            (None, None) => Ok(format!("{}/{name}", source.default_namespace()?)),
        }
    }

    /// `NS/NAME`, from that, `NAME` or `pod/NAME`. A namespace that is called `pod` needs `pod/pod/NAME`, or `-n`.
    pub fn pod(&self, text: &str, source: &Source) -> Result<String, Failure> {
        self.qualify(["pod/", "pods/", "po/"].iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(text), source)
    }

    /// `KIND/NS/NAME`, from that or `KIND/NAME`.
    pub fn workload(&self, text: &str, source: &Source) -> Result<String, Failure> {
        let expected = || Invalid(format!("expected a workload such as deploy/web but found {text:?}"));
        let (kind, name) = text.split_once('/').ok_or_else(expected)?;
        Ok(format!("{kind}/{}", self.qualify(name, source)?))
    }
}
