"""A data set's rows as rows of ids, with an account of what became of each."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from operator import eq
from typing import Any, cast

from promptkit.batch.account import EncodedRow, account_for, warned
from promptkit.batch.columns import Reading, RowSource
from promptkit.batch.options import CHAT_COLUMNS, PAIR_COLUMNS, RowOptions, Settings, read_settings
from promptkit.batch.rows import Example, checked, read_example
from promptkit.batch.sources import Record
from promptkit.batch.stepping import Steps, in_step
from promptkit.batch.unread import unread_keys
from promptkit.errors import MessageError, PromptkitError, PromptTooLongError
from promptkit.messages import ASSISTANT_ROLES, Json
from promptkit.notes import Note
from promptkit.prompt import pipeline
from promptkit.prompt.chat_model import ChatModel
from promptkit.prompt.data import PromptData
from promptkit.prompt.fitting import build_within_budget
from promptkit.prompt.marks import untrained_spans
from promptkit.render.defaults import with_settings
from promptkit.request.options import BuildRequest, Options
from promptkit.stopping import room_for
from promptkit.training import samples
from promptkit.training.choices import IGNORED_LABEL, Train
from promptkit.training.reasoning import with_thinking_on
from promptkit.training.turn_writer import refuse_trained_markers

Outcome = tuple[EncodedRow, list[PromptData]]
"""A row's account, and the prompts behind what was written."""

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
        # Cutting a row short needs its ids, and max_prompt_tokens bounds the work itself.
        needs_ids = self._settings.overflow == "truncate" or given.get("max_prompt_tokens") is not None
        self._room_for_text = None if needs_ids else self._settings.max_length
        # A bad option is no fault of the first row.
        self._request({"messages": [{"role": "user", "content": ""}], "tools": self._reading.tools})

    def encode(self, row: Any) -> EncodedRow:
        """The ids for a row of any shape, and the account of it. A bad row raises."""
        return prompts_of(self, row)[0]

    def __call__(self, row: Any) -> list[dict[str, Any]]:
        """For Ray's `flat_map`: the rows of ids alone. What is lost gives a warning."""
        return warned(self.encode(row)).rows

    def map_batch(self, batch: Mapping[str, Sequence[Any]]) -> dict[str, list[Any]]:
        """For `datasets.map(batched=True)`: columns to columns. Nulls are padding, and what is lost gives a warning."""
        given = (dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True))
        encoded = [warned(_or_raise(outcome)[0]) for outcome in in_step(self._steps(row, "arrow") for row in given)]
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
        messages = options.pop("messages")
        return self._model.check_request(messages, with_settings(cast(Options, options), self._options), is_row=True)

    def _steps(self, row: Any, source: RowSource) -> Steps[Outcome]:
        example, keep = read_example(row, self._reading, source), self._reading.keep
        unread = [name for name in example.unread if name not in keep]
        encoded = EncodedRow([], "", example.notes, Counter(), unread, example.pair is not None, [])
        if example.is_undesirable:
            encoded.dropped = _UNDESIRABLE
            return encoded, []
        yield
        if example.pair:
            with room_for(self._room_for_text):
                prompts = self._pair(example, encoded)
        else:
            prompts = yield from self._chat(example, encoded)
        for name in keep:
            for written in encoded.rows:
                written[name] = row.get(name) if isinstance(row, Mapping) else None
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
        request.messages = list(map(_without_weight, request.messages))
        return request, trained

    def _chat(self, example: Example, encoded: EncodedRow) -> Steps[list[PromptData]]:
        model, settings, written = self._model, self._settings, []
        encoded.dropped = _UNTRAINED
        request, trained = self._read(example.request, settings.train, encoded)
        if samples.has_reasoning(request, trained, settings.history) and not settings.one_row:
            request = with_thinking_on(model, request)
        yield
        whole = None if settings.per_turn else (yield from self._whole(request))
        with room_for(self._room_for_text):
            if whole is None:
                prompts = samples.turn_samples(model, request, trained, settings.history)
            elif settings.one_row:
                prompts = [samples.whole_sample(whole, trained)]
                refuse_trained_markers(prompts[0])
                encoded.counts["unstopped_turns"] += samples.count_unstopped(prompts[0])
            else:
                prompts = samples.lossless_samples(whole, trained)
        yield
        account_for(prompts, request, trained, encoded)
        tokens = trained_tokens = 0
        for data in prompts:
            if data.excess:
                self._room(data.excess.needed, [], encoded, is_exact=False)
                continue
            ids, mask = data.ids, data.assistant_mask
            if (end := self._room(len(ids), mask, encoded)) is None:
                continue
            if end < len(ids):
                ids, mask = ids[:end], mask[:end]
            row = {"input_ids": ids, "assistant_masks": mask}
            if settings.labels:
                row["labels"] = [token if bit else IGNORED_LABEL for token, bit in zip(ids, mask, strict=True)]
            encoded.rows.append(row)
            tokens, trained_tokens = tokens + len(ids), trained_tokens + sum(mask)
            written.append(data)
        encoded.counts["tokens"], encoded.counts["trained_tokens"] = tokens, trained_tokens
        encoded.counts["untrained"] = int(not (trained_tokens or encoded.counts["overlong_samples"]))
        return written

    def _whole(self, request: BuildRequest) -> Steps[PromptData]:
        if request.max_tokens is not None:
            return build_within_budget(self._model, request)
        rendering = pipeline.render(self._model, request)
        yield
        with room_for(self._room_for_text):
            data = pipeline.encode(self._model, request, rendering)
        yield
        return data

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


def prompts_of(encoder: RowEncoder, row: Any) -> Outcome:
    return _or_raise(*in_step([encoder._steps(row, "python")]))


def encode_records(encoder: RowEncoder, records: list[Record]) -> list[EncodedRow | PromptkitError]:
    """For each row its ids, or what is wrong with it."""

    def steps(record: Record) -> Steps[EncodedRow]:
        row = record.value()
        yield
        return (yield from encoder._steps(row, "json" if record.is_json else "python"))[0]

    return list(in_step(map(steps, records)))


def _or_raise(outcome: Outcome | PromptkitError) -> Outcome:
    if isinstance(outcome, PromptkitError):
        raise outcome
    return outcome


def reading_of(encoder: RowEncoder) -> Reading:
    return encoder._reading


def _has_marks(data: PromptData) -> bool:
    """Whether anything is marked as not to be trained once the first trained turn has begun."""
    return any(end > min(data.trained or ())[0] for _, end in untrained_spans(data.rendering, data.request))


def _without_weight(message: Mapping[str, Any]) -> Any:
    return {key: value for key, value in message.items() if key != "weight"} if "weight" in message else message
