"""Finding out, before the first request, which engine is upstream and whether it has the model's vocabulary."""

import re
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

import httpx

from promptkit.chat.builder import PromptBuilder
from promptkit.errors import ModelError
from promptkit.server.engines.adapter import Served
from promptkit.server.engines.kinds import ADAPTERS
from promptkit.server.settings import Settings
from promptkit.server.upstream import headers_for

LOADING_SECONDS = 1800
_IDS_AT_ONCE = 20_000
_PLACEHOLDER = re.compile(r"<[^<>]+>|\[[^\[\]]+\]")


def discover(settings: Settings, builder: PromptBuilder) -> Served:
    url = httpx.URL(settings.upstream).copy_with(userinfo=b"")
    try:
        # Given a transport, a client ignores proxy variables.
        with httpx.Client(
            base_url=url, headers=headers_for(settings), timeout=120, transport=httpx.HTTPTransport()
        ) as client:
            served = _identify(client)
            _check_vocabulary(client, served, builder)
            return served
    except httpx.HTTPStatusError as error:
        status, path = error.response.status_code, error.request.url.path
        advice = "Check that --upstream is a llama-server, vLLM or SGLang."
        if status in (401, 403):
            advice = "Give its key as --upstream-api-key, or as PROMPTKIT_UPSTREAM_API_KEY."
        elif path.endswith("/detokenize"):
            advice = "It may lack ids of the model's vocabulary. Give --model the model that it runs."
        raise ModelError(f"The engine at {url} answers {path} with status {status}. {advice}") from None
    except httpx.HTTPError as error:
        problem = type(error).__name__
        raise ModelError(f"No engine answers at {url} ({problem}). Start it first, or correct --upstream.") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ModelError(f"The server at {url} does not answer as llama-server, vLLM or SGLang does.") from None


def _identify(client: httpx.Client) -> Served:
    deadline = time.monotonic() + LOADING_SECONDS
    while (listing := client.get("/v1/models")).status_code == 503 and time.monotonic() < deadline:
        time.sleep(0.2)  # it is loading the weights
    card = listing.raise_for_status().json()["data"][0]
    adapter, details = ADAPTERS[card["owned_by"]], {}
    if adapter.details_path and (response := client.get(adapter.details_path)).status_code != 404:
        details = response.raise_for_status().json()
    size = (card.get("meta") or {}).get("n_vocab")
    return Served(card["owned_by"], card["id"], adapter.context_of(card, details), size)


def _check_vocabulary(client: httpx.Client, served: Served, builder: PromptBuilder) -> None:
    """Has the engine decode every id that is whole characters. No engine gives a hash of its vocabulary."""
    adapter, size = ADAPTERS[served.kind], served.vocabulary_size or builder.tokenizer.vocab_size
    written = "\0".join(renderer.own_text for renderer in builder._model.working_renderers)

    def may_lack(token: int, text: str) -> bool:
        """Converters pad a vocabulary with placeholders, and blank or drop the ones that nothing uses."""
        return bool(_PLACEHOLDER.fullmatch(text)) and token not in builder.eog_ids and text not in written

    def mismatch(problem: str) -> ModelError:
        return ModelError(
            f"The vocabulary of {adapter.name}'s model, {served.model}, is not that of --model: {problem}. "
            "Every prompt would be nonsense to it. Give --model the model that the engine runs."
        )

    tokens = _whole_tokens(builder)
    while batch := list(islice(tokens, _IDS_AT_ONCE)):
        if any(token >= size and not may_lack(token, text) for token, text in batch):
            raise mismatch(f"it has {size:,} tokens, and not {builder.tokenizer.vocab_size:,}")
        if not (batch := [(token, text) for token, text in batch if token < size]):
            continue
        body: dict[str, Any] = {"model": served.model, "tokens": [token for token, _ in batch]}
        response = client.post("/detokenize", json=body | adapter.decoding_options).raise_for_status()
        decoded, at = _without_spaces(response.json()[adapter.decoded_key]), 0
        for token, text in batch:
            if decoded.startswith(expected := _without_spaces(text), at):
                at += len(expected)
            elif not may_lack(token, text):
                raise mismatch(f"id {token} is {text!r}, where the engine has {decoded[at : at + 20]!r}...")
        if at < len(decoded):
            raise mismatch(f"the ids up to {batch[-1][0]} decode to other text")


def _whole_tokens(builder: PromptBuilder) -> Iterator[tuple[int, str]]:
    """Decoders differ in what they make of part of a character."""
    tokenizer = builder.tokenizer
    for token in range(tokenizer.vocab_size):
        text = tokenizer.token_bytes(token).decode(errors="replace")
        if text and "\ufffd" not in text:
            yield token, text


def _without_spaces(text: str) -> str:
    """Some decoders drop the first space, or those before punctuation, or keep SentencePiece's sign for one."""
    return text.replace(" ", "").replace("▁", "")
