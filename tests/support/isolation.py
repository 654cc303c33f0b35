"""Keeping Ray and the S3 server inside the namespaces that `scripts/test-ray` makes."""

import os

NOT_ISOLATED = "This test starts Ray or an S3 server. Run it with scripts/test-ray."


def is_isolated():
    return bool(os.environ.get("ONYX_TESTS_ISOLATED"))


def require_isolation():
    """Raises outside the namespaces, which stops a test that lacks the `ray` marker."""
    if not is_isolated():
        raise RuntimeError(NOT_ISOLATED)
