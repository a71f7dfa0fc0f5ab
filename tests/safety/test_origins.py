"""The exact origin of each character, through each function of the guard. Masks are made from these.

An origin is shown as its number if it is data, and as T if it is the template.
"""

import json
import pickle
import random
import re
from types import SimpleNamespace

import pytest

from promptkit import Trusted, guard
from promptkit.guard import Cut, Ledger, Rendering, concat, distrust
from promptkit.guard.traced import grant
from tests.safety.tiny import origins


def mixed(text, shown):
    assert len(text) == len(shown)
    return concat(grant(c) if at == "T" else distrust(c, int(at)) for c, at in zip(text, shown, strict=True))


def both(result):
    return (result, origins(result)) if isinstance(result, str) else list(map(both, result))


def free(_steps):
    assert _steps > 0


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        *[(name, given) for name in ("strip", "lstrip", "rstrip") for given in [(), (" a",), ("x",), (" ab\n",)]],
        *[(name, (affix,)) for name in ("removeprefix", "removesuffix") for affix in (" a", "a ", "x")],
        *[(name, given) for name in ("split", "rsplit") for given in [(), ("a",), ("a", 1), (None, 1), ("ab",)]],
        *[(name, (sep,)) for name in ("partition", "rpartition") for sep in ("a", "ab", "x")],
        *[("splitlines", given) for given in [(), (True,)]],
    ],
)
def test_a_piece_has_the_origins_that_it_had_in_the_whole(method, arguments):
    text = " ab\nab a "
    numbered = concat([distrust(char, at + 1) for at, char in enumerate(text)])
    result, expected = getattr(numbered, method)(*arguments), getattr(text, method)(*arguments)
    assert result == expected
    pieces = [result] if isinstance(result, str) else result
    places = [int(at) - 1 for piece in pieces for at in origins(piece)]
    assert "".join(text[at] for at in places) == "".join(pieces)
    assert places == sorted(set(places))
    assert all(origins(piece) in "123456789" for piece in pieces)


@pytest.mark.parametrize(
    ("old", "count", "expected"),
    [
        ("ab", -1, "TT4TT"),
        ("ab", 1, "TT456"),
        ("ab", 0, "23456"),
        ("ab", 9, "TT4TT"),
        ("x", -1, "23456"),
        ("", -1, "TT2TT3TT4TT5TT6TT"),
        ("", 1, "TT23456"),
        ("", 3, "TT2TT3TT456"),
    ],
)
def test_a_replacement_brings_its_own_origins(old, count, expected):
    result = mixed("abcab", "23456").replace(old, grant("xy"), count)
    assert both(result) == ("abcab".replace(old, "xy", count), expected)


def test_replace_replaces_all_by_default():
    assert both(mixed("aaa", "234").replace("a", "b")) == ("bbb", "111")


def test_a_character_that_grows_keeps_its_origin():
    assert both(mixed("ßaß ß", "23456").upper()) == ("SSASS SS", "22344566")
    assert both(mixed("ßß ßaß", "234567").title()) == ("Ssß Ssaß", "22345567")
    assert both(mixed("a ßß", "2234").title()) == ("A Ssß", "22334")


@pytest.mark.parametrize("method", ["lower", "upper", "title", "capitalize", "casefold", "swapcase"])
def test_a_change_of_case_keeps_origins(method):
    assert both(getattr(mixed("aB", "2T"), method)()) == (getattr("aB", method)(), "2T")


@pytest.mark.parametrize("method", ["strip", "lstrip", "rstrip"])
def test_a_text_with_nothing_to_strip_is_not_copied(method):
    """A render pays for each new string."""
    text = grant("a")
    assert getattr(text, method)() is text is text.replace("x", "y")


def test_a_plain_string_is_lifted_to_data():
    assert both(guard.lift("a") + guard.lift(grant("b"))) == ("ab", "1T")
    assert type(guard.lift("a")) is guard.Traced


def test_joining_and_repeating_keep_origins():
    text = mixed("ab", "2T")
    assert both([text + "c", "c" + text, text * 2, 2 * text]) == [
        ("abc", "2T1"),
        ("cab", "12T"),
        *[("abab", "2T2T")] * 2,
    ]
    assert both(text.join(["c", grant("d")])) == ("cabd", "12TT")
    assert both(list(text)) == [("a", "2"), ("b", "T")]
    assert both(pickle.loads(pickle.dumps(text))) == ("ab", "2T")


@pytest.mark.parametrize("text", [grant("a"), Trusted("a"), Trusted("a") + "b"], ids=type)
def test_what_is_no_string_may_add_and_multiply_itself(text):
    class Other:
        def __radd__(self, _):
            return "other"

        __rmul__ = __radd__

    assert text + Other() == text * Other() == "other"
    assert text.__radd__(1) is NotImplemented


@pytest.mark.parametrize("kind", [Trusted, lambda text: Trusted(text) + ""], ids=["whole", "joined"])
def test_text_that_is_added_to_trusted_text_stays_apart(kind):
    def trusted(joined):
        return [(piece, isinstance(piece, Trusted)) for piece in joined.pieces if piece]

    assert trusted(kind("a") + "b") == trusted("b" + kind("a"))[::-1] == [("a", True), ("b", False)]
    assert (kind("a") + "b", "b" + kind("a")) == ("ab", "ba")


def test_parsed_json_has_the_origin_of_its_text_if_that_has_only_one():
    for text, expected in [(distrust('{"a":["b",1]}', 5), "5"), (mixed('{"a":["b",1]}', "T" * 12 + "5"), "1")]:
        ((key, (item, number)),) = guard.from_json(text).items()
        assert (both([key, item]), number) == ([("a", expected), ("b", expected)], 1)
    assert origins(guard.like("a", guard.EMPTY) + guard.like("a", mixed("ab", "23"))) == "11"


@pytest.mark.parametrize("is_ascii", [False, True])
def test_json_keeps_the_origins_of_its_strings(is_ascii):
    value = {mixed("b", "2"): [7, mixed('é"c', "3T4")], mixed("a", "5"): mixed("a", "T")}
    accent = "3" * (6 if is_ascii else 1)
    for sort, expected in [(False, f"1121111111{accent}TT4111151111T11"), (True, f"1151111T111121111111{accent}TT411")]:
        text = guard.as_json(value, free, is_ascii, None, None, sort)
        assert text == json.dumps(value, ensure_ascii=is_ascii, sort_keys=sort)
        assert re.sub("1+", "1", origins(text)) == re.sub("1+", "1", expected)
        assert (text[origins(text).index("4")], text[origins(text).index("2")]) == ("c", "b")
    text = guard.as_json([grant("a")], free, is_ascii, 1, (";", "="), False)
    assert both(text) == ('[\n "a"\n]', "1111T111")
    assert guard.as_json([1, 2], free, is_ascii, None, (";", "="), False) == "[1;2]"


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [("2", "2", "2222222222"), ("2", "3", "1121111311"), ("T", "T", "11T1111T11"), ("1", "1", "1111111111")],
)
def test_a_structure_whose_strings_are_all_one_piece_of_data_is_that_piece(key, value, expected):
    text = guard.as_json({mixed("a", key): mixed("b", value)}, free, False, None, None, False)
    assert both(text) == ('{"a": "b"}', expected)


def test_the_quotes_around_a_lone_string_are_not_its_own():
    assert both(guard.as_json(mixed("a\n", "22"), free, False, None, None, False)) == ('"a\\n"', "12221")


def test_python_keeps_the_origins_of_its_strings():
    assert both(guard.as_python(mixed("'\n", "2T"), free)) == ('"\'\\n"', "12TT1")
    assert both(guard.as_python((mixed("'\"", "2T"), grant("X")), free)) == ("""('\\'"', 'X')""", "1122T1111T11")
    assert both(guard.as_python([1, 2, grant("a")], free)) == ("[1, 2, 'a']", "11111111T11")
    for value in ([{"a"}, grant("a")], [grant("a"), {"a"}], [{"'"}, grant("'")]):
        assert set(origins(guard.as_python(value, free))) == {"1"}


def rendering_of(text, shown, **more):
    return Rendering(mixed(text, shown), Ledger(), {0: "user"}, **more)


def test_a_rendering_tells_where_its_data_is():
    rendering = rendering_of("abcdefgh", "T22T1123")
    assert rendering.data_runs == [(1, 3, 2), (4, 6, 1), (6, 7, 2), (7, 8, 3)]
    assert rendering.spans_by_origin == {2: [(1, 3), (6, 7)], 1: [(4, 6)], 3: [(7, 8)]}
    assert [rendering.printed(origin) for origin in (2, 9)] == ["bcg", ""]
    assert [rendering.has_data(*span) for span in [(0, 1), (0, 2), (3, 4)]] == [False, True, False]
    assert [rendering.after_unknown(at) for at in (3, 4)] == [3, 6]
    assert [rendering.is_trusted_at(at) for at in (0, 1)] == [True, False]
    assert [rendering.origin_at(at) for at in (0, 4)] == [(None, "template", ""), (None, "other", "")]
    assert (rendering.prefill_start, rendering.notes, rendering.generated) == (None, (), ())


def test_a_rendering_finds_an_origin_that_stands_whole():
    rendering = rendering_of("abcdef", "22T232")
    asked = [(2, 2, 0), (2, 3, 0), (2, 1, 2), (2, 2, 2), (3, 1, 0), (4, 1, 0), (4, 0, 0)]
    assert [rendering.find_whole(*each) for each in asked] == [0, -1, 3, -1, 4, -1, -1]


def test_a_splice_moves_all_that_points_into_the_text():
    rendering = rendering_of("abcdefg", "T23T45T", notes=("note",), generated=[(0, 1), (2, 3), (4, 5), (6, 7)])
    assert rendering.splice(0, 0, "x").prefill_start is None
    rendering.prefill_start = 3
    spliced = rendering.splice_all([(1, 3, grant("x")), (4, 6, distrust("yyyy", 9))])
    assert both(spliced[:]) == ("axdyyyyg", "TTT9999T")
    assert (spliced.generated, spliced.prefill_start) == ([(0, 1), (1, 2), (3, 3), (7, 8)], 2)
    assert (spliced.ledger, spliced.roles, spliced.notes) == (rendering.ledger, {0: "user"}, ("note",))
    assert both(rendering.splice(2, None, "x")[:]) == ("abx", "T21")
    assert both(rendering.splice(2, 3, "")[:]) == ("abdefg", "T2T45T")


@pytest.mark.parametrize(
    ("shown", "parts", "spelled"),
    [
        ("2TT2TT2", ("a", "<>", "b", "<>", "c"), []),
        ("TT2TTTT", ("a<>b", "<>", "c"), [(1, 3, "<>")]),
        ("2TT22T2", ("a", "<>", "b<>c"), [(4, 6, "<>")]),
    ],
)
def test_a_cut_tells_marks_from_what_data_spelled(shown, parts, spelled):
    cut = Cut(mixed("a<>b<>c", shown), re.compile("(<>)"))
    assert (cut.parts, cut.spelled) == (parts, spelled)


def test_a_cut_checks_each_character_of_each_token():
    for at in range(16):
        cut = Cut(mixed("<>" * 8, "T" * at + "2" + "T" * (15 - at)), re.compile("(<>)"))
        assert (len(cut.parts[1::2]), [start for start, _, _ in cut.spelled]) == (7, [at - at % 2])


def test_a_cut_that_starts_later_is_shifted():
    cut = Cut(grant("ab<>c<>d"), re.compile("(<>)"))
    assert cut.keeping([(2, 4, "<>"), (5, 7, "<>")], 1).parts == ("b", "<>", "c", "<>", "d")
    assert cut.keeping([]).parts == ("ab<>c<>d",)


def test_the_text_that_promptkit_may_add_is_trusted():
    constants = [guard.EMPTY, guard.SPACE, guard.LINE_BREAK, guard.BLANK_LINE]
    assert both(constants) == [("", ""), (" ", "T"), ("\n", "T"), ("\n\n", "TT")]
    for table in (guard.ROLES, guard.REASONING_MARKERS):
        assert both(table.values()) == [(key, "T" * len(key)) for key in table]


TOKENS = re.compile("(<>a>|<>|>a)")


def random_text(chance):
    pieces = chance.choices(["<>", "<", ">", "a", "a>", "<>a>", "bb"], k=chance.randrange(9))
    return concat([mixed(piece, chance.choice("TTTTTT23") * len(piece)) for piece in pieces])


def test_a_cut_that_continues_another_is_the_cut_of_its_own_text():
    chance = random.Random(0)
    for _ in range(150):
        text = random_text(chance)
        cut = Cut(text, TOKENS)
        for _ in range(4):
            kept = text[: chance.choice([None, None, -1, -3, 2])]
            text = chance.choice([kept] * 6 + [distrust(kept, 2), grant(kept), kept.replace("b", "a")]) + random_text(
                chance
            )
            cut = chance.choice([cut] * 8 + [cut.keeping([], 1)]).continued(text, 4)
            fresh = Cut(text, TOKENS)
            assert (cut.parts, cut.spelled) == (fresh.parts, fresh.spelled)


def test_a_cut_searches_only_what_follows_the_start_that_it_shares():
    searched = []
    spy = SimpleNamespace(split=lambda text: searched.append(text) or TOKENS.split(text))
    cut = Cut(mixed("<>b<>bb<>bbb<>c", "TT2TT22TT222TTT"), spy)
    for added in (2, 3):
        text = mixed("<>b<>bb<>bbb", "TT2TT22TT222") + mixed("<>bbb", "TT333") * added
        cut = cut.continued(text, 3)
    assert searched[1:] == ["bbb<>bbb<>bbb", "bbb<>bbb"]


@pytest.mark.parametrize(
    ("text", "shown", "expected"),
    [("abc", "T2T", 3), ("abx", "T2T", 2), ("xbc", "T2T", 0), ("abc", "T22", 0), ("abc", "T3T", 0), ("abx", "TTT", 0)],
)
def test_a_cut_tells_how_far_another_text_has_its_data(text, shown, expected):
    assert Cut(mixed(text, shown), TOKENS).shared_with(mixed("abcd", "T2T3")) == expected


def test_what_a_template_wrote_after_the_last_data_need_not_be_shared():
    assert Cut(mixed("abxy", "T2TT"), TOKENS).shared_with(mixed("abcd", "T2T3")) == 2


def test_a_slice_of_a_rendering_keeps_its_origins():
    rendering = rendering_of("abc", "T23")
    assert both([rendering[:], rendering[1:]]) == [("abc", "T23"), ("bc", "23")]


def test_a_rendering_is_not_taken_for_whole_until_that_is_found():
    assert rendering_of("a", "T").is_whole is False
