"""How ranks find one another, also where a node's name resolves to loopback, as Debian's /etc/hosts has it."""

import ipaddress
import os
import socket
from contextlib import suppress
from datetime import timedelta

import torch.distributed as dist

from barnacle.errors import InputError


def meet(rank: int, size: int, timeout: timedelta) -> dist.Store:
    """Meet in the file that BARNACLE_RENDEZVOUS names, or else at MASTER_ADDR, which becomes an address for all."""
    if file := os.environ.get("BARNACLE_RENDEZVOUS"):
        return next(dist.rendezvous(file, rank, size, timeout=timeout))[0]
    name = os.environ["MASTER_ADDR"]
    try:
        store = next(dist.rendezvous("env://", rank, size, timeout=timeout))[0]
    except dist.DistError as error:
        seen_as = f"{name}, which is {address_of(name) or 'unknown'} on {socket.gethostname()}"
        raise InputError(f"rank {rank} could not meet the others at {seen_as}: {error}") from error
    if rank == size - 1:  # the leader may know itself only as loopback; the last rank is on another node, if any is
        store.set("leader_address", address_of(name) or name)
    leader = os.environ["MASTER_ADDR"] = store.get("leader_address").decode()
    # Gloo tells its peers to call whatever this node's name resolves to here. NCCL passes over loopback by itself.
    if not (os.environ.get("GLOO_SOCKET_IFNAME") or names_a_node(socket.gethostname())) and names_a_node(leader):
        os.environ["GLOO_SOCKET_IFNAME"] = _interface_towards(leader)
    return store


def address_of(name: str) -> str | None:
    """IPv4 where the name has both."""
    try:
        addresses = socket.getaddrinfo(name, None)
    except socket.gaierror:
        return None
    return str(min(addresses, key=lambda entry: entry[0] != socket.AF_INET)[4][0])


def names_a_node(name: str) -> bool:
    """Whether the name resolves, here, to an address that other nodes could use."""
    address = address_of(name)
    return address is not None and not ipaddress.ip_address(address).is_loopback


def _interface_towards(address: str) -> str:
    import psutil

    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((address, int(os.environ["MASTER_PORT"])))  # UDP: it picks the route, and sends nothing
        for interface, entries in psutil.net_if_addrs().items():
            if any(entry.address == probe.getsockname()[0] for entry in entries):
                return interface
    raise InputError(
        f"this node's name, {socket.gethostname()}, resolves to loopback or not at all, and no interface was found "
        f"that leads to {address}; export GLOO_SOCKET_IFNAME in the site's setup"
    )
