//! The command behaves as kubectl's users expect, and prints cluster data as text.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Cluster, Folder, app};

fn shop() -> Folder {
    let cluster = Cluster::of(["worker-1", "worker-2"]).with(app("web", 1.0).namespace("shop").on(["worker-1"; 2]));
    let cluster = cluster.with(app("new", 1.0).namespace("shop").pending(1));
    Folder::new().file("c.json", cluster.list().to_string())
}

fn answer(folder: &Folder, words: &str) -> Value {
    folder.run(&format!("{words} --snapshot c.json --now 2027-01-01T00:00:00Z -o json")).json()
}

#[test]
fn names_may_be_written_as_for_kubectl() {
    let folder = shop();
    for (long, short) in [
        ("explain --pod shop/web-0", "explain web-0 -n shop"),
        ("explain --pod shop/web-0", "--namespace=shop explain pod/web-0"),
        (
            "plan scale-down --replicas 1 --workload Deployment/shop/web",
            "-n shop plan scale-down deploy/web --replicas=1",
        ),
        ("plan preempt --pod shop/new-0", "plan preempt new-0 -nshop"),
        ("plan drain --node worker-1", "plan drain node/worker-1"),
        ("plan drain --node worker-1", "plan drain -l kubernetes.io/hostname=worker-1"),
        ("plan taints --node worker-1 --add a:NoExecute", "plan taints worker-1 --add a:NoExecute"),
        ("plan pressure --node worker-1 --signal pid", "plan pressure worker-1 --signal pid"),
        ("shutdown --node worker-1 --grace-period 1m", "shutdown worker-1 --grace-period 1m"),
    ] {
        assert_eq!(answer(&folder, long), answer(&folder, short), "{short}");
    }
}

#[test]
fn a_slip_gets_the_nearest_match_and_an_idle_flag_is_refused() {
    let folder = shop();
    for (words, hint) in [
        ("plan drain wroker-1", r#"did you mean "worker-1""#),
        ("check worker1", r#"did you mean "worker-1""#),
        ("explain shop/wbe-0", r#"did you mean "shop/web-0""#),
        ("explain web-0", r#"did you mean "shop/web-0""#),
        ("plan scale-down deploy/web --replicas 1", r#"did you mean "shop/web""#),
        ("explain shop/web-0 -n other", "is not in --namespace other"),
        ("-n shop plan consolidate", "unexpected argument '-n'"),
        ("--context prod check", "cannot be used with"),
        ("check -o html", "only a plan"),
    ] {
        let answer = folder.run(&format!("{words} --snapshot c.json"));
        assert!(answer.complaint().contains(hint), "{words}: {answer:?}");
    }
}

#[test]
fn yaml_is_the_json_and_wide_adds_columns() {
    let (folder, drain) = (shop(), "plan drain worker-1");
    let print =
        |format| folder.run(&format!("{drain} --snapshot c.json --now 2027-01-01T00:00:00Z -o {format}")).stdout;
    assert_eq!(serde_saphyr::from_str::<Value>(&print("yaml")).unwrap(), answer(&folder, drain));
    for more in ["Deployment shop/web", "20% -> 0%"] {
        assert!(print("wide").contains(more) && !print("table").contains(more), "{more}");
    }
}

#[test]
fn control_characters_and_markup_stay_text_in_every_format() {
    let odd = "\u{1b}[2J\u{7}\u{7f}\u{9b}\u{202e}\r<img src=x>";
    let picky = app(&format!("a{odd}"), 1.0).on(["n1"]).spec(json!({"nodeSelector": {"disk": odd}}));
    let folder = Folder::new().file("c.json", Cluster::of(["n1", "n2"]).with(picky).list().to_string());
    let print = |words: &str| folder.run(&format!("{words} --snapshot c.json --now 2027-01-01T00:00:00Z"));
    let formats = ["table", "wide", "json", "yaml", "html"].map(|format| format!("plan drain n1 -o {format}"));
    let saved = ["json", "yaml"].map(|format| folder.run(&format!("snapshot --snapshot c.json -o {format}")));
    for answer in formats.iter().map(|words| print(words)).chain([print("check")]).chain(saved) {
        assert!(answer.stdout.contains("[2J"), "{answer:?}");
        assert!(!answer.stdout.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'), "{answer:?}");
    }
    assert!(!print(&formats[4]).stdout.contains("<img"));
    assert_eq!(serde_saphyr::from_str::<Value>(&print(&formats[3]).stdout).unwrap(), print(&formats[2]).json());
}

#[test]
fn colour_is_only_for_those_who_want_it() {
    let folder = shop();
    let is_coloured = |variables: &[(&str, &str)]| {
        folder
            .command("check --snapshot c.json")
            .envs(variables.iter().copied())
            .output()
            .unwrap()
            .stdout
            .contains(&0x1b)
    };
    assert!(!is_coloured(&[]));
    assert!(is_coloured(&[("CLICOLOR_FORCE", "1")]));
    assert!(!is_coloured(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]));
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let folder = shop();
    for words in ["plan drain worker-1 --snapshot c.json", "snapshot --snapshot c.json", "completion bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = folder.command(words).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]), "{words}");
    }
}

#[test]
fn it_runs_as_a_plugin_and_completes_in_each_shell() {
    let folder = shop();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_rehome"), folder.path("kubectl-rehome")).unwrap();
    let help = std::process::Command::new(folder.path("kubectl-rehome")).args(["check", "-h"]).output().unwrap();
    assert!(String::from_utf8_lossy(&help.stdout).contains("Usage: kubectl rehome check"));
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(folder.run(&format!("completion {shell}")).stdout.contains("delete-emptydir-data"), "{shell}");
    }
}
