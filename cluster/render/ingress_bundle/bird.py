"""BIRD 2 on the ingress host: it learns the pods' routes, and nothing else."""

import re
from ipaddress import IPv4Address, IPv4Network

from cluster.spec.addons.bgp import Bgp, Peer


def bird_config(address: IPv4Address, bgp: Bgp, pods: IPv4Network) -> str:
    common = f"""\
router id {address};
log syslog {{ info, remote, warning, error, auth, fatal, bug }};

protocol device {{}}

protocol kernel {{
  ipv4 {{
    import none;
    export where source = RTS_BGP;
  }};
  merge paths on;
}}

template bgp routers {{
  local {address} as {bgp.asn};
  direct;
  ipv4 {{
    import where net ~ [ {pods}+ ];
    export none;
  }};
}}
"""
    return common + "".join(_session(name, peer) for name, peer in sorted(bgp.peers.items()))


def _session(name: str, peer: Peer) -> str:
    # A peer's name may be a keyword or too long for a symbol, and BIRD's strings have no escapes.
    symbol = f"router_{str(peer.address).replace('.', '_')}"
    description = re.sub(r"[^a-z0-9-]", "?", name)
    return f"""
protocol bgp {symbol} from routers {{
  description "{description}";
  neighbor {peer.address} as {peer.asn};
}}
"""
