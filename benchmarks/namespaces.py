"""Machines made of Linux namespaces, joined by a virtual cable and with no route out.

A starting Ray head probes cloud metadata addresses and a public DNS server, so Ray is only ever started in
these. The tests use them too.
"""

import os
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

_TOKEN = secrets.token_hex(32)
_KINDS = ["--net", "--mount", "--uts"]
_AS_ROOT = [] if os.geteuid() == 0 else ["--map-root-user"]


def unavailable():
    """Why machines cannot be made here, or None."""
    if missing := [program for program in ("unshare", "nsenter", "ip") if not shutil.which(program)]:
        return f"needs {' and '.join(missing)} (util-linux and iproute2)"
    trial = ["unshare", *_AS_ROOT, *_KINDS, "--pid", "--fork", "--mount-proc", "ip", "link", "add", "type", "veth"]
    done = subprocess.run(trial, capture_output=True, text=True)
    return f"needs leave to make network namespaces ({done.stderr.strip()})" if done.returncode else None


class Machine:
    """Its own network, processes and /dev/shm. Closing it ends everything in it, as a power cut would."""

    def __init__(self, name, host, beside=None):
        self.name, self.host = name, host
        # Without root, the second machine must be of the first one's user namespace to be wired to it.
        prefix = [*beside.enter("--user"), "unshare"] if beside and _AS_ROOT else ["unshare", *_AS_ROOT]
        self._holder = subprocess.Popen(
            [*prefix, *_KINDS, "--pid", "--kill-child", "--mount-proc", "sh", "-c", "echo; read _"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._holder.stdout.readline()
        self.pid = psutil.Process(self._holder.pid).children()[0].pid
        self.shell(f"hostname {name} && ip link set lo up && mount -t tmpfs none /dev/shm && mkdir /dev/shm/ray")

    def enter(self, *kinds):
        kinds = kinds or [*_KINDS, "--pid", *["--user"] * bool(_AS_ROOT)]
        return ["nsenter", f"--target={self.pid}", "--preserve-credentials", *kinds]

    def command(self, *words):
        variables = ["RAY_TMPDIR=/dev/shm/ray", f"RAY_AUTH_TOKEN={_TOKEN}", "RAY_USAGE_STATS_ENABLED=0"]
        return [*self.enter(), "env", f"--chdir={Path.cwd()}", *variables, *map(str, words)]

    def shell(self, line):
        subprocess.run(self.command("sh", "-ec", line), check=True)

    def start_ray(self, *options, python=sys.executable):
        start = [Path(python).with_name("ray"), "start", f"--node-ip-address={self.host}", "--disable-usage-stats"]
        done = subprocess.run(self.command(*start, *options), capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"Ray did not start on {self.name}:\n{done.stdout}{done.stderr}")

    def link(self, state):
        """`down` cuts the cable, and `up` mends it."""
        self.shell(f"ip link set cable {state}")

    def processes(self):
        """The command lines of all that runs in it."""
        mine, lines = Path(f"/proc/{self.pid}/ns/pid").readlink(), []
        for process in psutil.process_iter():
            try:
                if Path(f"/proc/{process.pid}/ns/pid").readlink() == mine:
                    lines.append(" ".join(process.cmdline()))
            except (OSError, psutil.Error):
                continue
        return lines

    def close(self):
        self._holder.stdin.close()
        self._holder.stdout.close()
        self._holder.wait()


@contextmanager
def machines(count):
    """One machine, or two on a cable. One alone still gets an address, since Ray will not use loopback."""
    with ExitStack() as cleanup:
        made = []
        for i, name in enumerate(("first", "second")[:count]):
            made.append(Machine(name, f"10.77.0.{i + 1}", made[0] if made else None))
            # Held open, or the end of one machine would take the other's end of the cable with it.
            cleanup.enter_context(Path(f"/proc/{made[-1].pid}/ns/net").open("rb"))
            cleanup.callback(made[-1].close)
        far = f"name cable netns {made[1].pid}" if count == 2 else "name loose"
        wiring = f"ip link add cable type veth peer {far}"
        subprocess.run([*made[0].enter("--net", *["--user"] * bool(_AS_ROOT)), *wiring.split()], check=True)
        for machine in made:
            machine.shell(f"ip address add {machine.host}/24 dev cable && ip link set cable up")
        yield made


def start_head(machine, cpus, *options, python=sys.executable):
    """Returns the cluster's address."""
    machine.start_ray(
        "--head", "--port=6379", f"--num-cpus={cpus}", "--include-dashboard=false", *options, python=python
    )
    return f"{machine.host}:6379"
