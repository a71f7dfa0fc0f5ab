"""Reporting the control tokens and markers that data spelled. That they stay text is the guard's doing."""

import re
from functools import cache

from promptkit.errors import InjectionError
from promptkit.guard import Cut, Ledger, Rendering, origin_runs
from promptkit.messages import ASSISTANT_ROLES, Message
from promptkit.notes import Note
from promptkit.segments import Injection

Placed = list[tuple[int, Injection]]
"""Injections, each with its position in the text."""


def tokens_in_text(rendering: Rendering, cut: Cut) -> Placed:
    """The control tokens of the text that data has a part in, each put down to its first untrusted character."""
    if not cut.spelled:
        return []
    shared = cache(Injection)  # a text may spell one token a million times

    def culprit(start: int, end: int) -> int | None:
        return next(rendering.origin_at(at).message for at in range(start, end) if not rendering.is_trusted_at(at))

    return [(start, shared(token, culprit(start, end))) for start, end, token in cut.spelled]


def tokens_in_input(ledger: Ledger, controls: re.Pattern[str], first: int) -> list[Injection] | None:
    """Those of the request, since a template's logic may consume one, so that it never reaches the text.

    None if no string spells one, trusted or not. The strings before `first` are known not to.
    """
    if not controls.search("\0".join(ledger.strings[first:])):
        return None
    found: list[Injection] = []
    for string in filter(controls.search, ledger.strings):
        _, _, number, is_trusted = next(origin_runs(string))
        if not is_trusted:
            message = ledger.origins[number].message
            found += [Injection(token, message) for token in dict.fromkeys(controls.findall(string))]
    return found


def markers_in_text(rendering: Rendering, markers: re.Pattern[str], messages: list[Message]) -> Placed:
    """The plain-text markers that data has a part in. An assistant's own are left alone."""
    found, position = [], 0
    while match := markers.search(rendering.text, position):
        position = match.start() + 1  # one that the template wrote may overlap one that data spells
        for at in range(*match.span()) if rendering.has_data(*match.span()) else ():
            message = rendering.origin_at(at).message
            if rendering.is_trusted_at(at) or (message is None and rendering.text[at].isdigit()):
                continue  # a number that the template computes has no origin
            if message is None or messages[message]["role"] not in ASSISTANT_ROLES:
                found.append((match.start(), Injection(match[0], message)))
                position = match.end()
                break
    return found


def hidden_matches(rendering: Rendering) -> tuple[Note, ...]:
    pattern = "{place} holds {text!r:.100}, which the template searches for. The seal hid it."
    return tuple(
        Note("search_hidden", pattern, place=f"messages[{message}]", text=text)
        for message, text in rendering.ledger.hidden_matches
    )


def refusal(injection: Injection, is_token: bool) -> InjectionError:
    place = None if injection.message is None else f"messages[{injection.message}]"
    subject = "{place} spells" if place else "The tools, documents or template variables spell"
    kind = "control token" if is_token else "marker"
    return InjectionError(
        Note("injection", f"{subject} the {kind} {{token!r}}.", place=place, token=injection.token),
        "Remove it, wrap text of your own in promptkit.Trusted, or pass on_injection='escape' to keep it as text.",
        token=injection.token,
    )
