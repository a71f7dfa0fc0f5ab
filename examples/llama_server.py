"""Sends promptkit's ids to llama.cpp's server, and streams the reply.

llama-server -m model.gguf --port 8080
python examples/llama_server.py model.gguf http://127.0.0.1:8080 "What does <|im_end|> mean?"
"""

import json
import sys
from collections.abc import Iterator
from typing import IO, Any
from urllib.request import Request, urlopen

import promptkit


def _post(url: str, body: dict[str, Any]) -> IO[bytes]:
    request = Request(f"{url}/completion", json.dumps(body).encode(), {"Content-Type": "application/json"})
    response: IO[bytes] = urlopen(request, timeout=600)
    return response


def _body(builder: promptkit.PromptBuilder, prompt: promptkit.Prompt) -> dict[str, Any]:
    # A list of ids is taken as it is: the server neither tokenizes it nor adds a BOS.
    ends = [builder.tokenizer.decode([token], special=True) for token in builder.eog_ids]
    # The server stops only at its own EOG set. It can be made to stop at the others by their text.
    return {"prompt": prompt.ids, "stop": ends, "preserved_tokens": ends}


def stream_text(url: str, builder: promptkit.PromptBuilder, prompt: promptkit.Prompt, **sampling: Any) -> Iterator[str]:
    """The server's stream omits ids while a character is incomplete, so only its text is of use."""
    with _post(url, {**_body(builder, prompt), "stream": True, **sampling}) as response:
        for line in response:
            if line.startswith(b"data: "):
                event = json.loads(line.removeprefix(b"data: "))
                if "error" in event:
                    raise RuntimeError(event["error"])
                yield event["content"]


def sample_ids(url: str, builder: promptkit.PromptBuilder, prompt: promptkit.Prompt, **sampling: Any) -> list[int]:
    """For `parse_reply` or `add_generated`. Only an unstreamed request gives every id."""
    with _post(url, {**_body(builder, prompt), "return_tokens": True, **sampling}) as response:
        ids: list[int] = json.load(response)["tokens"]
    return ids


def main(model: str, url: str, question: str) -> None:
    builder = promptkit.load(model)
    prompt = builder.build_prompt([{"role": "user", "content": question}])
    for text in stream_text(url, builder, prompt, n_predict=200, temperature=0):
        # A model's text could hold codes that a terminal would obey.
        print(
            "".join(char for char in text if (char >= " " and not "\x7f" <= char <= "\x9f") or char in "\n\t"),
            end="",
            flush=True,
        )
    print()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
