"""A data set's rows as rows of ids, with an account of what became of each."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from operator import eq
from typing import Any, cast

from promptkit.batch.account import EncodedRow, account_for, warned
from promptkit.batch.columns import Reading
from promptkit.batch.options import CHAT_COLUMNS, PAIR_COLUMNS, RowOptions, Settings, read_settings
from promptkit.batch.rows import Example, checked, read_example
from promptkit.batch.unread import unread_keys
from promptkit.errors import MessageError, PromptTooLongError
from promptkit.messages import ASSISTANT_ROLES, Json
from promptkit.notes import Note
from promptkit.prompt.chat_model import ChatModel
from promptkit.prompt.data import PromptData
from promptkit.prompt.marks import untrained_spans
from promptkit.render.defaults import with_settings
from promptkit.request.options import BuildRequest, Options
from promptkit.stopping import room_for
from promptkit.training import samples
from promptkit.training.choices import IGNORED_LABEL, Train
from promptkit.training.reasoning import with_thinking_on
from promptkit.training.turn_writer import refuse_trained_markers

_SIDES = ("chosen", "rejected")
_UNDESIRABLE = Note("undesirable", "Its label is false, which marks an answer that the model must not learn.")
_UNTRAINED = Note("nothing_to_train", "It has no assistant turn to train on.")
_LONG_ANSWER = Note("long_answer", "An answer has several messages. A pair has no mask, so all of them are scored.")
_SAME_ANSWERS = Note("same_answers", "Its two answers are the same, so it teaches nothing.")


class RowEncoder:
    """Turns rows of a data set into ids. `PromptBuilder.row_encoder` makes one, and it can be pickled."""

    def __init__(self, model: ChatModel, options: RowOptions) -> None:
        given: Json = dict(options)
        reading, own = (
            {name: given.pop(name) for name in kind.__dataclass_fields__ if name in given}
            for kind in (Reading, Settings)
        )
        self._model = model
        self._reading = checked(Reading(**reading))
        self._settings = read_settings(own, self._reading.keep)
        self._options = cast(Options, given)
        # A bad option is no fault of the first row.
        self._request({"messages": [{"role": "user", "content": ""}], "tools": self._reading.tools})

    def encode(self, row: Any) -> EncodedRow:
        """The ids for a row of any shape, and the account of it. A bad row raises."""
        return self._encode(row)[0]

    def __call__(self, row: Any) -> list[dict[str, Any]]:
        """For Ray's `flat_map`: the rows of ids alone. What is lost gives a warning."""
        return warned(self.encode(row)).rows

    def map_batch(self, batch: Mapping[str, Sequence[Any]]) -> dict[str, list[Any]]:
        """For `datasets.map(batched=True)`: columns to columns. Nulls are padding, and what is lost gives a warning."""
        given = (dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True))
        encoded = [warned(self._encode(row, is_from_arrow=True)[0]) for row in given]
        if len({each.is_pair for each in encoded}) > 1:
            raise MessageError("The batch holds both chats and preference pairs.", "Map each kind apart.")
        is_pair = any(each.is_pair for each in encoded)
        columns = PAIR_COLUMNS if is_pair else CHAT_COLUMNS[: 3 if self._settings.labels else 2]
        return {name: [row[name] for each in encoded for row in each.rows] for name in (*columns, *self.keep)}

    @property
    def keep(self) -> Collection[str]:
        """The columns that are copied."""
        return self._reading.keep

    def _request(self, arguments: Json) -> BuildRequest:
        options = {"add_generation_prompt": False, **arguments}
        return self._model.check_request(options.pop("messages"), with_settings(cast(Options, options), self._options))

    def _encode(self, row: Any, is_from_arrow: bool = False) -> tuple[EncodedRow, list[PromptData]]:
        example = read_example(row, self._reading, is_from_arrow)
        unread = [name for name in example.unread if name not in self.keep]
        encoded = EncodedRow(notes=example.notes, unread=unread, is_pair=example.pair is not None)
        if example.is_undesirable:
            encoded.dropped = _UNDESIRABLE
            return encoded, []
        # Cutting a row short needs its ids, and max_prompt_tokens bounds the work itself.
        needs_ids = self._settings.overflow == "truncate" or self._options.get("max_prompt_tokens") is not None
        with room_for(None if needs_ids else self._settings.max_length):
            prompts = self._pair(example, encoded) if example.pair else self._chat(example, encoded)
        kept = {name: row.get(name) if isinstance(row, Mapping) else None for name in self.keep}
        encoded.rows = [each | kept for each in encoded.rows]
        encoded.notes = list(dict.fromkeys(encoded.notes))
        if encoded.rows:
            encoded.dropped = ""
        return encoded, prompts

    def _read(self, arguments: Json, train: Train, encoded: EncodedRow) -> tuple[BuildRequest, list[int]]:
        """The request for one chat, and the messages of it that are trained."""
        request = self._request(arguments)
        template = self._model.renderer_for(bool(request.tools), request.messages).template
        encoded.unread_keys += unread_keys(request, template.source)
        trained = samples.trained_messages(request, train)
        # The template never sees a weight, so that it cannot change the ids.
        return replace(request, messages=cast(Any, list(map(_without_weight, request.messages)))), trained

    def _chat(self, example: Example, encoded: EncodedRow) -> list[PromptData]:
        model, settings, written = self._model, self._settings, []
        encoded.dropped = _UNTRAINED
        request, trained = self._read(example.request, settings.train, encoded)
        if samples.has_reasoning(request, trained, settings.history) and not settings.one_row:
            request = with_thinking_on(model, request)
        if settings.one_row:
            prompts = [samples.whole_sample(model, request, trained)]
            refuse_trained_markers(prompts[0])
            encoded.counts["unstopped_turns"] += samples.count_unstopped(prompts[0])
        elif settings.per_turn:
            prompts = samples.turn_samples(model, request, trained, settings.history)
        else:
            prompts = samples.lossless_samples(model, request, trained)
        account_for(prompts, request, trained, encoded)
        for data in prompts:
            if data.excess:
                self._room(data.excess.needed, [], encoded, is_exact=False)
                continue
            end = self._room(len(data.ids), data.assistant_mask, encoded)
            if end is None:
                continue
            ids, mask = data.ids[:end], data.assistant_mask[:end]
            row = {"input_ids": ids, "assistant_masks": mask}
            if settings.labels:
                row["labels"] = [token if bit else IGNORED_LABEL for token, bit in zip(ids, mask, strict=True)]
            encoded.rows.append(row)
            encoded.counts.update(tokens=len(ids), trained_tokens=sum(mask))
            written.append(data)
        encoded.counts["untrained"] = int(not (encoded.counts["trained_tokens"] or encoded.counts["overlong_samples"]))
        return written

    def _pair(self, example: Example, encoded: EncodedRow) -> list[PromptData]:
        assert example.pair is not None
        prompt, sides = [{**message, "weight": 0} for message in example.request["messages"]], []
        chats = [[*prompt, *map(_without_weight, side[:-1]), side[-1]] for side in example.pair]
        read = [self._read({**example.request, "messages": chat}, "all", encoded) for chat in chats]
        # An answer of several turns is one sequence only if each stays as it was generated.
        histories = ["generated" if len(side) > 1 else self._settings.history for side in example.pair]
        thinks = any(map(samples.has_reasoning, *zip(*read, strict=True), histories))  # the sides share one prompt
        for name, side, (request, trained), history in zip(_SIDES, example.pair, read, histories, strict=True):
            request = with_thinking_on(self._model, request) if thinks else request
            made = samples.turn_samples(self._model, request, trained, history)
            answers = [at for at, message in enumerate(side, len(prompt)) if message["role"] in ASSISTANT_ROLES]
            if trained != answers or any(map(_has_marks, made)):
                problem = "has text that is marked as not to be trained, and a pair has no mask."
                raise MessageError.at(name, problem, "Remove the mark.", code="bad_mark")
            account_for(made, request, trained, encoded)
            sides += made
            if len(side) > 1:
                encoded.notes.append(_LONG_ANSWER)
        chosen, rejected = sides
        if chosen.dropped != rejected.dropped:
            raise PromptTooLongError.at(
                "max_prompt_tokens",
                "gives the two answers different prompts.",
                "Use max_length.",
                code="pair_prompts_differ",
            )
        if excess := chosen.excess or rejected.excess:
            self._room(excess.needed, [], encoded, is_exact=False)
            return []
        shared = [*map(eq, chosen.ids, rejected.ids), False].index(False)
        start = min(shared, *(data.assistant_mask.index(1) for data in sides))
        if chosen.ids == rejected.ids:
            encoded.notes.append(_SAME_ANSWERS)
        longest = max(len(chosen.ids), len(rejected.ids))
        end = self._room(longest, [0] * shared + [1], encoded)
        if end is None:
            return []
        parts = (chosen.ids[:start], chosen.ids[start:end], rejected.ids[start:end])
        encoded.rows.append(dict(zip(PAIR_COLUMNS, parts, strict=True)))
        encoded.counts.update(tokens=sum(map(len, parts)), trained_tokens=sum(map(len, parts[1:])))
        return sides

    def _room(self, length: int, teaching: list[int], encoded: EncodedRow, is_exact: bool = True) -> int | None:
        """How many ids are written, or None if the sample is dropped. `teaching` is 1 where a token teaches."""
        limit, overflow = self._settings.max_length, self._settings.overflow
        if limit is None or length <= limit:
            return length
        pattern = ("It needs" if is_exact else "It needs at least") + " {length:,} tokens, and {place} is {limit:,}."
        facts = {"length": length, "limit": limit}
        excess = Note("row_too_long", pattern, place="max_length", **facts)
        if overflow == "error":
            raise PromptTooLongError(excess, "Raise that, or pass overflow='drop' or 'truncate'.", needed=length)
        if overflow == "truncate" and any(teaching[:limit]):
            encoded.counts.update(truncated_samples=1, truncated_tokens=length - limit)
            return limit
        encoded.counts["overlong_samples"] += 1
        if overflow == "truncate":
            excess = Note(
                "useless_if_cut", pattern + " Cut short, it would teach nothing.", place="max_length", **facts
            )
        encoded.dropped = excess
        return None


def prompts_of(encoder: RowEncoder, row: Any) -> tuple[EncodedRow, list[PromptData]]:
    """For drawing: the row's account, and the prompts behind what was written."""
    return encoder._encode(row)


def reading_of(encoder: RowEncoder) -> Reading:
    return encoder._reading


def _has_marks(data: PromptData) -> bool:
    """Whether anything is marked as not to be trained once the first trained turn has begun."""
    return any(end > min(data.trained or ())[0] for _, end in untrained_spans(data.rendering, data.request))


def _without_weight(message: Mapping[str, Any]) -> Json:
    kept = dict(message)
    kept.pop("weight", None)
    return kept
