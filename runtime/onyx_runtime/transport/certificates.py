"""A certificate authority that lasts for one job, and is never written down."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from onyx_runtime.protocol.lifecycle import TlsIdentity
from onyx_runtime.transport.base import MEMBER_NAME

_PEM = serialization.Encoding.PEM
# Long, so as not to refuse a long job or a node with a bad clock. The authority ends with the job.
_VALIDITY = timedelta(days=3650)


def new_key_pair() -> tuple[bytes, bytes]:
    """A new private key and its public key, as PEM. Only the public one leaves its machine."""
    key = ec.generate_private_key(ec.SECP256R1())
    private = key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    public = key.public_key().public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    return private, public


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.certificate = self._issue("onyx-job", self._key.public_key(), is_authority=True)

    def certify(self, public_key: bytes) -> bytes:
        key = serialization.load_pem_public_key(public_key)
        assert isinstance(key, ec.EllipticCurvePublicKey)
        return self._issue(MEMBER_NAME, key, is_authority=False)

    def new_identity(self) -> TlsIdentity:
        private, public = new_key_pair()
        return TlsIdentity(self.certificate, self.certify(public), private)

    def _issue(self, name: str, key: ec.EllipticCurvePublicKey, is_authority: bool) -> bytes:
        now = datetime.now(UTC)
        return (
            x509.CertificateBuilder()
            .subject_name(_named(name))
            .issuer_name(_named("onyx-job"))
            .public_key(key)
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - _VALIDITY)
            .not_valid_after(now + _VALIDITY)
            .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
            .sign(self._key, hashes.SHA256())
            .public_bytes(_PEM)
        )


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
