"""Config text stays text in the unit and in BIRD's config, by their own parsers."""

import shutil

import pytest

from cluster.spec.addons.haproxy import Haproxy
from tests.ingress.support import SETTINGS, needs, run, write_bundle

HOSTILE = [
    "--a=x y ; /bin/false",
    '--b=" --kubeconfig=/root/x "',
    "--c=%h %% $HOME ${HOME}",
    "--d=x\nExecStartPre=/bin/false\r\n#",
    "--e=\\",
    "--f=\\x41'é\u2028.",
]


def test_systemd_reads_each_argument_as_one_unexpanded_word(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    unit = write_bundle(tmp_path, arguments=HOSTILE) / "haproxy-ingress.service"
    unit.write_text(
        unit.read_text().replace("/usr/local/bin/haproxy-ingress-controller", "/bin/true")
    )
    result = run("systemd-analyze", "verify", unit, SYSTEMD_LOG_LEVEL="debug")
    assert f"{unit}:" not in result.stderr
    (line,) = [line for line in result.stdout.split("\n") if "Command Line:" in line]
    # systemd prints it quoted for a shell, but for its escapes of control characters.
    words = run("sh", "-c", f"printf '%s\\0' {line.partition(': ')[2]}").stdout.split("\0")[:-1]
    # It turns $$ into $ only when it starts the command.
    assert words[-len(HOSTILE) :] == [
        each.replace("$", "$$").replace("\n", "\\n").replace("\r", "\\r") for each in HOSTILE
    ]


def test_a_name_that_slipped_past_the_config_is_no_statement_to_bird(tmp_path):
    needs("bird")
    haproxy = Haproxy.model_validate(SETTINGS)
    peers = haproxy.bgp.peers
    peers['x";\ninclude "/nowhere";\n}\\'] = peers.pop("router")
    config = write_bundle(tmp_path, haproxy) / "bird.conf"
    assert run("bird", "-p", "-c", config).stderr == ""
    assert 'description "x???include???nowhere?????";' in config.read_text()
