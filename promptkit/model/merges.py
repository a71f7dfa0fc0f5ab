"""Checking that a list of merges fits its vocabulary."""

from collections.abc import Container, Sequence
from itertools import repeat

from promptkit.model.alphabet import ALPHABET


def check_merges(merges: Sequence[str], pieces: Container[str]) -> None:
    """Raises ValueError for a merge that makes no token, or that starts from a character which is none.

    Any other half that is no token is never made, and so changes no id.
    """
    joined = " ".join(merges)
    characters = set(ALPHABET if "Ġ" in pieces and "▁" not in pieces else joined) - {" "}
    lacking = [char for char in characters if char not in pieces and char in joined]
    are_pairs = joined.count(" ") == 2 * len(merges) - 1
    if are_pairs and not lacking and all(map(pieces.__contains__, map(str.replace, merges, repeat(" "), repeat("")))):
        return
    for merge in merges:
        halves = ((merge[:at], merge[at + 1 :]) for at, char in enumerate(merge[:1000]) if char == " ")
        if not any(left in pieces and right in pieces and left + right in pieces for left, right in halves):
            raise ValueError(f"the merge {merge!r:.80} does not join two tokens into a third")
