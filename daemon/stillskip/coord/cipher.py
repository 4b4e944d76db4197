"""AES-GCM with a random nonce, for whatever is secret on its way through Redis."""

import os

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES = 12


def encrypt(cipher: AESGCM, data: bytes, purpose: bytes) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + cipher.encrypt(nonce, data, purpose)


def decrypt(cipher: AESGCM, data: bytes, purpose: bytes) -> bytes:
    return cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], purpose)
