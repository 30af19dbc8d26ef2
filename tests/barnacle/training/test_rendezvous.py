"""Two nodes, each a network namespace with a name and an /etc/hosts of its own, joined by a virtual cable."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
from support import environment, run

pytestmark = pytest.mark.skipif(not os.environ.get("SLURM_TEST_DIR"), reason="needs root and iproute2, as in .ci/run")
ADDRESSES = {"first": "10.0.0.1", "second": "10.0.0.2"}
RANK = """
from barnacle.training.world import join_world
with join_world() as world:
    print(world.gather(world.leader_host))
"""


def test_nodes_whose_names_are_loopback_to_themselves_connect(tmp_path):
    spaces = [f"barnacle-{os.getpid()}-{name}" for name in ADDRESSES]
    with ExitStack() as stack:
        for space in spaces:
            run("ip", "netns", "add", space)
            stack.callback(run, "ip", "netns", "delete", space)
        run("ip", "-n", spaces[0], "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", spaces[1])
        ranks = []
        for rank, (space, name) in enumerate(zip(spaces, ADDRESSES, strict=True)):
            run("ip", "-n", space, "address", "add", f"{ADDRESSES[name]}/24", "dev", "cable")
            for link in ("lo", "cable"):
                run("ip", "-n", space, "link", "set", link, "up")
            hosts = ADDRESSES | {name: "127.0.1.1", "localhost": "127.0.0.1"}
            (tmp_path / name).write_text("".join(f"{address} {host}\n" for host, address in hosts.items()))
            setup = 'hostname "$0" && mount --bind "$1" /etc/hosts && exec "$2" -c "$3"'
            node = ["nsenter", f"--net=/run/netns/{space}", "unshare", "--uts", "--mount", "sh", "-c", setup]
            meeting = {"MASTER_ADDR": "first", "MASTER_PORT": "29500", "WORLD_SIZE": "2", "RANK": str(rank)}
            env = environment(**meeting, GLOO_SOCKET_IFNAME="", CUDA_VISIBLE_DEVICES="")
            command = [*node, name, tmp_path / name, sys.executable, RANK]
            ranks.append(stack.enter_context(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)))
            stack.callback(ranks[-1].kill)
        assert [each.communicate(timeout=100)[0] for each in ranks] == ["['10.0.0.1', '10.0.0.1']\n"] * 2
