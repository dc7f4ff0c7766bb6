import numpy as np
import pandas as pd
import pytest

from hctnet_ray.errors import InputError
from hctnet_ray.features.demographics import describe_demographics


def describe(**columns):
    return describe_demographics(pd.DataFrame(columns).assign(image="a.png"))


def test_ages_are_read_as_people_write_them():
    ages = describe(age=["63", " 63.5", "63,5", "063Y", "63 years", "", "N/A", None])["age_years"]
    np.testing.assert_array_equal(ages, [63, 63.5, 63.5, 63, 63, np.nan, np.nan, np.nan])


def test_sex_means_the_same_whichever_rows_are_present():
    np.testing.assert_array_equal(
        describe(sex=["F", "male", "", "Other"])["sex_female"], [1, 0, np.nan, np.nan]
    )
    assert describe(sex=["M"])["sex_female"].tolist() == [0]
    assert describe(sex=["2", "1"]).to_dict("list") == {"sex_code": [2, 1]}


def test_empty_columns_are_missing_values():
    frame = describe(age=["", ""], sex=["", ""])
    assert list(frame) == ["age_years", "sex_female"]
    assert frame.isna().all(axis=None)


@pytest.mark.parametrize(
    "columns", [{"age": ["old"]}, {"age": ["1958"]}, {"age": ["-4"]}, {"sex": ["1", "F"]}]
)
def test_a_value_that_cannot_be_understood_is_named(columns):
    (values,) = columns.values()
    with pytest.raises(InputError, match=f"a.png is '{values[0]}'"):
        describe(**columns)
