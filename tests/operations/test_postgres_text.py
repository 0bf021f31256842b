"""Postgres refuses some text that SQLite takes. A caller who sends it must not look like an outage."""

from __future__ import annotations

import secrets
import unittest
from typing import Any

from client import METHODS, Code, Refused
from fault_rig import CLUSTER, Rig


class Text(unittest.TestCase):
    def test_a_nul_or_more_than_an_index_holds_in_any_field_is_the_callers_fault(self) -> None:
        rig = self.enterContext(Rig())
        client = rig.client(rig.replica(rig.database(rig.postgres)))
        manifest = b'{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}}'
        valid = {"cluster": CLUSTER, "agent": "a", "manifest": manifest, "node": "n", "drain": {"nodes": ["n"]}}
        methods = {name: each for name, each in METHODS.items() if each.full_name.startswith("rehome.")}
        for name, method in methods.items():
            fields = method.input_type.fields_by_name
            rest = {key: value for key, value in valid.items() if key in fields}
            for field in (each for each in fields.values() if each.type == each.TYPE_STRING):
                for text in ("a\0/b", "a/b/\0", "1/\0", secrets.token_hex(20_000)):
                    # A cluster whose agent has been silent is UNAVAILABLE too.
                    client.call("SyncCluster", cluster=CLUSTER, agent="a")
                    request: dict[str, Any] = rest | {field.name: [text] if field.is_repeated else text}
                    try:
                        client.call(name, **request)
                    except Refused as refusal:
                        with self.subTest(name, field=field.name, text=text[:9]):
                            self.assertNotIn(refusal.code, (Code.UNAVAILABLE, Code.INTERNAL, Code.UNKNOWN), refusal)
