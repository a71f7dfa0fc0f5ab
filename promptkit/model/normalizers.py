"""The makers' normalizers and word splits, as the steps of a description. Several file formats name the same ones."""

from promptkit.model import unicode_tables as tables
from promptkit.model.description import SPACE_SYMBOL, Lowercase, Normalizer, Replace, ReplacePattern, Split, UnicodeForm

_HAN = "3400-4DBF 4E00-9FFF F900-FAFF 20000-2A6DF 2A700-2B81F 2B920-2CEAF 2F800-2FA1F"
_NMT_CONTROLS = "1-8 B E-1F 7F 8F 9F"
_NMT_SPACES = "9 A C D 1680 200B-200F 2028 2029 2581 FEFF FFFD"


def one_of(table: str) -> str:
    return f"[{tables.characters(table)}]"


def _removal(table: str) -> ReplacePattern:
    # Looking through a long class is slow, and none of these holds visible ASCII.
    return ReplacePattern(f"(?![ -~]){one_of(table)}", "")


def strip_accents() -> list[Normalizer]:
    return [_removal(tables.MARKS)]


def strip(left: bool, right: bool) -> list[Normalizer]:
    sides = [(left, r"\A\s+"), (right, r"(?<!\s)\s++\z")]
    return [ReplacePattern(pattern, "") for is_stripped, pattern in sides if is_stripped]


def nmt() -> list[Normalizer]:
    return [_removal(_NMT_CONTROLS), ReplacePattern(one_of(_NMT_SPACES), " ")]


def bert(*, clean: bool, parts_han: bool, strips_accents: bool, lowercase: bool) -> list[Normalizer]:
    steps: list[Normalizer] = []
    if clean:
        steps += [_removal(tables.BERT_CONTROLS), ReplacePattern(r"[^\S ]", " ")]
    if parts_han:
        steps += [ReplacePattern(f"(?={one_of(_HAN)})", " "), ReplacePattern(f"(?<={one_of(_HAN)})", " ")]
    if strips_accents:
        steps += [UnicodeForm("NFD"), _removal(tables.BERT_ACCENTS)]
    if lowercase:
        steps.append(Lowercase())
    return steps


def bert_words() -> Split:
    """Each sign of punctuation, and what stands between those and white space."""
    return Split(rf"(?:[0-9A-Za-z]++|[^\s{tables.characters(tables.PUNCTUATION)}])++|\S", "Removed", invert=True)


def sentencepiece_spaces(has_prefix: bool, removes_extra: bool) -> list[Normalizer]:
    """What SentencePiece does to spaces, in a text that already has its prefix."""
    if not removes_extra:
        return [Replace(" ", SPACE_SYMBOL)]
    return [
        ReplacePattern("(?<= ) +" if has_prefix else r"\A +|(?<= ) +", ""),
        Replace(" ", SPACE_SYMBOL),
        ReplacePattern(rf"(?<!{SPACE_SYMBOL}){SPACE_SYMBOL}++\z", ""),
    ]
