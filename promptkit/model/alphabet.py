"""GPT-2's printable alphabet for bytes."""

import codecs

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_UNPRINTABLE = sorted(set(range(256)).difference(_PRINTABLE))

ALPHABET = "".join(chr(byte if byte in _PRINTABLE else 256 + _UNPRINTABLE.index(byte)) for byte in range(256))
_BYTE_OF = {ord(symbol): byte for byte, symbol in enumerate(ALPHABET)}


def to_symbols(text: str) -> str:
    return codecs.charmap_decode(text.encode(), "strict", ALPHABET)[0]


def to_bytes(symbols: str) -> bytes:
    """The bytes that `symbols` stand for. A token written outside the alphabet stands for itself."""
    try:
        return codecs.charmap_encode(symbols, "strict", _BYTE_OF)[0]
    except UnicodeEncodeError:
        return symbols.encode()


def byte_token(byte: int) -> str:
    """The name of a byte in a vocabulary with byte fallback."""
    return f"<0x{byte:02X}>"
