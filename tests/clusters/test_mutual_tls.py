"""Calls between machines, tried on loopback."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from onyx_runtime.errors import OnyxError, UnreachableError
from onyx_runtime.transport.base import Credentials
from onyx_runtime.transport.certificates import Authority
from onyx_runtime.transport.grpc_environment import GrpcEnvironment
from tests.clusters.strangers import STRANGERS, is_refused


class Executor:
    def __init__(self, credentials):
        self.calls = 0
        self.network = GrpcEnvironment(credentials)
        self.address = self.network.serve(0, "127.0.0.1", {"fetch": self._echo})

    def _echo(self, requests):
        self.calls += 1
        return requests

    def close(self):
        self.network.close()


@pytest.fixture
def authority():
    return Authority()


@pytest.fixture
def caller(authority):
    with closing(GrpcEnvironment(Credentials(tls=authority.new_identity()))) as network:
        yield network


@pytest.fixture
def executor(authority, caller):
    with closing(Executor(replace(caller.credentials, tls=authority.new_identity()))) as found:
        yield found


def test_members_exchange_messages_of_any_size(caller, executor):
    messages = [b"", b"small", bytes(5 << 20)]

    assert list(caller.call(executor.address, "fetch", messages)) == messages
    assert not is_refused("member", executor.address, caller.credentials)


@pytest.mark.parametrize("stranger", STRANGERS)
def test_a_stranger_never_reaches_a_handler(caller, executor, stranger):
    assert is_refused(stranger, executor.address, caller.credentials)
    assert executor.calls == 0


def test_a_server_of_another_job_is_sent_nothing(caller):
    theirs = replace(Authority().new_identity(), authority=caller.credentials.tls.authority)
    caller.patience_seconds = 0.3

    with closing(Executor(replace(caller.credentials, tls=theirs))) as impostor:
        with pytest.raises(OnyxError, match=f"at {impostor.address.location} has not answered"):
            list(caller.call(impostor.address, "fetch", [b"records"]))
        assert impostor.calls == 0


def test_a_call_waits_for_a_peer_until_it_is_known_to_be_gone(caller, executor):
    executor.close()

    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(list, caller.call(executor.address, "fetch", [b""]))
        with pytest.raises(TimeoutError):
            call.result(0.2)
        caller.disconnect(executor.address)
        assert isinstance(call.exception(), UnreachableError)


def test_credentials_do_not_show_themselves(caller):
    shown = repr(caller.credentials)

    assert "BEGIN" not in shown
    assert repr(caller.credentials.secret) not in shown
