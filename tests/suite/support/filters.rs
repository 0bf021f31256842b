//! The scheduler's filters, written plainly and slowly, for the JSON of the builders. It shares no code with the planner.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Cluster, entries, pod_name, text};

/// A pod, and the node that it is on.
pub type Resident<'a> = (&'a Value, &'a str);

impl Cluster {
    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> + Clone {
        self.items.iter().filter(move |item| item["kind"] == kind)
    }

    pub fn pod(&self, name: &str) -> &Value {
        self.all("Pod").find(|pod| pod_name(&pod["metadata"]) == name).unwrap()
    }

    pub fn residents(&self) -> Vec<Resident<'_>> {
        self.all("Pod").filter_map(|pod| Some((pod, pod["spec"]["nodeName"].as_str()?))).collect()
    }

    /// The first filter that keeps `pod` off `node`, if any.
    pub fn obstacle(&self, pod: &Value, node: &str, residents: &[Resident]) -> Option<&'static str> {
        self.lack_of_room(pod, node, residents).or_else(|| self.wrong_company(pod, node, residents))
    }

    /// The filters that more residents can only make worse.
    pub fn lack_of_room(&self, pod: &Value, node: &str, residents: &[Resident]) -> Option<&'static str> {
        let neighbours = || residents.iter().filter(|(_, home)| *home == node).map(|(other, _)| *other);
        let (spec, allocatable) = (&self.node(node)["spec"], &self.node(node)["status"]["allocatable"]);
        let tolerated = |taint: &Value| {
            taint["effect"] == "PreferNoSchedule"
                || entries(&pod["spec"]["tolerations"]).iter().any(|toleration| toleration["key"] == taint["key"])
        };
        let overfills = |resource: &String| {
            let asked = |pod: &Value| amount(&requests(pod)[resource]);
            asked(pod) > 0 && asked(pod) + neighbours().map(asked).sum::<i64>() > amount(&allocatable[resource])
        };
        let shuns = |owner: &Value, other: &Value, home: &str| {
            terms(owner, "podAntiAffinity")
                .iter()
                .any(|term| selects(term, owner, other) && self.near(term, node, home))
        };
        [
            (spec["unschedulable"] == true, "cordon"),
            (!entries(&spec["taints"]).iter().all(tolerated), "taint"),
            (!self.is_selected(pod, node), "node selector"),
            (requests(pod).as_object().unwrap().keys().any(overfills), "resources"),
            (neighbours().any(|other| ports(other).any(|port| ports(pod).any(|own| own == port))), "host port"),
            (residents.iter().any(|(other, home)| shuns(pod, other, home) || shuns(other, pod, home)), "anti-affinity"),
        ]
        .into_iter()
        .find_map(|(fails, filter)| fails.then_some(filter))
    }

    /// The filters that depend on who else is where, in both directions. Terminating pods are not to be counted.
    pub fn wrong_company(&self, pod: &Value, node: &str, residents: &[Resident]) -> Option<&'static str> {
        let wanted = terms(pod, "podAffinity");
        let is_friend = |other: &Value| wanted.iter().all(|term| selects(term, pod, other));
        let friends = || residents.iter().filter(|(other, _)| is_friend(other));
        let is_first = friends().next().is_none() && is_friend(pod);
        if !is_first && !wanted.iter().all(|term| friends().any(|(_, home)| self.near(term, node, home))) {
            return Some("affinity");
        }
        let is_skewed = |rule: &Value| {
            let names = self.all("Node").map(|node| text(&node["metadata"]["name"]));
            let mut counts = BTreeMap::new();
            for name in names.filter(|name| self.is_selected(pod, name)) {
                let here = residents.iter().filter(|(other, home)| *home == name && selects(rule, pod, other));
                *counts.entry(text(self.domain(rule, name))).or_insert(0) += here.count() as i64;
            }
            let after = counts[text(self.domain(rule, node))] + i64::from(selects(rule, pod, pod));
            after - counts.values().min().unwrap() > rule["maxSkew"].as_i64().unwrap()
        };
        let rules = entries(&pod["spec"]["topologySpreadConstraints"]).iter();
        rules.filter(|rule| rule["whenUnsatisfiable"] == "DoNotSchedule").any(is_skewed).then_some("spread")
    }

    fn node(&self, name: &str) -> &Value {
        self.all("Node").find(|node| node["metadata"]["name"] == name).unwrap_or_else(|| panic!("no node {name:?}"))
    }

    fn is_selected(&self, pod: &Value, node: &str) -> bool {
        has_labels(self.node(node), &pod["spec"]["nodeSelector"])
    }

    fn domain(&self, term: &Value, node: &str) -> &Value {
        &self.node(node)["metadata"]["labels"][text(&term["topologyKey"])]
    }

    fn near(&self, term: &Value, one: &str, other: &str) -> bool {
        !self.domain(term, one).is_null() && self.domain(term, one) == self.domain(term, other)
    }
}

pub fn has_labels(object: &Value, wanted: &Value) -> bool {
    wanted.as_object().into_iter().flatten().all(|(key, value)| object["metadata"]["labels"][key] == *value)
}

fn selects(term: &Value, owner: &Value, other: &Value) -> bool {
    owner["metadata"]["namespace"] == other["metadata"]["namespace"]
        && has_labels(other, &term["labelSelector"]["matchLabels"])
}

fn terms<'a>(pod: &'a Value, rule: &str) -> &'a [Value] {
    entries(&pod["spec"]["affinity"][rule]["requiredDuringSchedulingIgnoredDuringExecution"])
}

fn requests(pod: &Value) -> &Value {
    &pod["spec"]["containers"][0]["resources"]["requests"]
}

fn ports(pod: &Value) -> impl Iterator<Item = &Value> {
    entries(&pod["spec"]["containers"][0]["ports"]).iter().map(|port| &port["hostPort"])
}

/// The builders write each resource in one unit.
fn amount(quantity: &Value) -> i64 {
    text(quantity).trim_end_matches(char::is_alphabetic).parse().unwrap_or(0)
}
