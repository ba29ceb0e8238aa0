import ctypes

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuctl import dcgm, errors

MEMBERS = {int: ("i64", "i"), float: ("dbl", "d"), str: ("str", "s"), bytes: ("blob", "b")}


def sample(value, cls=dcgm.c_dcgmFieldValue_v2, **members):
    member, letter = MEMBERS[type(value)]
    made = cls(**{"fieldType": ord(letter), **members})
    setattr(made.value, member, value)
    return made


def both_ways(one):
    return dcgm.decode_value(one), dcgm.decode_values((type(one) * 1)(one))[0]


@pytest.mark.parametrize("value", [0, -5, 2**31 - 16, 2**63 - 17, 0.0, 2.0**47 - 1, "", "é <<<"])
def test_a_reading_is_itself(value):
    assert [(type(v), v) for v in both_ways(sample(value))] == [(type(value), value)] * 2


def test_a_blob_keeps_its_zeros():
    assert both_ways(sample(b"\0\1")) == (b"\0\1".ljust(4096, b"\0"),) * 2


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ((9223372036854775792, 140737488355328.0, "<<<NULL>>>"), errors.NoDataError),
        ((9223372036854775793, 140737488355329.0, "<<<NOT_FOUND>>>"), errors.NotFoundError),
        ((9223372036854775794, 140737488355330.0, "<<<NOT_SUPPORTED>>>"), errors.NotSupportedError),
        ((9223372036854775795, 140737488355331.0, "<<<NOT_PERM>>>"), errors.NoPermissionError),
        ((2**63 - 1, 1e300, "<<<NEW>>>"), errors.NoDataError),
    ],
)
def test_a_blank_is_its_reason(values, reason):
    assert {type(v) for value in values for v in both_ways(sample(value))} == {reason}


def test_a_bad_status_hides_the_zero_that_comes_with_it():
    assert both_ways(sample(0, status=-16)) == (dcgm.DCGMError_NotWatched(),) * 2


def test_an_unknown_type_is_no_reading():
    assert {type(v) for v in both_ways(sample(1, fieldType=0))} == {errors.NoDataError}


def test_a_structs_member_is_blank_by_its_own_width():
    assert isinstance(dcgm.why_blank(2147483634, bits=32), errors.NotSupportedError)
    assert dcgm.why_blank(2147483634) is None


VALUES = st.one_of(
    st.integers(-(2**63), 2**63 - 1),
    st.floats(),
    st.sampled_from(["text", dcgm.DCGM_STR_BLANK, dcgm.DCGM_INT64_NOT_FOUND]),
)


@given(
    st.sampled_from([dcgm.c_dcgmFieldValue_v1, dcgm.c_dcgmFieldValue_v2]),
    st.lists(st.tuples(VALUES, st.sampled_from([0, 0, -14])), max_size=6),
)
def test_the_fast_path_agrees_with_the_plain_one(cls, rows):
    samples = (cls * len(rows))(*(sample(value, cls, status=status) for value, status in rows))
    assert repr(dcgm.decode_values(samples)) == repr([dcgm.decode_value(s) for s in samples])


def test_readings_say_whose_they_are():
    samples = (dcgm.c_dcgmFieldValue_v2 * 2)(
        sample(1.5, entityGroupId=1, entityId=2**32 - 1, fieldId=155, ts=10),
        sample("a", entityGroupId=3, entityId=4, fieldId=50, ts=11),
    )
    assert dcgm.decode_readings(samples) == [(1, 2**32 - 1, 155, 10, 1.5), (3, 4, 50, 11, "a")]


@pytest.mark.parametrize("wrong", [[sample(1)], ctypes.pointer(sample(1)), (ctypes.c_int * 2)()])
def test_only_an_array_of_samples_is_decoded(wrong):
    with pytest.raises(TypeError, match="array of samples"):
        dcgm.decode_values(wrong)
