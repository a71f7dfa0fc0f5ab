"""Saying what a text's ids do not hold of it."""

from promptkit.segments import Parts
from promptkit.tokenizer.codec import Codec


def lost_text(codec: Codec, parts: Parts, ids: list[int]) -> tuple[str, ...]:
    """A note for each way in which the vocabulary cannot spell the text."""
    notes: tuple[str, ...] = ()
    if missing := codec.lexicon.missing_bytes:
        encoded = "".join(parts).encode()
        if lost := ", ".join(f"{byte:02X}" for byte in missing if byte in encoded):
            notes += (f"The vocabulary has no token for the bytes {lost}, so they were dropped, as in training.",)
    unknown_id = codec.vocabulary.unknown_id
    if unknown_id is not None and unknown_id in ids:
        unknowns = dict.fromkeys(text for run in parts[::2] for text in codec.runs.unknowns(run))
        if shown := ", ".join(f"{text!r:.40}" for text in list(unknowns)[:5]):
            token = codec.lexicon.spelling(unknown_id)
            notes += (f"The vocabulary cannot spell {shown}, so {token} stands in its place, as in training.",)
    return notes
