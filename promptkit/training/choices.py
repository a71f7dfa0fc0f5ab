"""The options of training that are one of a few words, and the label of a token that is not trained."""

from typing import Any, Literal, get_args

from promptkit.errors import MessageError

RowShape = Literal[
    "openai", "sharegpt", "alpaca", "prompt-completion", "preference", "input-output", "xlam", "gemini", "glaive"
]
Train = Literal["all", "last"]
HistoryMode = Literal["template", "generated"]
Overflow = Literal["drop", "truncate", "error"]

IGNORED_LABEL = -100


def check_choice(name: str, value: object, choices: Any) -> None:
    if value not in get_args(choices):
        raise MessageError.at(name, f"must be {' or '.join(map(repr, get_args(choices)))}, not {value!r:.40}.")
