"""Every error that promptkit raises on purpose."""

from typing import Self


class PromptkitError(Exception):
    """The root of promptkit's errors. The message says what is wrong, where, and what to do.

    The fields repeat its facts for programs. Each is None where it does not apply.
    """

    def __init__(
        self, *args: object, place: str | None = None, token: str | None = None, needed: int | None = None
    ) -> None:
        super().__init__(*args)
        self.place = place
        """The part of the request that is at fault, as `messages[2].content`."""
        self.token = token
        """The control token that data spelled."""
        self.needed = needed
        """How many tokens the prompt needs."""


class ModelError(PromptkitError):
    """A model file is missing, damaged or unsupported."""


class TemplateError(PromptkitError):
    """The template does not compile, refuses the conversation, or exceeds its budget."""


class MessageError(PromptkitError):
    """The input is malformed. The message names the place, as `messages[2].content`."""

    @classmethod
    def at(cls, place: str, problem: str) -> Self:
        """An error whose sentence starts with its place."""
        return cls(f"{place} {problem}", place=place)


class InjectionError(PromptkitError):
    """Untrusted data spelled a control token, and `on_injection="raise"` was asked for."""


class PromptTooLongError(PromptkitError):
    """The prompt exceeds `max_prompt_tokens`, and nothing more can be dropped."""
