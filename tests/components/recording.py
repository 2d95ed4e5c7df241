"""Runs components under Pulumi's mocks, and keeps the options that those drop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pulumi
from google.protobuf.json_format import MessageToDict
from pulumi.runtime import mocks
from pulumi.runtime.stack import wait_for_rpcs

from cluster.components.cluster import TalosCluster
from tests.support import TOKENS

SECRET_MARK = "4dabf18193072939515e22adb298388d"
CONFIG = "version: v1alpha1\nmachine:\n    token: planted-config\n"
KUBECONFIG = "clusters: [{cluster: {server: 'https://old:6443'}}]\nusers: [planted-kubeconfig]\n"


def pair(name):
    return {"cert": f"{name}-cert", "key": f"planted-{name}-key"}


def secret(value):
    return {SECRET_MARK: "1b47061264138c4ac30d75fd1eb44270", "value": value}


OUTPUTS = {
    "talos:machine/secrets:Secrets": {
        "clientConfiguration": secret(
            {"caCertificate": "ca", "clientCertificate": "crt", "clientKey": "planted-client-key"}
        ),
        "machineSecrets": secret(
            {
                "certs": {
                    **{name: pair(name) for name in ("etcd", "k8s", "k8sAggregator", "os")},
                    "k8sServiceaccount": {"key": "planted-account-key"},
                },
                "cluster": {"id": "id", "secret": "planted-cluster"},
                "secrets": {
                    "bootstrapToken": "planted-1",
                    "secretboxEncryptionSecret": "planted-2",
                },
                "trustdinfo": {"token": "planted-3"},
            }
        ),
    },
    "talos:cluster/kubeconfig:Kubeconfig": {"kubeconfigRaw": KUBECONFIG},
}
RESULTS = {
    "talos:machine/getConfiguration:getConfiguration": {"machineConfiguration": CONFIG},
    "talos:client/getConfiguration:getConfiguration": {"talosConfig": "planted-talosconfig"},
}


@dataclass
class Declared:
    urn: str
    request: object

    @property
    def inputs(self):
        return MessageToDict(self.request.object)

    @property
    def after(self):
        return {urn.rpartition("::")[2] for urn in self.request.dependencies}


class Recording(pulumi.runtime.Mocks):
    def __init__(self):
        self.resources, self.calls = {}, []

    def new_resource(self, args):
        return f"{args.name}-id", {**args.inputs, **OUTPUTS.get(args.typ, {})}

    def call(self, args):
        self.calls.append(args)
        return RESULTS[args.token]

    def __getitem__(self, name):
        return self.resources[name]

    def of_type(self, suffix):
        return {n: each for n, each in self.resources.items() if each.request.type.endswith(suffix)}

    def all_before(self, name):
        direct = self[name].after & self.resources.keys()
        return direct.union(*map(self.all_before, direct))


class RecordingMonitor(mocks.MockMonitor):
    def RegisterResource(self, request):  # noqa: N802
        response = super().RegisterResource(request)
        if request.custom:
            assert request.name not in self.mocks.resources
            self.mocks.resources[request.name] = Declared(response.urn, request)
        return response


def declare(plan):
    recording = Recording()

    async def run():
        pulumi.runtime.settings.set_root_resource(None)
        pulumi.runtime.set_mocks(recording, preview=False, monitor=RecordingMonitor(recording))
        cluster = TalosCluster("cluster", plan, TOKENS)
        # The SDK's own wait takes quadratic time, so it gets only to raise what went wrong.
        while pending := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(pending)
        await wait_for_rpcs()
        recording.kubeconfig = await cluster.kubeconfig.future()
        recording.outputs_are_secret = [
            await each.is_secret() for each in (cluster.kubeconfig, cluster.talosconfig)
        ]

    # Each resource records the call stack, and pytest's is deep.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, run()).result()
    return recording
