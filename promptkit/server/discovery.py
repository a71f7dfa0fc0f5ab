"""Finding out which engine is upstream and whether it has the model's vocabulary."""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import aiohttp

from promptkit.chat.builder import PromptBuilder, template_writes
from promptkit.errors import ModelError
from promptkit.messages import Json
from promptkit.server.engines.adapter import Served
from promptkit.server.engines.kinds import ADAPTERS
from promptkit.server.settings import Settings
from promptkit.server.upstream import Upstream

LOADING_SECONDS = 1800
_IDS_AT_ONCE = 20_000
_PLACEHOLDER = re.compile(r"<[^<>]+>|\[[^\[\]]+\]")


def discover(settings: Settings, builder: PromptBuilder, is_running: Callable[[], bool] | None = None) -> Served:
    """The engine, once it is up. One that is ours is waited for only while it `is_running`."""
    return asyncio.run(_discover(settings, builder, is_running))


async def _discover(settings: Settings, builder: PromptBuilder, is_running: Callable[[], bool] | None) -> Served:
    deadline, said = time.monotonic() + LOADING_SECONDS, ""
    async with Upstream(settings) as upstream:
        while True:
            try:
                served = await identify(upstream, settings)
                await check_vocabulary(upstream, served, builder)
                return served
            except _NotUp as error:
                if time.monotonic() > deadline or (is_running and not is_running()):
                    raise
                if not is_running and said != error.problem:
                    logging.getLogger("promptkit").info("%s Waiting for it.", said := error.problem)
            await asyncio.sleep(0.2)


class _NotUp(ModelError):
    """An engine that may only be starting."""


async def _ask(upstream: Upstream, path: str, body: Any = None, may_lack: bool = False) -> Json:
    try:
        # A busy engine can be as slow here as with a token.
        async with asyncio.timeout(upstream.patience), await upstream.send(path, body) as response:
            if response.status < 300:
                return dict(await response.json(content_type=None))
    except aiohttp.ClientSSLError as error:
        advice = "Check the URL's scheme. To trust a certificate of your own, name its file in SSL_CERT_FILE."
        raise ModelError(f"TLS with {upstream.url} failed: {error}.", advice, code="bad_engine") from None
    except (aiohttp.ClientError, TimeoutError) as error:
        problem = f"No engine answers at {upstream.url} ({str(error) or type(error).__name__})."
        raise _NotUp(problem, "Start it, or correct --upstream.", code="bad_engine") from None
    except (ValueError, TypeError):
        raise _unknown(upstream) from None
    if may_lack and response.status == 404:
        return {}
    advice = "Check that --upstream is a llama-server, vLLM or SGLang."
    if response.status in (401, 403):
        advice = "Give its key as --upstream-api-key, or as PROMPTKIT_UPSTREAM_API_KEY."
    elif path == "/detokenize":
        advice = "It may lack ids of the model's vocabulary. Give --model the model that it runs."
    problem = f"The engine at {upstream.url} answers {path} with status {response.status}."
    raise (_NotUp if response.status in (502, 503, 504) else ModelError)(problem, advice, code="bad_engine")


def _unknown(upstream: Upstream) -> ModelError:
    problem = f"The server at {upstream.url} does not answer as llama-server, vLLM or SGLang does."
    return ModelError(problem, "If it is one of them, say which with --upstream-kind.", code="bad_engine")


async def identify(upstream: Upstream, settings: Settings) -> Served:
    try:
        cards = (await _ask(upstream, "/v1/models"))["data"]
        card: Json = next((each for each in cards if not each.get("parent")), {})  # the others are adapters
        kind = settings.upstream_kind or card["owned_by"].partition("-")[0]
        adapter = ADAPTERS[kind]
        details = await _ask(upstream, adapter.details_path, may_lack=True) if adapter.details_path else {}
        names, size = tuple(each["id"] for each in cards), (card.get("meta") or {}).get("n_vocab")
        served = adapter.described(Served(kind, card["id"], 0, size, names), details | card, settings.model)
        if served.media_marker:
            added = (await _ask(upstream, "/tokenize", {"content": "", "add_special": True}))["tokens"]
            served = replace(served, added_ids=tuple(added))
    except ModelError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError):
        raise _unknown(upstream) from None
    if served.context < 2:
        problem = f"The {adapter.name} at {upstream.url} has no context of its own, so it may be a router."
        raise ModelError(problem, "Name an engine that runs one model, without --models-dir.", code="bad_engine")
    return served


async def check_vocabulary(upstream: Upstream, served: Served, builder: PromptBuilder, every: int = 1) -> None:
    """Has the engine decode the control ids, and one in `every` of the rest. No engine gives a hash of them."""
    adapter, size = ADAPTERS[served.kind], served.vocabulary_size or builder.tokenizer.vocab_size

    def may_lack(token: int, text: str) -> bool:
        """Whether a token is an unused placeholder, which converters pad a vocabulary with, blank or drop."""
        return (
            bool(_PLACEHOLDER.fullmatch(text)) and token not in builder.eog_ids and not template_writes(builder, text)
        )

    def mismatch(problem: str) -> ModelError:
        return ModelError(
            f"The vocabulary of {adapter.name}'s model, {served.model}, is not that of --model: {problem}. "
            "Every prompt would be nonsense to it.",
            "Give --model the model that the engine runs.",
            code="other_vocabulary",
        )

    tokens = _whole_tokens(builder, every)
    while batch := list(islice(tokens, _IDS_AT_ONCE)):
        if any(token >= size and not may_lack(token, text) for token, text in batch):
            raise mismatch(f"it has {size:,} tokens, and not {builder.tokenizer.vocab_size:,}")
        if not (batch := [(token, text) for token, text in batch if token < size]):
            continue
        body: dict[str, Any] = {"model": served.model, "tokens": [token for token, _ in batch]}
        response = await _ask(upstream, "/detokenize", body | adapter.decoding_options)
        decoded, at = _without_spaces(str(response.get(adapter.decoded_key))), 0
        for token, text in batch:
            if decoded.startswith(expected := _without_spaces(text), at):
                at += len(expected)
            elif not may_lack(token, text):
                raise mismatch(f"id {token} is {text!r}, where the engine has {decoded[at : at + 20]!r}...")
        if at < len(decoded):
            raise mismatch(f"the ids up to {batch[-1][0]} decode to other text")


def _whole_tokens(builder: PromptBuilder, every: int) -> Iterator[tuple[int, str]]:
    """Each id that is whole characters, with its text. Decoders differ in what they make of the others."""
    tokenizer = builder.tokenizer
    for token in sorted({*range(0, tokenizer.vocab_size, every), *builder.control_ids}):
        text = tokenizer.token_bytes(token).decode(errors="replace")
        if text and "\ufffd" not in text:
            yield token, text


def _without_spaces(text: str) -> str:
    """The text without spaces, since some decoders drop a few, or keep SentencePiece's sign for one."""
    return text.replace(" ", "").replace("▁", "")
