"""The program that every child starts with: it takes over the pipes, then loads and runs the modules it is sent.

A message is a length of four bytes, little-endian, and that many bytes. Each candidate pays for this file's imports.
"""

import sys

if __name__ == "__main__" and sys.path[:1] == [""]:
    # Before any import, so that no file in the working folder stands in for a standard module.
    del sys.path[0]

import os

incoming = outgoing = -1


def _read(size: int) -> bytes:
    chunks = []
    while size:
        chunk = os.read(incoming, min(size, 1 << 16))
        if not chunk:
            sys.exit(0)
        chunks.append(chunk)
        size -= len(chunk)
    return b"".join(chunks)


def receive() -> bytes:
    return _read(int.from_bytes(_read(4), "little"))


def receive_texts() -> list[str]:
    """Receives a message that is itself a sequence of messages."""
    data, at, texts = receive(), 0, []
    while at < len(data):
        end = at + 4 + int.from_bytes(data[at : at + 4], "little")
        texts.append(data[at + 4 : end].decode())
        at = end
    return texts


def send(message: bytes) -> None:
    rest = memoryview(len(message).to_bytes(4, "little") + message)
    while rest:
        rest = rest[os.write(outgoing, rest) :]


def _start() -> None:
    global incoming, outgoing
    # From here on a stray `print` or `input` cannot disturb the messages.
    incoming, outgoing = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.modules["rlvr_channel"] = sys.modules[__name__]
    sys.path += receive_texts()
    texts = receive_texts()
    module = None
    for name, source in zip(texts[::2], texts[1::2]):
        module = sys.modules[name] = type(sys)(name)
        exec(source, vars(module))  # noqa: S102
    send(b"")
    if module:
        module.main()


if __name__ == "__main__":
    _start()
