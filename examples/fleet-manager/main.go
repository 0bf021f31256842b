// A fleet manager: reboots a pool of nodes, a few at a time, through Rehome.
//
//	buf generate && go run . -cluster prod -selector pool=old -- ./reboot.sh
//
// The command after the flags runs for each emptied node, with the node's name as its last argument.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"

	"google.golang.org/grpc"

	pb "example.com/fleet-manager/gen/rehome/v1"
)

var (
	server   = flag.String("server", "127.0.0.1:50051", "Rehome's address")
	cluster  = flag.String("cluster", "", "the name under which an agent mirrors the cluster")
	selector = flag.String("selector", "", "the labels of the nodes to reboot")
	atOnce   = flag.String("max-unavailable", "1", "how many nodes may be out at once, such as 3 or 10%")
)

// must ends the program on an error. An approved plan then waits for its nodes until it expires or is cancelled.
func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	flag.Parse()
	if flag.NArg() == 0 {
		log.Fatal("give the command that reboots a node")
	}
	// Beyond loopback, give TLS credentials and a bearer token here.
	connection := must(grpc.Dial(*server, grpc.WithInsecure()))
	defer connection.Close()
	ctx, planner, executor := context.Background(), pb.NewPlannerClient(connection), pb.NewExecutorClient(connection)

	plan := must(planner.PlanEvictions(ctx, &pb.PlanEvictionsRequest{
		Cluster: *cluster,
		Intent: &pb.PlanEvictionsRequest_Drain{Drain: &pb.Drain{
			Selector: *selector,
			Rolling:  &pb.Rolling{MaxUnavailable: *atOnce, Afterwards: pb.Afterwards_AFTERWARDS_REBOOTED},
		}},
	})).Plan
	fmt.Println(plan.Summary.Headline)

	// Nothing has been touched yet, so a roll that cannot finish costs nothing.
	if plan.Summary.Verdict != pb.Verdict_VERDICT_GOAL_MET {
		for _, skipped := range plan.Skipped {
			if skipped.Blocking {
				fmt.Printf("%s/%s: %s\n", skipped.Pod.Namespace, skipped.Pod.Name, skipped.Reasons[0].Message)
			}
		}
		os.Exit(3)
	}

	must(executor.ApprovePlan(ctx, &pb.ApprovePlanRequest{Id: plan.Id}))
	updates := must(executor.WatchPlan(ctx, &pb.WatchPlanRequest{Id: plan.Id}))
	for {
		update := must(updates.Recv())
		for _, node := range update.Nodes {
			if node.State == pb.NodeState_NODE_STATE_EMPTY {
				go func(name string) {
					reboot := exec.Command(flag.Arg(0), append(append([]string{}, flag.Args()[1:]...), name)...)
					os.Stdout.Write(must(reboot.CombinedOutput()))
					must(executor.ReportNodeBack(ctx, &pb.ReportNodeBackRequest{Id: plan.Id, Node: name}))
				}(node.Name)
			}
		}
		if progress := update.Progress; progress.EndTime != nil {
			fmt.Printf("%s: moved %d of %d pods. %s\n", progress.State, progress.Moved, progress.Pods, progress.Message)
			if progress.State != pb.PlanState_PLAN_STATE_SUCCEEDED {
				os.Exit(1)
			}
			return
		}
	}
}
