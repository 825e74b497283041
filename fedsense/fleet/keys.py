"""A fleet's certificate authority, its server's certificate, and a key for each device."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedsense.fleet.plan import is_ip_address

VALID_YEARS = 10
PEM = serialization.Encoding.PEM


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def _certificate(
    subject: str, issuer: str, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    is_authority, now = key is signer, datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True, key_cert_sign=is_authority, crl_sign=is_authority, content_commitment=False,
        key_encipherment=False, data_encipherment=False, key_agreement=False, encipher_only=False,
        decipher_only=False,
    )  # fmt: skip
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]))
        .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, issuer)]))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # devices' clocks lag
        .not_valid_after(now + timedelta(days=365 * VALID_YEARS))
        .add_extension(
            x509.BasicConstraints(ca=is_authority, path_length=0 if is_authority else None), critical=True
        )
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
    )


def server_certificates(host: str) -> dict[str, bytes]:
    """Return the content of ca.crt, ca.key, server.pem and server.key.

    The certificate covers loopback too.
    """
    authority, server, issuer = _new_key(), _new_key(), "fedsense fleet CA"
    names = [
        x509.IPAddress(ipaddress.ip_address(name)) if is_ip_address(name) else x509.DNSName(name)
        for name in dict.fromkeys((host, "localhost", "127.0.0.1", "::1"))
    ]
    leaf = (
        _certificate("fedsense SuperLink", issuer, server, authority)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    plain = (PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return {
        "ca.crt": _certificate(issuer, issuer, authority, authority)
        .sign(authority, hashes.SHA384())
        .public_bytes(PEM),
        "ca.key": authority.private_bytes(*plain),
        "server.pem": leaf.sign(authority, hashes.SHA384()).public_bytes(PEM),
        "server.key": server.private_bytes(*plain),
    }


def node_key_pair() -> tuple[bytes, bytes]:
    """Return a private and a public key, in the OpenSSH form that Flower takes."""
    key = _new_key()
    private = key.private_bytes(PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption())
    return private, key.public_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    ) + b"\n"
