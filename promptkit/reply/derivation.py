"""Working out a reply format from how the template writes probe turns."""

import re
from collections.abc import Callable
from dataclasses import replace

from promptkit.model.families import REASONING_PAIRS
from promptkit.reply.blocks import BlockReader
from promptkit.reply.call_derivation import TWO_STRINGS, calling, derive_calls
from promptkit.reply.patterns import ReplyPatterns
from promptkit.reply.syntax import NAMED_ID, ReplySyntax
from promptkit.request import probes as p
from promptkit.request.shapes import Message
from promptkit.spelling import Atoms

BodyOf = Callable[[Message], str]
"""What the template writes for a final assistant turn, between its header and its terminator. Empty on failure."""

# Many templates never write reasoning, and only cut it out of earlier turns.
_REASONING_CLOSE = re.compile(r"</[\w:|]*(?:think|thought|reason)[\w:|]*>|\[/THINK\]", re.IGNORECASE)


def derive_syntax(body_of: BodyOf, header: str, after_header: str, template_text: str, atoms: Atoms) -> ReplySyntax:
    """`after_header` is the rest of the generation prompt."""
    body_of = _with_named_ids(body_of)
    before, _, after = body_of(p.ANSWERS).partition(p.ANSWER)
    reply = _reasoning(body_of, before, after_header, atoms) or _mentioned_reasoning(header, template_text)
    reply = replace(reply, header=header if atoms.markers(header) else "", content_close=after.strip())
    content_open = without_switches(before, reply)
    lead = "" if before.strip() else before
    reply = replace(
        reply,
        content_opens=tuple(filter(None, dict.fromkeys((content_open, *reply.content_opens)))),
        padding=(lead, after[: len(after) - len(after.lstrip())]),
    )
    with_calls = derive_calls(body_of, reply, lambda text: without_switches(text, reply), atoms)
    if with_calls is None:
        return reply
    is_open = reply.starts_in_reasoning or (reply.reasoning_open and reply.reasoning_open in after_header)
    is_open = is_open and reply.reasoning_close not in after_header
    with_calls = replace(
        with_calls, call_ends_reasoning=bool(is_open) and reply.reasoning_close not in body_of(p.CALLS)
    )
    return with_calls if _parses_back(with_calls, body_of, atoms) else reply


def _with_named_ids(body_of: BodyOf) -> BodyOf:
    """Where a template prints a call's id and not its name, the id must hold the name."""
    body = body_of(p.CALLS)
    if p.NAME in body or p.CALL_ID not in body:
        return body_of
    return lambda turn: body_of(turn).replace(p.CALL_ID, NAMED_ID).replace(p.OTHER_CALL_ID, NAMED_ID)


def without_switches(text: str, reply: ReplySyntax) -> str:
    """`text` after any empty blocks that it starts with."""
    switches = [reply.reasoning_open, reply.reasoning_close, *reply.content_opens, reply.content_close, reply.header]
    pattern = "|".join(r"\s*".join(map(re.escape, each.split())) for each in switches if each.strip())
    return re.sub(rf"\A(?:\s*(?:{pattern or '(?!)'}))*", "", text).strip()


def _reasoning(body_of: BodyOf, before_content: str, after_header: str, atoms: Atoms) -> ReplySyntax | None:
    opener, found, rest = body_of({**p.ANSWERS, "reasoning_content": p.THOUGHT}).partition(p.THOUGHT)
    call_opener, found_with_call, call_rest = body_of({**p.CALLS, "reasoning_content": p.THOUGHT}).partition(p.THOUGHT)
    to_content, to_call = p.WORD.split(rest)[0].strip(), p.WORD.split(call_rest)[0].strip()
    before_content = before_content.strip()
    if found and before_content and to_content.endswith(before_content) and to_content != before_content:
        close = to_content.removesuffix(before_content)
    elif found:
        close = atoms.common_prefix(to_content, to_call).strip() or to_content
    elif found_with_call:
        opener, close = call_opener, next(iter(atoms.markers(to_call)), "")
    else:
        return None
    opener, close = opener.strip(), close.strip()
    if not close or not (opener or before_content or after_header.strip()):
        return None
    content_open = to_content.removeprefix(close).strip() if found else ""
    return ReplySyntax(
        opener, close, starts_in_reasoning=not opener, content_opens=(content_open,) if content_open else ()
    )


def _mentioned_reasoning(header: str, template_text: str) -> ReplySyntax:
    pairs = [(closer.replace("/", "", 1), closer) for closer in _REASONING_CLOSE.findall(template_text)]
    pairs += [pair for pair in REASONING_PAIRS if pair[0] in template_text or pair[1] in template_text]
    if not pairs:
        return ReplySyntax()
    opener, closer = pairs[0]
    return ReplySyntax(opener, closer, starts_in_reasoning=header.rstrip().endswith(opener))


def _parses_back(reply: ReplySyntax, body_of: BodyOf, atoms: Atoms) -> bool:
    """A format that misreads its own probe must never be trusted with a real call."""
    patterns = ReplyPatterns(reply, atoms)
    for arguments in (TWO_STRINGS, {p.KEY: 7}):
        reader = BlockReader(patterns, None)
        reader.feed(patterns.mark(body_of(calling(arguments))))
        reader.close(cut_off=False)
        parsed = [delta.tool_call and (delta.tool_call.name, delta.tool_call.arguments) for delta in reader.deltas]
        if reader.errors or parsed != [(p.NAME, arguments)]:
            return False
    return True
