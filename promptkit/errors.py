"""Every error that promptkit raises on purpose."""


class PromptkitError(Exception):
    """The root of promptkit's errors. The message says what is wrong, where, and what to do."""


class ModelError(PromptkitError):
    """A model file is missing, damaged or unsupported."""


class TemplateError(PromptkitError):
    """The template does not compile, refuses the conversation, or exceeds its budget."""


class MessageError(PromptkitError):
    """The input is malformed. The message names the place, as `messages[2].content`."""


class InjectionError(PromptkitError):
    """Untrusted data spelled a control token, and `on_injection="raise"` was asked for."""


class PromptTooLongError(PromptkitError):
    """The prompt exceeds `max_prompt_tokens`, and nothing more can be dropped."""
