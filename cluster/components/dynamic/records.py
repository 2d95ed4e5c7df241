"""Facts that the state keeps for later runs."""

import pulumi
from pulumi import dynamic

from cluster.components.dynamic.base import Converging, Props
from cluster.plan import records
from cluster.state.names import DYNAMIC_MODULE, Dynamic


class RecordProvider(Converging):
    def outputs(self, inputs: Props) -> Props:
        return {"facts": inputs["facts"]}


class Record(dynamic.Resource, module=DYNAMIC_MODULE, name=Dynamic.RECORD):
    def __init__(
        self, name: str, record: records.ClusterRecord, opts: pulumi.ResourceOptions
    ) -> None:
        super().__init__(RecordProvider(), name, {"facts": record.stored()}, opts)


class NodeRecord(dynamic.Resource, module=DYNAMIC_MODULE, name=Dynamic.NODE_RECORD):
    def __init__(self, name: str, record: records.NodeRecord, opts: pulumi.ResourceOptions) -> None:
        super().__init__(RecordProvider(), name, {"facts": record.stored()}, opts)
