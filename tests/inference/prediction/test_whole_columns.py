"""`margins` changes a column in all its terms at once."""

import numpy as np
import pandas as pd
import pytest
from example_data import BIRTHWT
from numpy.testing import assert_allclose

import oddsmith as om

FIGURES = ["estimate", "std_error"]


def test_comparisons_of_one_label_column_give_its_levels():
    data = BIRTHWT.assign(a=np.array(list("pqr"))[BIRTHWT["race"] - 1])
    table = om.fit('low ~ I(a == "q") + I(a == "r") + age', data).margins("a")
    expected = om.fit("low ~ a + age", data).margins("a")
    assert table["contrast"].tolist() == ["q - p", "r - p"]
    assert_allclose(table[FIGURES], expected[FIGURES], rtol=1e-6)


def test_steps_in_a_number_give_the_bands_between_them():
    table = om.fit("low ~ I(age > 20) + I(age > 25)", BIRTHWT).margins(kind="mean")
    shares = BIRTHWT.groupby(pd.cut(BIRTHWT["age"], [0, 20, 25, 99]), observed=True)["low"].mean()
    assert table["contrast"].tolist() == ["14 to 20", "21 to 25", "26 to 45"]
    assert_allclose(table["estimate"], shares, rtol=1e-6)


def test_a_band_that_another_interrupts_is_not_called_a_range():
    table = om.fit("low ~ I(ftv == 1) + I(ftv == 2)", BIRTHWT).margins(kind="mean")
    assert table["contrast"].tolist() == ["others, such as 0", "1", "2"]


def test_a_step_beside_a_slope_moves_with_its_column():
    fit = om.fit("low ~ age + I(age > 25)", BIRTHWT)
    older = fit.predict(BIRTHWT.assign(age=BIRTHWT["age"] + 1))["estimate"].mean()
    assert fit.margins(kind="ratio")["estimate"].item() == pytest.approx(older / BIRTHWT["low"].mean())
    with pytest.warns(om.OddsmithWarning, match=r"leaves out any jump at I\(age > 25\)"):
        assert fit.margins()["term"].tolist() == ["age"]
    with pytest.raises(om.OddsmithError, match=r"cannot change alone.*'age'"):
        fit.margins("I(age > 25)")


def test_a_comparison_is_not_varied_against_the_value_that_at_gives_its_column():
    fit = om.fit("low ~ I(age > 25) + smoke", BIRTHWT)
    assert fit.margins(at={"age": 20})["term"].tolist() == ["smoke"]
    with pytest.raises(om.OddsmithError, match="leave 'age' out of at"):
        fit.margins("I(age > 25)", at={"age": 20})
