"""The keys and types of the gguf package, without the rest of it.

`import gguf` brings in numpy, and sentencepiece and mistral-common where they are installed, which takes
longer than reading a vocabulary. Its `constants` module needs only the standard library.
"""

from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TYPE_CHECKING

__all__ = ["GGUF_DEFAULT_ALIGNMENT", "GGUFValueType", "Keys", "TokenType"]

if TYPE_CHECKING or not (_package := find_spec("gguf")) or not _package.origin:
    from gguf.constants import GGUF_DEFAULT_ALIGNMENT, GGUFValueType, Keys, TokenType
else:
    _spec = spec_from_file_location("gguf.constants", Path(_package.origin).with_name("constants.py"))
    _constants = module_from_spec(_spec)
    _spec.loader.exec_module(_constants)
    GGUF_DEFAULT_ALIGNMENT, GGUFValueType, Keys, TokenType = (getattr(_constants, name) for name in __all__)
