//! Flags and `REHOME_` variables.

use super::harness::{Site, caller, drain};

#[tokio::test]
async fn every_flag_of_the_server_and_the_agent_is_also_a_variable() {
    let site = Site::new().await;
    for command in ["serve", "agent"] {
        let help = site.run(&format!("{command} --help")).await.stdout;
        let entries: Vec<_> = help.split("\nExamples:").next().unwrap().split("\n      --").skip(1).collect();
        assert!(entries.len() > 10, "{help}");
        for entry in entries {
            let name = entry.split_whitespace().next().unwrap().to_uppercase().replace('-', "_");
            let variable = entry.split_once("REHOME_").and_then(|(_, rest)| rest.split(['=', ']']).next());
            assert_eq!(variable.map(|it| it.trim_start_matches("AGENT_")), Some(&*name), "--{entry}");
        }
    }
}

#[tokio::test]
async fn variables_set_the_server_and_a_flag_overrules_one() {
    let site = Site::new().await;
    site.admit(&[caller("ops", "planner", "*")]);
    let variables = "REHOME_LISTEN=127.0.0.1:0 REHOME_ACCESS=access.yaml REHOME_MAX_MESSAGE_SIZE=1Ki";
    // Kubernetes sets these for a Service named rehome.
    let foreign = "REHOME_PORT=tcp://127.0.0.1:1 REHOME_SERVICE_HOST=127.0.0.1";
    let server = site.start(&format!("{variables} {foreign} serve --max-message-size 1Mi")).await;
    assert!(server.plan("ops", drain("node-1")).await.is_ok() && server.plan("", drain("node-1")).await.is_err());
}

#[tokio::test]
async fn a_wrong_setting_stops_the_start_with_its_name() {
    let site = Site::new().await;
    site.admit(&[caller("ops", "planner", "*")]);
    for (words, complaint) in [
        ("serve --listen 0.0.0.0:0", "set --access"),
        ("serve --listen [::]:0 --allow-plaintext", "set --access"),
        ("serve --listen 0.0.0.0:0 --access access.yaml", "set --tls-cert"),
        ("serve --access missing.yaml", "--access missing.yaml"),
        ("serve --access cluster.json", "--access"),
        ("serve --tls-cert cluster.json", "--tls-key"),
        ("serve --tls-cert cluster.json --tls-key cluster.json", "--tls-key"),
        ("serve --max-message-size 2Gi", "--max-message-size"),
        ("serve --otlp-endpoint file:spans", "--otlp-endpoint"),
        ("REHOME_MAX_CALLS=0 serve", "REHOME_MAX_CALLS"),
        ("REHOME_SHUTDOWN_GRACE=soon serve", "REHOME_SHUTDOWN_GRACE"),
        ("REHOME_LOG_FORMAT=xml serve", "REHOME_LOG_FORMAT"),
        ("REHOME_ACESS=access.yaml serve", "did you mean REHOME_ACCESS"),
        ("REHOME_DATABASE=mysql://me:hush@/plans serve", "REHOME_DATABASE"),
    ] {
        let ran = site.run(&format!("REHOME_LISTEN=127.0.0.1:0 {words}")).await;
        assert!(ran.status == 2 && ran.stderr.contains(complaint) && !ran.stderr.contains("hush"), "{words}: {ran:?}");
    }
}
