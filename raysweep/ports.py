"""Ports on this machine's loopback, for servers and tunnels that we start."""

import socket
import subprocess
import time
from typing import Any


def free_port(wanted: int = 0) -> int:
    """`wanted`, or with 0 any free port. Raises OSError if it is taken."""
    with socket.create_server(("127.0.0.1", wanted)) as probe:
        return probe.getsockname()[1]


def comes_to_listen(process: subprocess.Popen[Any], port: int) -> bool:
    """Waits until the port accepts connections, or until the process has ended."""
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return True
        time.sleep(0.1)
    return False
