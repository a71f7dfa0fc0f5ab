"""Asks `tokenizers` what it takes each character for. Run as a module, it prints promptkit/model/unicode_tables.py."""

import textwrap
from itertools import groupby

import tokenizers
from tokenizers import normalizers, pre_tokenizers

HEAD = '''"""What `tokenizers` takes each character for. Written by `python -m tests.tokenizer.unicode_tables`.

Its parts know four versions of Unicode, and neither Python's nor that of `regex` need be among them.
A table lists code points and their ranges, in hex.
"""


def characters(table: str) -> str:
    """The table as the inside of a character class."""
    return "".join("-".join(_written(int(code, 16)) for code in part.split("-")) for part in table.split())


def _written(code: int) -> str:
    return f"\\\\x{code:02x}" if code < 0x80 else chr(code)
'''
# The planes between these hold no character, and those after them only private ones.
CHARACTERS = [chr(code) for code in (*range(0xD800), *range(0xE000, 0x40000), *range(0xE0000, 0xE0200))]
PRIVATE_PLANES = " F0000-FFFFD 100000-10FFFD"


def table(characters):
    codes = sorted(map(ord, characters))
    runs = [[code for _, code in run] for _, run in groupby(enumerate(codes), lambda pair: pair[1] - pair[0])]
    return " ".join(f"{run[0]:X}" if len(run) == 1 else f"{run[0]:X}-{run[-1]:X}" for run in runs)


def removed_by(normalizer):
    return {char for char in CHARACTERS if not normalizer.normalize_str(char)}


def isolated_by(step):
    return {char for char in CHARACTERS if len(step.pre_tokenize_str(f"a{char}a")) == 3}


def matching(pattern):
    return removed_by(normalizers.Replace(tokenizers.Regex(pattern), ""))


def normalizable():
    decompose, canonical = normalizers.NFKD().normalize_str, normalizers.NFD().normalize_str
    # A mark moves past the one of the highest class, or else past the one of the lowest.
    changed = {char for char in CHARACTERS if decompose(f"\u0345{char}") != f"\u0345{char}"} | {"\u0345"}
    return changed | set(canonical("".join(changed))) | set(map(chr, range(0x80)))


def lowered():
    lower = normalizers.Lowercase().normalize_str
    pairs = [(char, lower(char)) for char in CHARACTERS if lower(char) != char.lower()]
    return " ".join(f"{ord(upper):X}:{ord(small):X}" for upper, small in pairs)


def tables():
    def bert(**settings):
        off = dict.fromkeys(("clean_text", "handle_chinese_chars", "strip_accents", "lowercase"), False)
        return removed_by(normalizers.BertNormalizer(**off | settings))

    digits = isolated_by(pre_tokenizers.Digits()) - matching(r"\p{N}")
    yield "ASSIGNED", "The characters that patterns know: Unicode 16.", table(matching(r"\P{Cn}")) + PRIVATE_PLANES
    yield "NORMALIZABLE", "ASCII, and all that NFC and its kin change or combine: Unicode 9.", table(normalizable())
    yield "MARKS", "What `StripAccents` removes.", table(removed_by(normalizers.StripAccents()))
    yield "BERT_ACCENTS", "What BERT's `strip_accents` removes.", table(bert(strip_accents=True))
    yield "BERT_CONTROLS", "What BERT's `clean_text` removes.", table(bert(clean_text=True)) + PRIVATE_PLANES
    yield "PUNCTUATION", "Where `Punctuation` and BERT cut.", table(isolated_by(pre_tokenizers.Punctuation()))
    yield "NEWER_DIGITS", "Where `Digits` cuts, though patterns see no number.", table(digits)
    yield "NEWER_CAPITALS", "Each with its small letter, which Python 3.11 lacks.", lowered()


if __name__ == "__main__":
    print(HEAD)
    for name, meaning, content in tables():
        print(f'\n{name} = """\n{textwrap.fill(content, 120, break_on_hyphens=False)}\n"""\n"""{meaning}"""')
