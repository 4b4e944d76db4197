"""DTLS for FFmpeg's WHIP muxer, by the GnuTLS that PyAV brings.

FFmpeg 8's GnuTLS build signs with the curve P-224, which the OpenSSL under aiortc does not have. aiortc still checks
the peer's certificate against the offer's fingerprint.
"""

import contextlib
import ctypes
import socket
import weakref
from ctypes import POINTER, byref, c_char_p, c_size_t, c_uint, c_void_p
from typing import Any

import av.format
from aiortc import RTCCertificate, RTCDtlsTransport
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from OpenSSL import SSL

_library = ctypes.CDLL(av.format.__file__)  # a name is also looked for in what that is linked with
_CLIENT, _DATAGRAM, _NONBLOCK, _CERTIFICATE, _DER = 2, 4, 8, 1, 0
_PROFILE, _PROFILE_NAME = 1, b"SRTP_AES128_CM_SHA1_80"  # the only one that FFmpeg has


class _Datum(ctypes.Structure):
    """GnuTLS's `gnutls_datum_t`: a pointer and a length."""

    _fields_ = (("data", c_void_p), ("size", c_uint))

    @classmethod
    def of(cls, data: bytes) -> "_Datum":
        """Valid while `data` is."""
        return cls(ctypes.cast(c_char_p(data), c_void_p), len(data))


def _checked(code: int) -> int:
    if code < 0:
        fatal = _library.gnutls_error_is_fatal(code)
        raise (SSL.Error if fatal else SSL.WantReadError)(f"GnuTLS error {code}")
    return code


def _free(session: c_void_p, credentials: c_void_p, ends: tuple[socket.socket, ...]) -> None:
    _library.gnutls_deinit(session)
    _library.gnutls_certificate_free_credentials(credentials)
    for end in ends:
        end.close()


class _Client:
    """What aiortc uses of an `SSL.Connection`. A pair of sockets stands for its memory buffers."""

    def __init__(self, certificate: RTCCertificate) -> None:
        self._session, self._credentials, self._connected = c_void_p(), c_void_p(), False
        inner, self._outer = ends = socket.socketpair(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        weakref.finalize(self, _free, self._session, self._credentials, ends)
        public = certificate._cert.public_bytes(Encoding.DER)
        private = certificate._key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption())
        _checked(_library.gnutls_certificate_allocate_credentials(byref(self._credentials)))
        pair = byref(_Datum.of(public)), byref(_Datum.of(private))
        _checked(_library.gnutls_certificate_set_x509_key_mem(self._credentials, *pair, _DER))
        _checked(_library.gnutls_init(byref(self._session), _CLIENT | _DATAGRAM | _NONBLOCK))
        _checked(_library.gnutls_priority_set_direct(self._session, b"NORMAL:-VERS-ALL:+VERS-DTLS1.2", None))
        _checked(_library.gnutls_credentials_set(self._session, _CERTIFICATE, self._credentials))
        _checked(_library.gnutls_srtp_set_profile(self._session, _PROFILE))
        _library.gnutls_dtls_set_timeouts(self._session, 200, 10_000)
        _library.gnutls_transport_set_int2(self._session, inner.fileno(), inner.fileno())

    def do_handshake(self) -> None:
        _checked(_library.gnutls_handshake(self._session))
        self._connected = True

    def DTLSv1_get_timeout(self) -> float | None:
        return None if self._connected else 0.1

    def DTLSv1_handle_timeout(self) -> None:
        """The next `do_handshake` sends again what is due."""

    def bio_write(self, datagram: bytes) -> None:
        with contextlib.suppress(BlockingIOError):  # lost, as any datagram may be
            self._outer.send(datagram)

    def bio_read(self, size: int) -> bytes:
        try:
            return self._outer.recv(size)
        except BlockingIOError:
            raise SSL.WantReadError from None

    def recv(self, size: int) -> bytes:
        """FFmpeg sends no data, so this only notices that it hangs up."""
        buffer = ctypes.create_string_buffer(size)
        if self._connected and not _checked(_library.gnutls_record_recv(self._session, buffer, c_size_t(size))):
            raise SSL.ZeroReturnError
        return b""

    def get_peer_certificate(self, as_cryptography: bool) -> x509.Certificate:
        _library.gnutls_certificate_get_peers.restype = POINTER(_Datum)
        first = _library.gnutls_certificate_get_peers(self._session, byref(c_uint())).contents
        return x509.load_der_x509_certificate(ctypes.string_at(first.data, first.size))

    def get_selected_srtp_profile(self) -> bytes:
        return b"" if _library.gnutls_srtp_get_selected_profile(self._session, byref(c_uint())) else _PROFILE_NAME

    def export_keying_material(self, label: bytes, size: int) -> bytes:
        keys, context = ctypes.create_string_buffer(size), (c_size_t(0), None)
        _checked(
            _library.gnutls_prf_rfc5705(self._session, c_size_t(len(label)), label, *context, c_size_t(size), keys)
        )
        return keys.raw

    def shutdown(self) -> None:
        if self._connected:
            _library.gnutls_bye(self._session, 1)


def use_for(transport: RTCDtlsTransport) -> None:
    """Before it starts. It has no effect where PyAV is built without GnuTLS, or where the peer is the client."""
    private: dict[str, Any] = vars(transport)
    handshake = transport._do_handshake

    async def with_gnutls() -> None:
        if private["_role"] == "client" and hasattr(_library, "gnutls_init"):
            private["_ssl"] = _Client(private["_RTCDtlsTransport__local_certificate"])
        await handshake()

    private["_do_handshake"] = with_gnutls
