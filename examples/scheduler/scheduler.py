"""A custom scheduler: binds the pods whose schedulerName is `example`, and has Rehome make room when there is none.

    pip install -r requirements.txt
    python -m grpc_tools.protoc -I ../../proto --python_out=. --pyi_out=. --grpc_python_out=. ../../proto/rehome/v1/*.proto
    python scheduler.py --cluster prod
"""

import argparse
import time

import grpc
from kubernetes import client, config
from rehome.v1 import executor_pb2, executor_pb2_grpc, intent_pb2, planner_pb2, planner_pb2_grpc

NAME = "example"
# Rehome predicts only for a scheduler that it has a profile for. This one places pods as the default does.
PROFILES = planner_pb2.Scheduler(names={NAME: "default"})


class Scheduler:
    def __init__(self, channel: grpc.Channel, cluster: str) -> None:
        self.planner = planner_pb2_grpc.PlannerStub(channel)
        self.executor = executor_pb2_grpc.ExecutorStub(channel)
        self.cluster = cluster

    def explain(self, pod: str) -> planner_pb2.ExplainPodResponse:
        request = planner_pb2.ExplainPodRequest(cluster=self.cluster, pod=pod, scheduler=PROFILES)
        answer: planner_pb2.ExplainPodResponse = self.planner.ExplainPod(request)
        return answer

    def free_node(self, pod: str) -> str | None:
        """The best node that the pod fits on, and that no approved plan is draining or holding for another pod."""
        for node in self.explain(pod).nodes:
            request = planner_pb2.AdmitRequest(cluster=self.cluster, node=node.name, pod=pod)
            if node.feasible and self.planner.Admit(request).admitted:
                return str(node.name)
        return None

    def make_room(self, pod: str) -> str | None:
        """Evicts the fewest pods of lower priority that will do, and returns the pod's node once they are gone."""
        plan = self.planner.PlanEvictions(planner_pb2.PlanEvictionsRequest(
            cluster=self.cluster, scheduler=PROFILES, preempt=intent_pb2.Preempt(pods=[pod]))).plan
        print(f"{pod}: {plan.summary.headline}", flush=True)
        if not plan.placements:
            return None
        self.executor.ApprovePlan(executor_pb2.ApprovePlanRequest(id=plan.id))
        list(self.executor.WatchPlan(executor_pb2.WatchPlanRequest(id=plan.id)))
        # Another scheduler may have taken the room meanwhile, unless it calls Rehome's extender.
        return self.free_node(pod)

    def schedule(self, kubernetes: client.CoreV1Api, namespace: str, name: str) -> None:
        pod = f"{namespace}/{name}"
        if node := self.free_node(pod) or self.make_room(pod):
            binding = client.V1Binding(metadata=client.V1ObjectMeta(name=name), target=client.V1ObjectReference(name=node))
            kubernetes.create_namespaced_pod_binding(name, namespace, binding, _preload_content=False)
            print(f"{pod} is bound to {node}", flush=True)
            # The next pod must not be given the same room.
            while not self.explain(pod).node:
                time.sleep(0.1)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--server", default="127.0.0.1:50051", help="Rehome's address")
    parser.add_argument("--cluster", required=True, help="the name under which an agent mirrors the cluster")
    args = parser.parse_args()
    config.load_kube_config()
    kubernetes = client.CoreV1Api()
    # Beyond loopback, use grpc.secure_channel with a bearer token.
    scheduler = Scheduler(grpc.insecure_channel(args.server), args.cluster)
    while True:
        pending = kubernetes.list_pod_for_all_namespaces(field_selector=f"spec.schedulerName={NAME},spec.nodeName=")
        queue = [(-(pod.spec.priority or 0), str(pod.metadata.namespace), str(pod.metadata.name))
                 for pod in pending.items if pod.spec and pod.metadata]
        for _, namespace, name in sorted(queue):
            try:
                scheduler.schedule(kubernetes, namespace, name)
            except (grpc.RpcError, client.ApiException) as error:
                # Rehome may not have heard of the pod yet, or the pod may be gone.
                print(f"{namespace}/{name} waits: {error}", flush=True)
        time.sleep(2)


if __name__ == "__main__":
    main()
