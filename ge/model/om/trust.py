"""Whose machine code may run. A file that this user saved carries a seal: a digest keyed by a secret of theirs."""

from __future__ import annotations

import contextlib
import hashlib
import hmac
import os
import secrets
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ge.device import host
from ge.errors import ArgumentError
from ge.model.om.container import Pieces, Sections
from ge.support import folders
from ge.support.log import log

_SECRET_BYTES = 32
_CHUNK_BYTES = 4 << 20  # chunks are hashed apart, so that threads can share a large file
_OPENING = b'{"seal":"%s",'  # of a sealed cache, in place of its brace
_OPENING_BYTES = len(_OPENING % bytes(64))


def is_granted() -> bool:
    """Whether the environment says to trust every file."""
    setting = os.environ.get("GE_TRUST_CODE", "").strip()
    if setting not in ("", "0", "1"):
        raise ArgumentError(f"GE_TRUST_CODE={setting} is neither 0 nor 1", "Use 1 to run any file's machine code.")
    return setting == "1"


def sealed(data: Pieces, manifest: bytes, cache: bytes) -> bytes:
    """The JSON object `cache`, with the seal of all three sections as its first key."""
    return _opening(keyring.secret(create=True), data, manifest, cache[1:]) + cache[1:]


def is_own(sections: Sections) -> bool:
    """Whether the file is, to the last byte, one that this user saved."""
    data, manifest, cache = sections
    opening, rest = cache[:_OPENING_BYTES].tobytes(), cache[_OPENING_BYTES:].tobytes()
    secret = keyring.secret(create=False)
    return hmac.compare_digest(opening, _opening(secret, [data.data], manifest.tobytes(), rest))


def _opening(secret: bytes, data: Pieces, manifest: bytes, rest: bytes) -> bytes:
    """The start of a sealed cache, which `rest` follows."""
    message = _digest([manifest]) + _digest([rest]) + digests(data)
    return _OPENING % hmac.digest(secret, message, "sha256").hex().encode()


def digests(pieces: Pieces) -> bytes:
    """The SHA-256 of each chunk of some bytes, joined."""
    chunks = list(_chunks(pieces))
    if len(chunks) > 1:
        # No thread can start while Python is shutting down.
        with contextlib.suppress(RuntimeError), ThreadPoolExecutor(host.thread_count()) as pool:
            return b"".join(pool.map(_digest, chunks))
    return b"".join(map(_digest, chunks))


def _digest(pieces: Pieces) -> bytes:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


def _chunks(pieces: Pieces) -> Iterator[Pieces]:
    """The same bytes, cut at every multiple of the chunk size."""
    chunk: list[memoryview] = []
    room = _CHUNK_BYTES
    for piece in (memoryview(item) for item in pieces):
        while len(piece) >= room:
            yield [*chunk, piece[:room]]
            chunk, piece, room = [], piece[room:], _CHUNK_BYTES
        chunk.append(piece)
        room -= len(piece)
    yield chunk


class Keyring:
    """Gives the user's secret. Where that cannot be used, it gives one that only this process has."""

    def __init__(self) -> None:
        self._stand_in = secrets.token_bytes(_SECRET_BYTES)
        self._warned: set[tuple[Path, str | None]] = set()

    def secret(self, create: bool) -> bytes:
        path = folders.state() / "secret"
        try:
            if create and not path.exists():
                _create(path)
            with open(path, "rb") as file:
                status, secret = os.fstat(file.fileno()), file.read(_SECRET_BYTES + 1)
        except OSError as error:
            return self._instead_of(path, error.strerror) if create else self._stand_in
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            return self._instead_of(path, "other users have access to it")
        return secret if len(secret) == _SECRET_BYTES else self._instead_of(path, "it is damaged")

    def _instead_of(self, path: Path, reason: str | None) -> bytes:
        if (path, reason) not in self._warned:
            self._warned.add((path, reason))
            log.warning(
                "the secret %s cannot be used (%s), so other processes will compile saved models again; "
                "delete it, or set XDG_STATE_HOME to a folder of your own",
                *(path, reason),
            )
        return self._stand_in


keyring = Keyring()


def _create(path: Path) -> None:
    """Write a new secret. Processes that race here all end up with the first one's."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as file, contextlib.suppress(FileExistsError):
        file.write(secrets.token_bytes(_SECRET_BYTES))
        file.flush()
        os.fsync(file.fileno())
        os.link(file.name, path)
