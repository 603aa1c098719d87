"""The loops over texts agree with plain Python, in C and in their twins."""

from decimal import Decimal

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from megascale._common.arrays import MISSING
from megascale._native import c_extension
from megascale._native.texts import Dictionary, Texts, first_uses

TEXTS = st.lists(st.text("ab\0é", max_size=12).map(str.encode), max_size=12)
quick = settings(
    derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)


@pytest.fixture(params=["C", "protobuf"], autouse=True)
def _either_scanner(request, monkeypatch):
    monkeypatch.setenv("MEGASCALE_SCANNER", request.param)


@quick
@given(st.lists(TEXTS, max_size=5))
def test_a_dictionary_keeps_its_codes_as_it_grows(batches):
    dictionary, expected = Dictionary(), {}
    for batch in batches:
        known = len(expected)
        codes = dictionary.encode(Texts.of_list(batch))
        assert codes.tolist() == [expected.setdefault(text, len(expected)) for text in batch]
        assert [batch[row] for row in first_uses(codes, known)] == list(expected)[known:]
    assert dictionary.texts.to_list() == list(expected)


@quick
@given(TEXTS, st.sampled_from([b"", b"a", b"ab", b"aba", b"\0"]))
@example([b"a", b"b"], b"ab")
def test_a_search_stays_inside_each_text(values, word):
    texts = Texts.of_list(values)
    assert texts.containing([word, b"bb"]).tolist() == [word in v or b"bb" in v for v in values]
    assert texts.starting_with(word).tolist() == [v.startswith(word) for v in values]
    assert texts.equal_to(word).tolist() == [v == word for v in values]


@quick
@given(st.lists(st.floats(-1e15, 1e15), max_size=20))
def test_reals_round_as_pythons_do(numbers):
    spelt = [f"{n:{form}}".encode() for n in numbers for form in (".3f", ".17f", ".0f")]
    spelt += [b"1.", b".5", b"-1.25e+2", b"7E-30", b"1191944.8261879999"]
    assert Texts.of_list(spelt).reals().tolist() == [float(text) for text in spelt]


def test_a_real_halfway_between_two_doubles_rounds_as_pythons_does():
    # Each is so near a halfway point that rounding to 64 bits, and then to 53, could go wrong.
    starts = np.random.default_rng(0).uniform(1e5, 9e5, 500)
    spelt = [f"{Decimal(x) + Decimal(np.spacing(x)) / 2:.13f}".encode() for x in starts]
    assert Texts.of_list(spelt).reals().tolist() == [float(text) for text in spelt]


def test_only_the_names_of_hlo_text_are_dropped():
    texts = Texts.of_list([b"%a.1 = f32[2] add(%b_2, %c-3), calls=%d", b"", b"x%", b"%%\xc3\xa9"])
    expected = [b"% = f32[2] add(%, %), calls=%", b"", b"x%", b"%%\xc3\xa9"]
    assert texts.without_names().to_list() == expected


def test_what_is_no_number_is_unknown():
    odd = [b"", b"-", b".", b"1e", b"1e+-1", b"1e100", b"nan", b"1_0", b" 1", b"1\n", b"1" * 401]
    assert np.isnan(Texts.of_list(odd).reals()).all()
    assert (Texts.of_list([*odd, b"1.0", b"9" * 19]).integers() == MISSING).all()
    assert Texts.of_list([b"-007", b"9" * 18]).integers().tolist() == [-7, 10**18 - 1]


def test_a_text_outside_its_buffer_is_refused():
    if not c_extension():
        pytest.skip("only C could read past a buffer")
    texts = Texts(b"abc", np.array([2]), np.array([2]))
    for use in (Dictionary().encode, Texts.integers, Texts.reals, lambda t: t.containing([b"a"])):
        with pytest.raises(ValueError, match="sizes"):
            use(texts)
