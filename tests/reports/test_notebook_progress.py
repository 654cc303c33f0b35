"""Progress in a real Jupyter kernel."""

import pytest

pytestmark = pytest.mark.long

CELL = """
import os, time
import apache_beam as beam

def wait(_):
    while not os.path.exists("go"):
        time.sleep(0.02)

with beam.Pipeline(argv=["--runner=OnyxRunner", "--onyx_executors=1"]) as p:
    p | beam.Impulse() | "<b>Wait</b>" >> beam.Map(wait)
"""


def test_one_display_is_updated_until_the_job_ends(tmp_path):
    from jupyter_client.manager import KernelManager  # From the `long` extra.

    displays = []

    def hear(message):
        if "Onyx" in message["content"].get("data", {}).get("text/plain", ""):
            displays.append(message)
            if "tasks" in message["content"]["data"]["text/html"]:
                (tmp_path / "go").touch()

    manager = KernelManager(transport="ipc", ip=str(tmp_path / "kernel"))
    manager.start_kernel(cwd=tmp_path)
    client = manager.blocking_client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=60)
        reply = client.execute_interactive(CELL, output_hook=hear, timeout=120)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)

    assert reply["content"]["status"] == "ok"
    first, *later = (message["msg_type"] for message in displays)
    assert (first, set(later)) == ("display_data", {"update_display_data"})
    assert len({message["content"]["transient"]["display_id"] for message in displays}) == 1
    last = displays[-1]["content"]["data"]["text/html"]
    assert "finished in" in last
    assert "&lt;b&gt;Wait&lt;/b&gt;" in last
