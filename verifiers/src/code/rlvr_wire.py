"""Plain values as bytes. The candidate writes them and the tests read them, so decoding builds nothing but data.

A value is a tag byte, a count of four bytes, and then that many bytes or values. A subclass travels as its plain
base, which leaves behind whatever it overrides. Nothing is imported until a value needs it.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

MAX_DEPTH = 200
_SEQUENCES: "dict[str, tuple[bytes, Any]]" = {
    "builtins.list": (b"l", list),
    "builtins.tuple": (b"t", tuple),
    "builtins.set": (b"e", set),
    "builtins.frozenset": (b"z", frozenset),
}
_BUILDERS = dict(_SEQUENCES.values())
# Types that are rebuilt from plain arguments. Only these names are ever looked up.
_REBUILT: "dict[str, Callable[[Any], Any]]" = {
    "builtins.complex": lambda value: (value.real, value.imag),
    "builtins.range": lambda value: (value.start, value.stop, value.step),
    "collections.Counter": lambda value: (dict(value),),
    "collections.OrderedDict": lambda value: (list(value.items()),),
    "collections.deque": lambda value: (list(value), value.maxlen),
    "decimal.Decimal": lambda value: (str(value),),
    "fractions.Fraction": lambda value: (value.numerator, value.denominator),
    "datetime.datetime": lambda value: (*value.timetuple()[:6], value.microsecond, value.tzinfo),
    "datetime.date": lambda value: (value.year, value.month, value.day),
    "datetime.time": lambda value: (value.hour, value.minute, value.second, value.microsecond, value.tzinfo),
    "datetime.timedelta": lambda value: (value.days, value.seconds, value.microseconds),
    "datetime.timezone": lambda value: (value.utcoffset(None),),
}


def _split(value: "Any") -> "tuple[bytes, Any] | None":
    """A value's tag, and its bytes or a list of its parts."""
    if value is None or value is True or value is False:
        return (b"N" if value is None else b"T" if value else b"F"), b""
    for kind in type(value).__mro__:
        if kind is int:
            return b"i", int.to_bytes(value, int.bit_length(value) // 8 + 1, "little", signed=True)
        if kind is str:
            return b"s", str.encode(value, "utf-8", "surrogatepass")
        if kind is float:
            return b"f", float.hex(value).encode()
        if kind is bytes or kind is bytearray:
            return (b"b" if kind is bytes else b"B"), bytes(memoryview(value))
        if kind is dict:
            return b"d", [part for pair in dict.items(value) for part in pair]
        name = f"{kind.__module__}.{kind.__name__}"
        if name in _SEQUENCES:
            tag, base = _SEQUENCES[name]
            return tag, list(base.__iter__(value))
        if name in _REBUILT:
            return b"r", [name, *_REBUILT[name](value)]
        if name in ("builtins.dict_keys", "builtins.dict_values", "builtins.dict_items"):
            return b"v", [kind.__name__, *value]
        if name in ("numpy.generic", "numpy.ndarray"):
            return _split(value.tolist())
    return None


def encode(value: "Any", refer: "Callable[[Any], Any]") -> bytes:
    """`refer` turns an object that is not plain into a plain value that stands for it."""
    out = []

    def put(value: "Any", depth: int) -> None:
        if depth > MAX_DEPTH:
            raise ValueError(f"a value is nested more than {MAX_DEPTH} deep")
        tag, body = _split(value) or (b"o", [refer(value)])
        out.append(tag + len(body).to_bytes(4, "little"))
        if isinstance(body, bytes):
            out.append(body)
        else:
            for part in body:
                put(part, depth + 1)

    put(value, 0)
    return b"".join(out)


def decode(data: bytes, resolve: "Callable[[Any], Any]") -> "Any":
    """`resolve` undoes `refer`. Malformed data raises an exception."""
    at = 0

    def take(depth: int) -> "Any":
        nonlocal at
        tag, count = data[at : at + 1], int.from_bytes(data[at + 1 : at + 5], "little")
        at += 5
        if depth > MAX_DEPTH or at + count > len(data):
            raise ValueError("a value is cut short or nested too deep")
        if tag in b"NTF":
            return None if tag == b"N" else tag == b"T"
        if tag in b"isfbB":
            at += count
            body = data[at - count : at]
            if tag == b"i":
                return int.from_bytes(body, "little", signed=True)
            if tag == b"s":
                return body.decode("utf-8", "surrogatepass")
            return float.fromhex(body.decode()) if tag == b"f" else body if tag == b"b" else bytearray(body)
        parts = [take(depth + 1) for _ in range(count)]
        if tag == b"d":
            return dict(zip(parts[::2], parts[1::2]))
        if tag == b"o":
            return resolve(*parts)
        if tag == b"r" and parts[0] in _REBUILT:
            module, name = parts[0].split(".")
            return getattr(__import__(module), name)(*parts[1:])
        if tag == b"v":
            kind, *items = parts
            if kind == "dict_values":
                return dict(enumerate(items)).values()
            return dict(items).items() if kind == "dict_items" else dict.fromkeys(items).keys()
        return _BUILDERS[tag](parts)

    return take(0)
