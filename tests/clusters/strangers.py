"""Clients that lack a job's TLS identity, calling one of its executors."""

import grpc

from onyx_runtime.transport.base import MEMBER_NAME
from onyx_runtime.transport.certificates import Authority

STRANGERS = ("without TLS", "without a certificate", "of another job")


def is_refused(stranger, address, credentials):
    """True if the executor refuses this caller's connection.

    The caller has every other credential of the job, so only its certificate can be the cause.
    """
    options = [("grpc.ssl_target_name_override", MEMBER_NAME), ("grpc.enable_http_proxy", 0)]
    identity = {"of another job": Authority().new_identity(), "member": credentials.tls}
    pair = [identity[stranger].key, identity[stranger].certificate] if stranger in identity else []
    tls = grpc.ssl_channel_credentials(credentials.tls.authority, *pair)
    if stranger == "without TLS":
        channel = grpc.insecure_channel(address.location, options)
    else:
        channel = grpc.secure_channel(address.location, tls, options)
    proof = [("onyx-proof", credentials.proof("caller", address.executor))]
    with channel:
        try:
            list(channel.stream_stream("/onyx.Executor/fetch")(iter([]), 60, proof))
        except grpc.RpcError as error:
            return error.code() is grpc.StatusCode.UNAVAILABLE
    return False
