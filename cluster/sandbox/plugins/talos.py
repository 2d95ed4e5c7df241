"""Stands in for pulumi-talos 0.8.1, dangerous habits included."""

from collections.abc import Mapping
from typing import Any

from cluster.sandbox.plugins.base import Function, Props, Provider, Resource
from cluster.sandbox.plugins.base_server import serve
from cluster.sandbox.plugins.talos_configuration import ClientConfiguration, MachineConfiguration
from cluster.sandbox.plugins.talos_machine import Bootstrap, ConfigurationApply, Kubeconfig
from cluster.sandbox.plugins.talos_schematic import Schematic
from cluster.sandbox.plugins.talos_secrets import Secrets


class Talos(Provider[Props]):
    sdk = "pulumiverse_talos"
    resources: Mapping[str, type[Resource[Any]]] = {
        "talos:cluster/kubeconfig:Kubeconfig": Kubeconfig,
        "talos:imageFactory/schematic:Schematic": Schematic,
        "talos:machine/bootstrap:Bootstrap": Bootstrap,
        "talos:machine/configurationApply:ConfigurationApply": ConfigurationApply,
        "talos:machine/secrets:Secrets": Secrets,
    }
    functions: Mapping[str, type[Function[Any]]] = {
        "talos:client/getConfiguration:getConfiguration": ClientConfiguration,
        "talos:machine/getConfiguration:getConfiguration": MachineConfiguration,
    }

    def configure(self, config: Props) -> Props:
        return config


if __name__ == "__main__":
    serve(Talos())
