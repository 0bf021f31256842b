"""The image's files, the compose file and the chart, as far as they can be checked without a container engine."""

from __future__ import annotations

import json
import os
import subprocess
import unittest
from pathlib import Path

from fault_rig import CLUSTER, Rig, await_mirror
from kubelab import Lab, Object, wait_until
from processes import REHOME, ROOT, Process, Replica

SERVER = "image.repository=rehome,server.databaseSecret=database,server.accessSecret=access"
AGENT = f"agent.enabled=true,agent.cluster={CLUSTER}"
RELEASES = {
    "both": f"{SERVER},server.tlsSecret=tls,{AGENT},agent.tokenSecret=token,agent.serverCaSecret=tls",
    "mesh": f"{SERVER},server.allowPlaintext=true,server.env.REHOME_MAX_RATE=5000000",
    "mutual": f"{SERVER},server.tlsSecret=tls,server.clientCaSecret=tls",
    "remote": f"image.repository=rehome,server.enabled=false,{AGENT},agent.roles.delete=true,"
    "agent.server=rehome.example:443,agent.certificateSecret=tls",
}


def run(*command: str | Path, **variables: str) -> str:
    ran = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)
    if ran.returncode or "Warning" in ran.stderr:
        raise RuntimeError(f"{command[0]}: {ran.stdout}{ran.stderr}")
    return ran.stdout


class Deployment(unittest.TestCase):
    def setUp(self) -> None:
        self.rig = self.enterContext(Rig())

    def test_the_composed_server_runs_from_the_images_files_alone_as_its_user(self) -> None:
        with self.assertRaisesRegex(RuntimeError, "set it in .env"):
            run("docker-compose", "--env-file=/dev/null", "config")
        token, postgres = self.rig.tokens["admin"], self.rig.postgres
        composed = json.loads(
            run("docker-compose", "config", "--format=json", POSTGRES_PASSWORD="sesame", ADMIN_TOKEN=token)
        )
        services = composed["services"]
        self.assertEqual({port["host_ip"] for each in services.values() for port in each.get("ports", [])}, {"127.0.0.1"})
        postgres.sql("postgres", f"ALTER USER rehome PASSWORD '{services['postgres']['environment']['POSTGRES_PASSWORD']}'")
        (postgres.folder / "pg_hba.conf").write_text("local all all scram-sha-256\n")
        postgres.kill()
        postgres.revive()

        image = self.rig.home / "image"
        run("deploy/image-root.sh", REHOME, image)
        (image / "access.yaml").write_text(composed["configs"]["access"]["content"])
        here = {"REHOME_DATABASE": self.rig.database(postgres), "REHOME_LISTEN": "127.0.0.1:0", "PATH": "/usr/local/bin"}
        inside = ["/usr/sbin/chroot", "--userspec=65532:65532", str(image)]
        server = Replica(
            self.rig.home / "server.log", [*inside, "rehome", "serve"], env=services["rehome"]["environment"] | here
        )
        self.rig.callback(server.kill)
        server.await_readiness()
        check = [word.replace("50051", str(server.port)) for word in services["rehome"]["healthcheck"]["test"][1:]]
        run(*inside, *check, PATH="/usr/local/bin")
        self.assertEqual(self.rig.client(server).call("ListPlans"), {})

    def test_the_chart_names_what_is_missing(self) -> None:
        for values, missing in [
            (SERVER, "server.tlsSecret"),
            (f"{RELEASES['mesh']},{AGENT}", "agent.tokenSecret"),
            (f"{RELEASES['remote']},agent.server=", "agent.server"),
        ]:
            with self.assertRaisesRegex(RuntimeError, missing):
                run("helm", "template", "deploy", "--set", values)

    def test_the_chart_applies_as_restricted_and_its_agent_reaches_its_server(self) -> None:
        lab = Lab(self.rig.home / "lab")
        self.rig.callback(lab.down)
        lab.up()
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        lab.call("POST", "/api/v1/namespaces", {"metadata": {"name": "rehome", "labels": labels}})
        for name, values in RELEASES.items():
            run("helm", "lint", "--strict", "deploy", "--set", values)
            manifest = self.rig.write("chart.yaml", run("helm", "template", name, "deploy", "-n", "rehome", "--set", values))
            run("kubectl", f"--kubeconfig={lab.kubeconfig}", "apply", "--server-side", "-f", manifest)

        secrets = self.rig.home / "secrets"
        for folder in ("tls", "access", "token"):
            (secrets / folder).mkdir(parents=True)
        run(
            "openssl",
            "req",
            "-x509",
            "-newkey=rsa:2048",
            "-nodes",
            "-subj=/CN=rehome",
            "-addext=subjectAltName=IP:127.0.0.1",
            "-addext=basicConstraints=CA:FALSE",
            "-keyout",
            secrets / "tls/tls.key",
            "-out",
            secrets / "tls/tls.crt",
        )
        (secrets / "tls/ca.crt").symlink_to("tls.crt")
        (secrets / "access/access.yaml").symlink_to(self.rig.access)
        (secrets / "token/token").write_text(self.rig.tokens["agent"])
        database = str(self.rig.home / "rehome.db")

        words, env = container(lab, "both-server", secrets)
        server = Replica(
            self.rig.home / "server.log", words, env=env | {"REHOME_DATABASE": database, "REHOME_LISTEN": "127.0.0.1:0"}
        )
        self.rig.callback(server.kill)
        wait_until(lambda: server.port > 0, "the chart's server", 120)
        words, env = container(lab, "both-agent", secrets)
        self.assertEqual(env["REHOME_SERVER"], "https://both-server.rehome.svc:50051")
        config = json.loads(lab.kubeconfig.read_text())
        issued = lab.call("POST", "/api/v1/namespaces/rehome/serviceaccounts/both-agent/token", {"spec": {}})[1]
        config["users"][0]["user"]["token"] = issued["status"]["token"]
        env |= {
            "REHOME_SERVER": f"https://127.0.0.1:{server.port}",
            "KUBECONFIG": str(self.rig.write("agent.json", json.dumps(config))),
        }
        self.rig.callback(Process(self.rig.home / "agent.log", words, env=env).kill)
        await_mirror(self.rig.client(self.rig.replica(database)))


def container(lab: Lab, deployment: str, secrets: Path) -> tuple[list[str], Object]:
    """A Deployment's command and variables, with each mounted Secret as a folder under `secrets`."""
    pod = lab.call("GET", f"/apis/apps/v1/namespaces/rehome/deployments/{deployment}")[1]["spec"]["template"]["spec"]
    own, volumes = pod["containers"][0], {volume["name"]: volume["secret"]["secretName"] for volume in pod["volumes"]}
    folders = {mount["mountPath"]: secrets / volumes[mount["name"]] for mount in own["volumeMounts"]}

    def here(value: str) -> str:
        folder, _, name = value.rpartition("/")
        return str(folders[folder] / name) if folder in folders else value

    return [REHOME, *own["args"]], {each["name"]: here(each.get("value", "")) for each in own["env"]}
