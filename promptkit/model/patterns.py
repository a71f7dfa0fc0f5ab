"""The split patterns that many vocabularies share, exactly as their `tokenizer.json` writes them."""

from promptkit.model.unicode_tables import NEWER_DIGITS, characters

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"

DIGIT = r"\p{N}"
DIGITS = r"\p{N}+"
ANY_DIGIT = rf"[\p{{N}}{characters(NEWER_DIGITS)}]"
"""What the `Digits` step cuts at."""
ANY_DIGITS = f"{ANY_DIGIT}+"
THREE_DIGITS = r"\p{N}{1,3}"
THOUSANDS = r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))"
THOUSANDS_TO_WORD_END = r"\d{1,3}(?=(?:\d{3})*\b)"
TRAILING_SPACE = r"\s+$"
HAN_AND_KANA = "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"


def words(letters: str = r"\p{L}+", digits: str = DIGIT) -> str:
    """GPT-4's pattern, which most later ones vary."""
    return rf"{CONTRACTIONS}|{LEAD}{letters}|{digits}|{SYMBOLS}[\r\n]*|{SPACES}"


def cased(ending: str = f"{CONTRACTIONS}?", upper: str = UPPER, lower: str = LOWER) -> str:
    """Words that end where lower case turns to upper."""
    return f"{LEAD}{upper}*{lower}+{ending}|{LEAD}{upper}+{lower}*{ending}"


GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{SYMBOLS}|\s+(?!\S)|\s+"
LLAMA3 = words(digits=THREE_DIGITS)
QWEN2 = words()
QWEN35 = rf"{CONTRACTIONS}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}"
GPT4O = rf"{cased()}|{THREE_DIGITS}|{SYMBOLS}[\r\n/]*|{SPACES}"
TEKKEN = rf"{cased('')}|{DIGIT}|{SYMBOLS}[\r\n/]*|{SPACES}"
DEEPSEEK3_WORDS = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+"
)
DEEPSEEK3 = rf"{DEEPSEEK3_WORDS}[\r\n]*|{SPACES}"
