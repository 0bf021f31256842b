//! Who is calling, and what they may do.

use std::{collections::BTreeSet, sync::Arc};

use tonic::{Request, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    /// Reads plans, the audit trail and budgets, and asks about pods.
    Reader,
    /// Also makes plans.
    Planner,
    /// Also approves and cancels them.
    Approver,
    /// Syncs a cluster, and claims and reports its steps. Nothing else.
    Agent,
    /// Everything, budgets included.
    Administrator,
}

impl Role {
    fn includes(self, other: Self) -> bool {
        use Role::{Administrator, Approver, Planner, Reader};
        self == other || matches!((self, other), (Administrator, _) | (Approver, Planner | Reader) | (Planner, Reader))
    }
}

/// One role on some clusters.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub role: Role,
    /// Names, or `*` for every cluster.
    pub clusters: BTreeSet<String>,
}

impl Grant {
    fn is_everywhere(&self) -> bool {
        self.clusters.contains("*")
    }
}

/// An authenticated caller.
#[derive(Debug, PartialEq)]
pub struct Caller {
    /// What the history and the audit trail record.
    pub name: String,
    pub grants: Vec<Grant>,
}

impl Caller {
    /// A caller who may do everything.
    pub fn unrestricted(name: &str) -> Arc<Self> {
        let grant = Grant { role: Role::Administrator, clusters: ["*".to_owned()].into() };
        Arc::new(Self { name: name.to_owned(), grants: vec![grant] })
    }

    /// The caller that the server's gate let in.
    pub fn of<T>(request: &Request<T>) -> Result<Arc<Self>, Status> {
        request.extensions().get().cloned().ok_or_else(|| Status::unauthenticated("the call has no credentials"))
    }

    fn grants_of(&self, role: Role) -> impl Iterator<Item = &Grant> {
        self.grants.iter().filter(move |grant| grant.role.includes(role))
    }

    /// An empty name stands for a request that carries its own objects, which the role on any cluster allows.
    pub fn may(&self, role: Role, cluster: &str) -> bool {
        self.grants_of(role)
            .any(|grant| cluster.is_empty() || grant.is_everywhere() || grant.clusters.contains(cluster))
    }

    pub fn require(&self, role: Role, cluster: &str) -> Result<(), Status> {
        if self.may(role, cluster) {
            return Ok(());
        }
        let place = if cluster.is_empty() { String::new() } else { format!(" on cluster {cluster:.128}") };
        Err(Status::permission_denied(format!("{} lacks the role {role}{place}", self.name)))
    }

    /// The clusters on which the caller has the role. `None` means all.
    pub fn clusters(&self, role: Role) -> Option<BTreeSet<&str>> {
        let named = || self.grants_of(role).flat_map(|grant| &grant.clusters).map(String::as_str).collect();
        (!self.grants_of(role).any(Grant::is_everywhere)).then(named)
    }

    /// A plan made from objects alone could be of any cluster, so it is for its maker and for readers of all.
    pub fn may_read_plan(&self, plan: &crate::api::pb::PlanRecord) -> bool {
        self.may(Role::Reader, &plan.cluster)
            && (!plan.cluster.is_empty() || plan.caller == self.name || self.clusters(Role::Reader).is_none())
    }
}
