//! The ledger's promises, against a toy cluster whose watch lags and whose agent loses claims and reports at random.

use std::collections::{BTreeMap, VecDeque};

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use rehome::{
    api::{
        Question,
        pb::{self, AuditKind, Outcome, object_change::Change, plan_evictions_request::Intent, step::Action},
    },
    ledger::{LEASE, Order, Run, State, Turn},
};
use serde_json::{Value, json};

use crate::support::{Cluster, NOW, app, is_going, is_ready, seeded, text};

const APPS: [&str; 3] = ["a", "b", "c"];
const REPLICAS: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Event {
    Claim,
    Act,
    Report,
    Sync,
    Kubelet,
    Wait,
    LoseClaim,
    LoseReport,
    /// The server starts afresh from a checkpoint.
    Restart,
}

/// With these alone, everything finishes.
const FAIR: [Event; 5] = [Event::Claim, Event::Act, Event::Report, Event::Sync, Event::Kubelet];
const FAULTS: [Event; 4] = [Event::Wait, Event::LoseClaim, Event::LoseReport, Event::Restart];

#[derive(Default)]
struct Toy {
    now: Timestamp,
    state: State,
    /// Another replica, which only follows the log.
    follower: State,
    trail: Vec<pb::AuditEvent>,
    /// The cluster as it is, by name.
    objects: BTreeMap<String, Value>,
    unsynced: VecDeque<pb::ObjectChange>,
    claims: VecDeque<(Timestamp, pb::Step)>,
    reports: VecDeque<pb::StepReport>,
    evicted: Vec<String>,
}

impl Toy {
    fn of(cluster: Cluster) -> Self {
        let mut toy = Self { now: NOW.parse().unwrap(), ..Self::default() };
        cluster.items.into_iter().for_each(|object| toy.put(object));
        toy.repeat(Event::Sync, toy.unsynced.len());
        toy
    }

    fn repeat(&mut self, event: Event, times: usize) {
        (0..times).for_each(|_| self.happen(event));
    }

    fn turn<T>(&mut self, job: impl FnOnce(&mut Turn) -> T) -> T {
        let mut turn = Turn::new(&self.state, self.now);
        let answer = job(&mut turn);
        turn.settle(true);
        let (state, effects) = turn.finish();
        effects.record.inspect(|record| self.follower.follow(state.revision, record).unwrap());
        self.trail.extend(effects.events);
        self.state = state;
        answer
    }

    fn tell(&mut self, object: &Value, change: Change) {
        let [api_version, kind] = ["apiVersion", "kind"].map(|field| text(&object[field]).into());
        self.unsynced.push_back(pb::ObjectChange { api_version, kind, change: Some(change) });
    }

    fn put(&mut self, object: Value) {
        self.tell(&object, Change::Put(object.to_string().into()));
        self.objects.insert(text(&object["metadata"]["name"]).into(), object);
    }

    fn drain(&mut self, id: &str, nodes: [&str; 2]) {
        let intent = Some(Intent::Drain(pb::Drain { nodes: nodes.map(String::from).into(), ..Default::default() }));
        let request = pb::PlanEvictionsRequest { intent, ..Default::default() };
        let (plan, steps) = request.answer(&self.state.world(self.now, "drain")).unwrap();
        let body = pb::GetPlanResponse { plan: Some(plan), request: Some(request), ..Default::default() };
        let order = Order::new(&self.state.view, &body, &steps).unwrap();
        let run = Run::new(&pb::PlanRecord { id: id.into(), ..Default::default() }, order);
        self.turn(|turn| turn.approve(run, "me", Some(SignedDuration::from_hours(24)))).unwrap();
    }

    fn evict(&mut self, name: &str) {
        let (mut old, mut new) = (self.objects[name].clone(), self.objects[name].clone());
        old["metadata"]["deletionTimestamp"] = NOW.into();
        (new["metadata"]["name"], new["metadata"]["uid"]) =
            (json!(format!("{name}-new")), json!(format!("{name}-new")));
        (new["spec"]["nodeName"], new["status"]["conditions"][0]["status"]) = (json!("spare"), json!("False"));
        [old, new].into_iter().for_each(|pod| self.put(pod));
        self.evicted.push(name.into());
    }

    fn act(&mut self, step: pb::Step) {
        let is_there = |toy: &Self, pod: &pb::PodRef| toy.objects.get(&pod.name).is_some_and(|pod| !is_going(pod));
        let outcome = match step.action.unwrap() {
            Action::Remove(pb::RemovePod { pod: Some(pod), .. }) if is_there(self, &pod) => {
                self.evict(&pod.name);
                Outcome::Done
            }
            Action::Read(pod) if is_there(self, &pod) => Outcome::Done,
            Action::Mark(mark) => {
                let mut node = self.objects[&mark.target.unwrap().name].clone();
                node["spec"]["unschedulable"] = true.into();
                self.put(node);
                Outcome::Done
            }
            _ => Outcome::Gone,
        };
        self.reports.push_back(pb::StepReport { claim: step.claim, outcome: outcome.into(), ..Default::default() });
    }

    fn pods(&self) -> impl Iterator<Item = &Value> + Clone {
        self.objects.values().filter(|object| object["kind"] == "Pod")
    }

    fn run_kubelet(&mut self) {
        let Some(mut pod) = self.pods().find(|pod| !is_ready(pod)).cloned() else { return };
        if is_going(&pod) {
            let name = text(&pod["metadata"]["name"]).to_owned();
            self.objects.remove(&name);
            return self.tell(&pod, Change::Delete(pb::ObjectName { namespace: "default".into(), name }));
        }
        pod["status"]["conditions"][0]["status"] = "True".into();
        self.put(pod);
    }

    fn happen(&mut self, event: Event) {
        match event {
            Event::Claim => {
                let (end, steps) = (self.now + LEASE, self.turn(|turn| turn.claim("agent")));
                self.claims.extend(steps.into_iter().map(|step| (end, step)));
            }
            Event::Act => {
                self.claims.pop_front().filter(|(end, _)| self.now < *end).map_or((), |(_, step)| self.act(step))
            }
            Event::Report => self.reports.pop_front().map_or((), |report| self.turn(|turn| turn.report(&report))),
            Event::Sync => self.unsynced.pop_front().map_or((), |change| self.turn(|turn| turn.observe(vec![change]))),
            Event::Kubelet => self.run_kubelet(),
            Event::Wait => self.now += LEASE / 2,
            Event::LoseClaim => drop(self.claims.pop_front()),
            Event::LoseReport => drop(self.reports.pop_front()),
            Event::Restart => {
                let old = std::mem::take(&mut self.state);
                self.state.follow(old.revision, &serde_json::to_vec(&old.checkpoint()).unwrap()).unwrap();
            }
        }
    }

    fn check(&self, cap: u32) {
        let moving = APPS.map(|name| {
            let pods = self.pods().filter(|pod| pod["metadata"]["labels"]["app"] == name);
            let ready = pods.clone().filter(|pod| is_ready(pod)).count();
            assert!(ready > 0, "{name} is down");
            (REPLICAS - ready).max(pods.filter(|pod| is_going(pod)).count())
        });
        assert!(moving.iter().sum::<usize>() <= cap as usize, "{moving:?} are in flight");
    }
}

/// The number of steps in each of the first claims of a drain. In one round, the first report is a refusal.
fn batches(refused_in: Option<usize>) -> Vec<usize> {
    let apps = (0..16).map(|at| app(&format!("app{at}"), 0.1).on(["n1", "spare"]));
    let mut toy = Toy::of(apps.fold(Cluster::of(["n1", "n2", "spare"]), Cluster::with));
    toy.drain("plan", ["n1", "n2"]);
    let round = |round| {
        toy.happen(Event::Claim);
        let size = toy.claims.len();
        if refused_in == Some(round) {
            let claim = toy.claims.pop_front().unwrap().1.claim;
            toy.reports.push_back(pb::StepReport { claim, outcome: Outcome::Refused.into(), ..Default::default() });
        }
        [Event::Act, Event::Report, Event::Sync].into_iter().for_each(|event| toy.repeat(event, 2 * size));
        size
    };
    (0..5).map(round).collect()
}

#[test]
fn after_the_cordons_batches_double_until_one_has_a_failure() {
    assert_eq!(batches(None), [2, 1, 2, 4, 8]);
    assert_eq!(batches(Some(2)), [2, 1, 2, 2, 2]);
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![5 => prop::sample::select(&FAIR[..]), 1 => prop::sample::select(&FAULTS[..])];
    prop::collection::vec(event, 0..400)
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn overlapping_plans_keep_the_cap_and_evict_each_pod_once_whatever_is_lost(cap in 1..6_u32, events in events()) {
        let nodes = Cluster::of(["n1", "n2", "n3", "spare"]);
        let cluster = APPS.iter().fold(nodes, |cluster, name| cluster.with(app(name, 1.0).on(["n1", "n2", "n3"])));
        let mut toy = Toy::of(cluster);
        let in_flight = Some(pb::Caps { total: Some(cap), ..Default::default() });
        let wait_limit = Some(pbjson_types::Duration { seconds: 86_400, nanos: 0 });
        let budgets = Some(pb::Budgets { in_flight, wait_limit, ..Default::default() });
        toy.turn(|turn| turn.set_budgets(&pb::SetBudgetsRequest { budgets, ..Default::default() }, "me")).unwrap();
        toy.drain("first", ["n1", "n2"]);
        toy.drain("second", ["n2", "n3"]);

        let fair = FAIR.repeat(10).into_iter().chain([Event::Wait]).cycle().take(5000);
        for event in events.into_iter().chain(fair) {
            if toy.state.ledger.runs().next().is_some() {
                toy.happen(event);
                toy.check(cap);
            }
        }

        let of_kind = |kind| toy.trail.iter().filter(move |event| event.kind() == kind);
        prop_assert_eq!(of_kind(AuditKind::PlanEnded).map(|event| &event.cause).collect_vec(), ["SUCCEEDED"; 2]);
        let recorded = of_kind(AuditKind::Evicted).map(|event| &event.pod.as_ref().unwrap().name).sorted().collect_vec();
        prop_assert_eq!(&recorded, &toy.evicted.iter().sorted().collect_vec());
        prop_assert_eq!(recorded.into_iter().dedup().count(), APPS.len() * REPLICAS);
        prop_assert_eq!(json!(toy.follower.ledger), json!(toy.state.ledger));
    }
}
