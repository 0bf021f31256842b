//! What the ledger adds to rebalancing, on a clock that the test turns: rounds, backoff, and second thoughts.

use jiff::{SignedDuration, Timestamp};
use rehome::{
    api::{
        Question,
        pb::{self, RoundOutcome, object_change::Change, plan_evictions_request::Intent, step::Action},
        time,
    },
    cluster,
    ledger::{Order, PLANNING_LEASE, Round, Run, State, Turn},
};
use serde_json::{Value, json};

use super::{cooling, one_day, policy};
use crate::support::{Cluster, NOW, app, text};

const MINUTE: SignedDuration = SignedDuration::from_mins(1);

/// A mirrored cluster. The test plays its agent and its scheduler.
struct Mirror {
    state: State,
    now: Timestamp,
    cluster: Cluster,
}

fn rebalancing(plugins: &[(&str, Value)]) -> pb::Rebalance {
    pb::Rebalance { policy: policy(plugins).to_string(), steer: Some(false) }
}

fn stored(approve: bool) -> pb::StoredPolicy {
    let (rebalance, interval) = (Some(rebalancing(&[cooling()])), Some(time::duration(MINUTE)));
    pb::StoredPolicy { rebalance, interval, approve, ..Default::default() }
}

impl Mirror {
    fn of(cluster: Cluster) -> Self {
        let mut state = State::default();
        state.view.load(cluster::read(cluster.list().to_string().as_bytes()).unwrap()).unwrap();
        Self { state, now: NOW.parse().unwrap(), cluster }
    }

    /// `n1` is hot, and `api-0` can cool it.
    fn hot() -> Self {
        Self::of(Cluster::of(["n1", "n2"]).with(app("load", 6.0).pinned("n1")).with(app("api", 2.0).on(["n1"])))
    }

    /// The state goes on from the log, as another replica's does.
    fn write<T>(&mut self, job: impl FnOnce(&mut Turn) -> T) -> T {
        let mut turn = Turn::new(&self.state, self.now);
        turn.settle(true);
        let answer = job(&mut turn);
        turn.settle(true);
        if let Some(record) = turn.finish().1.record {
            self.state.follow(self.state.revision + 1, &record).unwrap();
        }
        answer
    }

    fn round_after(&mut self, wait: SignedDuration) -> Option<Round> {
        self.now += wait;
        self.write(|turn| turn.start_round(None))
    }

    fn rounds(&self) -> Vec<(RoundOutcome, String)> {
        let rounds = self.state.ledger.describe_policy().unwrap().rounds;
        rounds.into_iter().map(|round| (round.outcome(), round.message)).collect()
    }

    fn plan(&self, intent: Intent) -> (pb::Plan, Run) {
        let world = self.state.world(self.now, (&intent).into());
        let request = pb::PlanEvictionsRequest { intent: Some(intent), ..Default::default() };
        let (plan, steps) = request.answer(&world).unwrap();
        let body = pb::GetPlanResponse { plan: Some(plan.clone()), request: Some(request), ..Default::default() };
        let record = pb::PlanRecord { id: format!("at-{}", self.state.revision), ..Default::default() };
        (plan, Run::new(&record, Order::new(&world.view, &body, &steps).unwrap()))
    }

    fn approve(&mut self, intent: Intent) -> pb::Plan {
        let (plan, run) = self.plan(intent);
        self.write(|turn| turn.approve(run, "me", None)).unwrap();
        plan
    }

    /// Evicts what is handed out, and gives the pods' names.
    fn evict(&mut self) -> Vec<String> {
        let steps = self.write(|turn| turn.claim("agent"));
        let evict = |pb::Step { claim, action, .. }| {
            let Some(Action::Remove(removal)) = action else { panic!("{action:?} is no eviction") };
            self.write(|turn| {
                turn.report(&pb::StepReport { claim, outcome: pb::Outcome::Done.into(), ..Default::default() })
            });
            removal.pod.unwrap().name
        };
        steps.into_iter().map(evict).collect()
    }

    /// Puts a ready successor of the same name on a node.
    fn land(&mut self, name: &str, node: &str) {
        let pod =
            self.cluster.items.iter_mut().find(|it| it["kind"] == "Pod" && it["metadata"]["name"] == name).unwrap();
        pod["metadata"]["uid"] = json!(format!("{}+", text(&pod["metadata"]["uid"])));
        pod["spec"]["nodeName"] = json!(node);
        let change = Some(Change::Put(pod.to_string().into()));
        self.write(|turn| {
            turn.observe(vec![pb::ObjectChange { api_version: "v1".into(), kind: "Pod".into(), change }])
        });
    }

    fn is_backed_off(&self) -> bool {
        let (plan, _) = self.plan(Intent::Rebalance(rebalancing(&[cooling(), one_day()])));
        serde_json::to_string(&plan.skipped).unwrap().contains("BACKOFF")
    }
}

#[test]
fn a_round_starts_once_in_each_interval() {
    let mut mirror = Mirror::hot();
    mirror.write(|turn| turn.set_policy(Some(stored(false)), "me"));
    let first = mirror.round_after(SignedDuration::ZERO).unwrap();
    mirror.write(|turn| turn.end_round(first.start, RoundOutcome::Planned, "one", ""));
    assert!(mirror.round_after(MINUTE / 2).is_none());
    mirror.write(|turn| turn.set_policy(Some(stored(false)), "me"));
    assert!(mirror.round_after(SignedDuration::ZERO).is_none(), "storing the same policy keeps the schedule");

    let late = mirror.round_after(60 * MINUTE).unwrap();
    mirror.write(|turn| turn.end_round(late.start, RoundOutcome::Planned, "two", ""));
    assert!(mirror.round_after(SignedDuration::ZERO).is_none(), "missed rounds are not made up for");
    assert_eq!(mirror.rounds().len(), 2);

    mirror.write(|turn| turn.set_policy(None, "me"));
    assert!(mirror.round_after(60 * MINUTE).is_none());
}

#[test]
fn rounds_go_on_after_a_replica_dies_planning_one() {
    let mut mirror = Mirror::hot();
    mirror.write(|turn| turn.set_policy(Some(stored(true)), "me"));
    let lost = mirror.round_after(SignedDuration::ZERO).unwrap();
    assert!(mirror.round_after(MINUTE).is_none());
    assert!(mirror.round_after(PLANNING_LEASE).is_some());
    let outcomes: Vec<_> = mirror.rounds().into_iter().map(|(outcome, _)| outcome).collect();
    assert_eq!(outcomes, [RoundOutcome::Planning, RoundOutcome::Skipped, RoundOutcome::Failed]);
    assert_eq!(mirror.write(|turn| turn.cause_to_withhold(&lost)).unwrap(), "it took too long to plan");
}

#[test]
fn a_round_gives_way_to_a_running_rebalance_or_drain() {
    let drain = pb::Drain { nodes: vec!["n2".into()], ..Default::default() };
    for intent in [Intent::Rebalance(rebalancing(&[cooling()])), Intent::Drain(drain)] {
        let mut mirror = Mirror::hot();
        mirror.write(|turn| turn.set_policy(Some(stored(true)), "me"));
        let round = mirror.round_after(SignedDuration::ZERO).unwrap();
        assert_eq!(mirror.write(|turn| turn.cause_to_withhold(&round)), None);
        mirror.approve(intent);
        let cause = mirror.write(|turn| turn.cause_to_withhold(&round)).unwrap();
        assert!(cause.ends_with("is still running"));

        mirror.write(|turn| turn.end_round(round.start, RoundOutcome::Planned, "one", ""));
        assert!(mirror.round_after(MINUTE).or(mirror.round_after(MINUTE)).is_none());
        assert_eq!(mirror.rounds(), [(RoundOutcome::Skipped, cause), (RoundOutcome::Planned, String::new())]);
    }
}

#[test]
fn a_plan_is_not_approved_for_a_policy_that_has_since_changed() {
    for successor in [None, Some(stored(false))] {
        let mut mirror = Mirror::hot();
        mirror.write(|turn| turn.set_policy(Some(stored(true)), "me"));
        let round = mirror.round_after(SignedDuration::ZERO).unwrap();
        mirror.write(|turn| turn.set_policy(successor, "me"));
        assert!(mirror.write(|turn| turn.cause_to_withhold(&round)).unwrap().contains("changed or deleted"));
    }
}

#[test]
fn a_policy_that_no_round_could_plan_is_refused() {
    let refusal = |policy: pb::StoredPolicy| policy.checked().unwrap_err().to_string();
    assert!(refusal(pb::StoredPolicy { interval: None, ..stored(true) }).contains("policy.interval"));
    assert!(refusal(pb::StoredPolicy { rebalance: None, ..stored(true) }).contains("policy.rebalance"));
    let rebalance = Some(rebalancing(&[("PodLifetime", json!({}))]));
    assert!(refusal(pb::StoredPolicy { rebalance, ..stored(true) }).contains("PodLifeTime"));
}

#[test]
fn what_came_beside_a_policy_is_not_stored() {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"token": "not-for-planners"}});
    let rebalance =
        Some(pb::Rebalance { policy: format!("---\n{secret}\n---\n{}", policy(&[cooling()])), steer: None });
    let kept = pb::StoredPolicy { rebalance, ..stored(true) }.checked().unwrap().rebalance.unwrap().policy;
    assert_eq!(serde_json::from_str::<Value>(&kept).unwrap(), policy(&[cooling()]));
}

#[test]
fn a_workload_that_comes_back_rests_longer_each_time() {
    let mut mirror = Mirror::hot();
    for minutes in [10, 20, 40] {
        mirror.approve(Intent::Rebalance(rebalancing(&[cooling()])));
        assert_eq!(mirror.evict(), ["api-0"]);
        mirror.land("api-0", "n1");
        mirror.now += (minutes - 1) * MINUTE;
        assert!(mirror.is_backed_off());
        mirror.now += MINUTE;
        assert!(!mirror.is_backed_off());
    }
}

#[test]
fn a_return_that_was_foreseen_is_not_held_against_a_workload() {
    let mut mirror = Mirror::of(Cluster::of(["n1", "n2"]).with(app("api", 1.0).pinned("n1")));
    mirror.approve(Intent::Rebalance(rebalancing(&[one_day()])));
    assert_eq!(mirror.evict(), ["api-0"]);
    mirror.land("api-0", "n1");
    assert!(!mirror.is_backed_off());
}

/// `a` and `b` are to go from two hot nodes to `n3` and `n4`. Then `n4` fills up, so both would go to `n3`.
#[test]
fn a_step_with_no_gain_for_now_waits_for_the_moves_in_flight() {
    for (landing, evicted) in [("n2", vec!["b-0"]), ("n3", vec![])] {
        let cluster = (Cluster::of(["n1", "n2", "n3", "n4", "n5"]).with(app("a", 4.0).on(["n1"])))
            .with(app("b", 4.0).on(["n5"]))
            .with(app("load", 4.0).pinned("n1"))
            .with(app("more", 4.0).pinned("n5"))
            .with(app("half", 5.0).pinned("n2"))
            .with(app("late", 5.0).pending(1));
        let mut mirror = Mirror::of(cluster);
        assert_eq!(mirror.approve(Intent::Rebalance(rebalancing(&[cooling()]))).evictions.len(), 2);
        assert_eq!(mirror.evict(), ["a-0"]);
        mirror.land("late-0", "n4");
        assert!(mirror.evict().is_empty());
        mirror.land("a-0", landing);
        mirror.now += MINUTE;
        assert_eq!(mirror.evict(), evicted);
        assert_eq!(mirror.state.ledger.runs().count(), evicted.len(), "with nothing in flight, the step is dropped");
    }
}

#[test]
fn a_replica_is_not_sent_to_the_node_that_another_has_just_left() {
    for (load_goes_to, evicted) in [("n1", vec!["api-1"]), ("n4", vec![])] {
        let loads = Cluster::of(["n1", "n2", "n3", "n4"]).with(app("load", 6.0).pinned("n1"));
        let mut mirror = Mirror::of(loads.with(app("more", 6.0).pinned("n2")).with(app("api", 2.0).on(["n1", "n2"])));
        mirror.approve(Intent::Rebalance(rebalancing(&[cooling()])));
        assert_eq!(mirror.evict(), ["api-0"]);
        mirror.land("api-0", "n3");
        mirror.land("load-0", load_goes_to);
        assert_eq!(mirror.evict(), evicted);
    }
}

#[test]
fn an_old_pod_that_would_now_come_back_waits_for_the_moves_in_flight_and_then_goes() {
    let cluster = Cluster::of(["n1", "n2", "n3", "n4"]).with(app("a", 1.0).on(["n1"])).with(app("b", 1.0).on(["n2"]));
    let mut mirror = Mirror::of(cluster.with(app("late", 5.0).pending(3)));
    mirror.approve(Intent::Rebalance(rebalancing(&[one_day()])));
    assert_eq!(mirror.evict(), ["a-0"]);
    for (pod, node) in [("late-0", "n1"), ("late-1", "n3"), ("late-2", "n4")] {
        mirror.land(pod, node);
    }
    assert!(mirror.evict().is_empty());
    mirror.land("a-0", "n3");
    mirror.now += MINUTE;
    assert_eq!(mirror.evict(), ["b-0"]);
}
