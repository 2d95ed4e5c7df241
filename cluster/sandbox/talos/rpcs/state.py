"""COSI's Get, List and Watch."""

from grpclib import GRPCError, Status

from cluster.sandbox.talos import api_pb2 as api
from cluster.sandbox.talos.resources import list_resources
from cluster.sandbox.talos.rpcs.call import ADMIN, Call, Replies

_Event = api.WatchResponse.Event


async def get(call: Call, request: api.GetRequest) -> Replies:
    found = _by_id(call, request.namespace, request.type).get(request.id)
    if found is None:
        pointer = f"{request.type}({request.namespace}/{request.id}@undefined)"
        raise GRPCError(Status.NOT_FOUND, f"resource {pointer} doesn't exist")
    yield api.ResourceResponse(resource=found)


async def list_all(call: Call, request: api.ListRequest) -> Replies:
    for resource in _by_id(call, request.namespace, request.type).values():
        yield api.ResourceResponse(resource=resource)


async def watch(call: Call, request: api.WatchRequest) -> Replies:
    """Clients wait for an empty first message."""

    def sample() -> dict[str, api.Resource]:
        found = _by_id(call, request.namespace, request.type)
        return {id_: each for id_, each in found.items() if request.id in ("", id_)}

    def marker(change: "api.WatchResponse.Change") -> api.WatchResponse:
        metadata = api.Resource.Metadata(
            namespace=request.namespace,
            type=request.type,
            id=request.id,
            version="undefined",
            phase="running",
        )
        resource = api.Resource(metadata=metadata, spec=api.Resource.Spec())
        return api.WatchResponse(events=[_Event(resource=resource, change=change)])

    present = sample()
    known = {} if request.id or request.options.bootstrap_contents else present
    owed = marker(api.WatchResponse.BOOTSTRAPPED) if request.options.bootstrap_contents else None
    yield api.WatchResponse()
    if request.id and not present:
        yield marker(api.WatchResponse.DESTROYED)
    async for current in call.node.journal.follow(sample):
        if events := _changes(known, current):
            yield api.WatchResponse(events=events)
        if owed:
            yield owed
        known, owed = current, None


def _changes(old: dict[str, api.Resource], new: dict[str, api.Resource]) -> list[_Event]:
    gone = [_Event(resource=old[id_], change="DESTROYED") for id_ in old if id_ not in new]
    return gone + [
        _Event(resource=each, old=old.get(id_), change="UPDATED" if id_ in old else "CREATED")
        for id_, each in new.items()
        if each != old.get(id_)
    ]


def _by_id(call: Call, namespace: str, type_: str) -> dict[str, api.Resource]:
    found = list_resources(call.node, namespace, type_, bool(call.roles & ADMIN))
    return {each.metadata.id: each for each in found}
