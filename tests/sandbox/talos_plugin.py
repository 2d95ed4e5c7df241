"""Speaks to a plugin as the Pulumi engine does: a stand-in, or the real Talos plugin."""

import contextlib
import copy
import os
import subprocess
import sys
from pathlib import Path

import grpc
from pulumi.runtime.proto import provider_pb2, provider_pb2_grpc

from cluster.sandbox.plugin_home import PluginChoice, find_real
from cluster.sandbox.plugins.base_values import decode, encode, secret_paths
from tests.shortcuts.warm import warm


class Refusal(Exception):
    pass


def real_talos_plugin():
    """Return its path with SANDBOX_PLUGINS=real, and otherwise None."""
    is_wanted = os.environ.get("SANDBOX_PLUGINS") == PluginChoice.REAL
    return find_real("talos") if is_wanted else None


@contextlib.contextmanager
def plugin(site, name, program=None, **config):
    # The engine's address. A plugin dials it only to log.
    engine = "127.0.0.1:1"
    stand_in = [sys.executable, "-m", f"cluster.sandbox.plugins.{name}"]
    with subprocess.Popen(
        [program, engine] if program else stand_in,
        env=warm(site.environment),
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            target = f"127.0.0.1:{process.stdout.readline().strip()}"
            with grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
                yield Plugin(name, channel, config)
        finally:
            process.kill()


class Plugin:
    def __init__(self, name, channel, config):
        self._name = name
        self._stub = provider_pb2_grpc.ResourceProviderStub(channel)
        self._call(
            "Configure", provider_pb2.ConfigureRequest(args=encode(config), acceptSecrets=True)
        )

    def _call(self, method, request):
        try:
            response = getattr(self._stub, method)(request)
        except grpc.RpcError as error:
            raise Refusal(error.details()) from None
        if failures := getattr(response, "failures", None):
            raise Refusal("\n".join(failure.reason for failure in failures))
        return response

    def invoke(self, token, **arguments):
        request = provider_pb2.InvokeRequest(tok=f"{self._name}:{token}", args=encode(arguments))
        return decode(getattr(self._call("Invoke", request), "return"))

    def create(self, token, **inputs):
        return Managed(self._call, f"urn:pulumi:test::test::{self._name}:{token}::thing", inputs)


class Managed:
    """A resource, with what the state would hold of it."""

    def __init__(self, call, urn, inputs):
        self._call, self._urn, self._inputs = call, urn, encode({})
        self._inputs = self._check(inputs)
        created = call("Create", provider_pb2.CreateRequest(urn=urn, properties=self._inputs))
        self.id, self._outputs = created.id, created.properties

    @property
    def outputs(self):
        return decode(self._outputs)

    @property
    def secrets(self):
        return secret_paths(self._outputs)

    def _check(self, inputs):
        request = provider_pb2.CheckRequest(urn=self._urn, olds=self._inputs, news=encode(inputs))
        return self._call("Check", request).inputs

    def _change(self, request_type, inputs):
        olds = {"olds": self._outputs, "old_inputs": self._inputs}
        return request_type(id=self.id, urn=self._urn, news=self._check(inputs), **olds)

    def plan(self, **inputs):
        diff = self._call("Diff", self._change(provider_pb2.DiffRequest, inputs))
        return "replace" if diff.replaces else "update" if diff.diffs else "same"

    def update(self, **inputs):
        request = self._change(provider_pb2.UpdateRequest, inputs)
        self._outputs, self._inputs = self._call("Update", request).properties, request.news

    def without_output(self, key):
        """Return it as an older plugin would have stored it."""
        older = copy.copy(self)
        older._outputs = copy.deepcopy(self._outputs)
        del older._outputs[key]
        return older

    def refresh(self):
        """Whether it still exists."""
        state = {"properties": self._outputs, "inputs": self._inputs}
        found = self._call("Read", provider_pb2.ReadRequest(id=self.id, urn=self._urn, **state))
        if found.id:
            self._outputs, self._inputs = found.properties, found.inputs
        return bool(found.id)

    def delete(self):
        request = provider_pb2.DeleteRequest(id=self.id, urn=self._urn, properties=self._outputs)
        self._call("Delete", request)
