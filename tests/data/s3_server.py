"""Ceph's S3 gateway on loopback, with its data in memory. It checks every signature."""

import select
import socket
import socketserver
import subprocess
import threading
import uuid
from contextlib import ExitStack, contextmanager, suppress

from tests.support import wait_for
from tests.support.isolation import require_isolation

ENDPOINT = "127.0.0.1:7480"
ACCESS_KEY, SECRET_KEY = "test-access-key", "test-secret-key"
_CONFIGURATION = """
[global]
fsid = {fsid}
mon host = v2:127.0.0.1:3300
public addr = 127.0.0.1
cluster addr = 127.0.0.1
auth cluster required = none
auth service required = none
auth client required = none
ms mon client mode = crc
run dir = {folder}
crash dir = {folder}
log file = {folder}/$name.log
mon cluster log file = {folder}/cluster.log
mon data = {folder}/mon
mon data avail crit = 0
paxos propose interval = 0.01
osd data = {folder}/osd
osd objectstore = memstore
osd pool default size = 1
osd pool default pg num = 1
osd crush chooseleaf type = 0
rgw data = {folder}
rgw frontends = beast endpoint={endpoint}
rgw thread pool size = 16
"""


@contextmanager
def s3_server(folder):
    require_isolation()
    configuration, osd = folder / "ceph.conf", str(uuid.uuid4())
    configuration.write_text(
        _CONFIGURATION.format(fsid=uuid.uuid4(), folder=folder, endpoint=ENDPOINT)
    )
    (folder / "osd").mkdir()

    def run(program, *arguments):
        command = [program, "-c", configuration, *arguments]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True, timeout=180)

    with ExitStack() as daemons:

        def start(program, *arguments):
            daemon = subprocess.Popen([program, "-c", configuration, "-f", *arguments])
            daemons.enter_context(daemon)
            daemons.callback(daemon.kill)

        run("ceph-mon", "--mkfs", "-i", "a")
        start("ceph-mon", "-i", "a")
        run("ceph", "osd", "new", osd)
        run("ceph-osd", "--mkfs", "-i", "0", "--osd-uuid", osd)
        start("ceph-osd", "-i", "0")
        keys = [f"--access-key={ACCESS_KEY}", f"--secret={SECRET_KEY}"]
        run("radosgw-admin", "user", "create", "--uid=test", "--display-name=test", *keys)
        start("radosgw")
        wait_for(_is_listening, 180)
        yield


def _is_listening():
    host, port = ENDPOINT.split(":")
    with socket.socket() as client:
        return client.connect_ex((host, int(port))) == 0


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(ENDPOINT.split(":")) as gateway, suppress(ConnectionError):
            other = {self.request: gateway, gateway: self.request}
            while data := (end := select.select(other, [], [])[0][0]).recv(1 << 20):
                if end is gateway:
                    self.server.sent.append(len(data))
                other[end].sendall(data)


@contextmanager
def counting_proxy():
    """Another port for the gateway. Its `sent` lists the sizes of all that the gateway sends."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay) as proxy:
        proxy.sent, proxy.daemon_threads = [], True
        threading.Thread(target=proxy.serve_forever).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
