"""Real BIRD 2 with the bundle's config, and a second one as the router, each in a namespace."""

import contextlib
import json
import subprocess

import pytest

from cluster.clients.waiting import NotYet, wait_for
from tests.ingress.support import HOST, PATH, ROUTER, needs, run, write_bundle

pytestmark = pytest.mark.sandbox

POD_ROUTES = {"10.244.9.128/26", "10.244.251.7"}
OTHER_ROUTES = {"0.0.0.0/0", "10.244.0.0/15", "10.245.0.0/26", "10.96.0.0/12", "198.51.100.0/24"}


def router_config(routes):
    announced = "".join(f"route {r if '/' in r else f'{r}/32'} blackhole;" for r in routes)
    return f"""
        router id {ROUTER};
        protocol device {{}}
        protocol static {{ ipv4; {announced} }}
        protocol bgp ingress {{
          local {ROUTER} as 64520; neighbor {HOST} as 64513; connect delay time 1;
          ipv4 {{ import all; export all; }};
        }}"""


class Machine:
    """A network namespace. It lasts until the holder's input is closed."""

    def __init__(self, stack, folder, name, *unshare):
        self.stack, self.socket = stack, folder / f"{name}.ctl"
        holder = self.start(*unshare, "sh", "-c", "echo; exec cat")
        assert holder.stdout.readline()
        self.pid = holder.pid
        self.enter = ("nsenter", "--preserve-credentials", "-U", "-n", "-t", self.pid)

    def start(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen(list(map(str, command)), env={"PATH": PATH}, **pipes)
        self.stack.enter_context(process)
        self.stack.callback(process.terminate)
        return process

    def ip(self, words):
        return run(*self.enter, "ip", *words.split()).stdout

    def start_bird(self, address, config):
        self.ip(f"address add {address}/24 dev wire")
        self.ip("link set wire up")
        self.start(*self.enter, "bird", "-f", "-c", config, "-s", self.socket)

    def birdc(self, words):
        return run("birdc", "-s", self.socket, words, check=False).stdout

    def await_routes(self, expected):
        def check():
            routes = json.loads(self.ip("-json route show proto bird"))
            if {(r["dst"], r.get("gateway")) for r in routes} != {(r, ROUTER) for r in expected}:
                raise NotYet(f"it has {routes}\n{self.birdc('show protocols all')}")

        wait_for("the routes", check, 30)


def test_the_host_installs_the_pods_routes_and_no_other(tmp_path_factory):
    needs("bird", "birdc", "ip", namespaces=True)
    folder = tmp_path_factory.mktemp("bgp")
    theirs = folder / "router.conf"
    theirs.write_text(router_config(POD_ROUTES | OTHER_ROUTES))
    with contextlib.ExitStack() as stack:
        host = Machine(stack, folder, "host", "unshare", "-rn")
        router = Machine(stack, folder, "router", *host.enter, "unshare", "-n")
        host.ip(f"link add wire type veth peer name wire netns {router.pid}")
        host.start_bird(HOST, write_bundle(folder) / "bird.conf")
        router.start_bird(ROUTER, theirs)

        host.await_routes(POD_ROUTES)
        session = host.birdc("show protocols all router_192_0_2_1")
        updates = next(line for line in session.splitlines() if "Import updates" in line)
        received, _, filtered, _, accepted = map(int, updates.split()[2:])
        assert (received, filtered, accepted) == (7, len(OTHER_ROUTES), len(POD_ROUTES))
        assert "Routes:         0 imported" in router.birdc("show protocols all ingress")

        theirs.write_text(router_config({"10.244.3.0/26"} | OTHER_ROUTES))
        router.birdc("configure")
        host.await_routes({"10.244.3.0/26"})


def test_any_valid_name_and_number_loads(tmp_path):
    needs("bird")
    names = ("cluster", "protocol", "routers", "0-a", "a" * 63)
    peers = {n: {"address": f"192.0.2.{i}", "asn": 64513 + i} for i, n in enumerate(names, 1)}
    write_bundle(tmp_path, bgp={"asn": 4_294_967_294, "peers": peers})
    assert run("bird", "-p", "-c", tmp_path / "bird.conf").stderr == ""
