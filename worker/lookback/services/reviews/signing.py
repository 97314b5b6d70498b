"""PAdES signatures, by pyHanko. Only a sign-off imports this module.

There is no timestamp authority and no revocation data, so signing makes no network request.
"""

import io
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from asn1crypto import keys, x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, pkcs12
from cryptography.x509 import load_pem_x509_certificates
from pyhanko.pdf_utils.incremental_writer import IncrementalPdfFileWriter
from pyhanko.pdf_utils.writer import BasePdfFileWriter
from pyhanko.sign import fields, signers
from pyhanko.sign.signers.constants import ESIC_EXTENSION_1
from pyhanko_certvalidator.registry import SimpleCertificateStore

from lookback.errors import ServiceError
from lookback.settings import SigningCredentials

_SIGNING_KEY_USAGES = ("digital_signature", "non_repudiation")


@dataclass(frozen=True)
class SignedPdf:
    pdf: bytes
    certificate_subject: str


class _PdfASigner(signers.PdfSigner):
    def register_extensions(self, pdf_out: BasePdfFileWriter, *, md_algorithm: str) -> None:
        """Declare only PAdES. For an ECDSA key, pyHanko would declare PDF 2.0, but PDF/A-3 is based on PDF 1.7."""
        pdf_out.register_extension(ESIC_EXTENSION_1)


def append_signature(pdf: bytes, credentials: SigningCredentials, *, actor: str, role: str, now: datetime) -> SignedPdf:
    """Return `pdf` with an invisible signature appended as an incremental update, which keeps the original bytes."""
    signer = _load_signer(credentials, now)
    metadata = signers.PdfSignatureMetadata(
        field_name=role,
        name=actor,
        reason=f"Signed off as {role} by {actor}",
        subfilter=fields.SigSeedSubFilter.PADES,
    )
    output = _PdfASigner(metadata, signer).sign_pdf(IncrementalPdfFileWriter(io.BytesIO(pdf)))
    assert signer.signing_cert is not None
    return SignedPdf(output.getvalue(), signer.signing_cert.subject.human_friendly)


def _load_signer(credentials: SigningCredentials, now: datetime) -> signers.SimpleSigner:
    passphrase = credentials.passphrase.encode() if credentials.passphrase else None
    try:
        certificate_data = Path(credentials.certificate_path).read_bytes()
        if credentials.key_path:
            key = serialization.load_pem_private_key(Path(credentials.key_path).read_bytes(), passphrase)
            certificate, *chain = load_pem_x509_certificates(certificate_data)
        else:
            stored_key, stored_certificate, chain = pkcs12.load_key_and_certificates(certificate_data, passphrase)
            if stored_key is None or stored_certificate is None:
                raise ServiceError("LOOKBACK_SIGNING_CERTIFICATE must contain a certificate and its private key.")
            key, certificate = stored_key, stored_certificate
    except OSError as error:
        raise ServiceError(f"Cannot read the signing credentials in {error.filename}: {error.strerror}.") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ServiceError(
            "Cannot load the signing credentials. LOOKBACK_SIGNING_CERTIFICATE must be a PKCS #12 file, or a PEM file "
            "with its key in LOOKBACK_SIGNING_KEY. Set LOOKBACK_SIGNING_PASSPHRASE only if the key is encrypted."
        ) from None
    if key.public_key() != certificate.public_key():
        raise ServiceError(
            "LOOKBACK_SIGNING_KEY is not the key of the first certificate in LOOKBACK_SIGNING_CERTIFICATE."
        )
    if not certificate.not_valid_before_utc <= now <= certificate.not_valid_after_utc:
        raise ServiceError(
            f"LOOKBACK_SIGNING_CERTIFICATE is valid only from {certificate.not_valid_before_utc:%Y-%m-%d} to "
            f"{certificate.not_valid_after_utc:%Y-%m-%d}."
        )
    certificates = [x509.Certificate.load(item.public_bytes(Encoding.DER)) for item in (certificate, *chain)]
    if not isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
        raise ServiceError("LOOKBACK_SIGNING_CERTIFICATE must have an RSA or ECDSA key. EdDSA requires PDF 2.0.")
    # pyHanko checks the key usage only with a validation context, which also requires trust roots.
    if (usage := certificates[0].key_usage_value) is not None and usage.native.isdisjoint(_SIGNING_KEY_USAGES):
        raise ServiceError("LOOKBACK_SIGNING_CERTIFICATE must have the key usage digitalSignature or nonRepudiation.")
    key_data = key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, serialization.NoEncryption())
    return signers.SimpleSigner(
        certificates[0], keys.PrivateKeyInfo.load(key_data), SimpleCertificateStore.from_certs(certificates)
    )
