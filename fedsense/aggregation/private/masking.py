"""The masks of a secure sum. Each pair of peers has one, which the first adds and the second subtracts.

A device's peers are its group, so that no part of a group is ever unmasked, and its neighbours on a ring
through the pool, so that no part of the pool is. The work is thus the same in a pool of any size.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from common.arrays import Arrays

LEAST_PARTICIPANTS = 3
# At most one in this many devices tells the server all that it knows.
COLLUDING_ONE_IN = 10
# On each side. To cut the ring, those must fill two runs of this length: a chance of 2^-34 among 1,000.
NEIGHBOURS = 8
STREAM_WORDS = 2**16  # a mask is made and added in pieces that stay in the processor's cache
ZEROS = memoryview(bytes(8 * STREAM_WORDS))


def noise_makers(devices: int) -> int:
    """Return how many devices of a pool add noise that the server does not know."""
    return devices - devices // COLLUDING_ONE_IN


def derived(secret: bytes, purpose: str) -> bytes:
    """Return a 32-byte key."""
    return HKDF(SHA256(), 32, None, f"fedsense {purpose}".encode()).derive(secret)


def peers_of(device: str, group: Sequence[str], pool: Sequence[str]) -> set[str]:
    place = pool.index(device)
    near = {pool[(place + step) % len(pool)] for step in range(-NEIGHBOURS, NEIGHBOURS + 1)}
    return (near | set(group)) - {device}


def mask(vector: Arrays, device: str, secret: bytes, peers: Mapping[str, bytes], context: str) -> None:
    """Add a device's masks, given its peers' public keys. A `context` must never be used again."""
    own = X25519PrivateKey.from_private_bytes(secret)
    for peer, key in peers.items():
        pair = derived(own.exchange(X25519PublicKey.from_public_bytes(key)), context)
        _add_stream(vector, pair, subtract=peer < device)


def public_key(secret: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def _add_stream(vector: Arrays, key: bytes, *, subtract: bool) -> None:
    """Add ChaCha20's stream to a vector. A key makes one mask, so the nonce is fixed."""
    stream = Cipher(algorithms.ChaCha20(key, bytes(16)), None).encryptor()
    for elements in vector.values():
        words = np.empty(min(STREAM_WORDS, elements.size), "<u8" if elements.dtype == np.uint64 else "<u4")
        for start in range(0, elements.size, STREAM_WORDS):
            part = elements.reshape(-1)[start : start + STREAM_WORDS]
            stream.update_into(ZEROS[: words.itemsize * len(part)], words.data.cast("B"))
            (np.subtract if subtract else np.add)(part, words[: len(part)], out=part)
