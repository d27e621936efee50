import numpy as np
import pandas as pd
import pyreadstat
import pytest
from example_data import BIRTHWT_FILE

import oddsmith as om

BIRTHS = pd.read_csv(BIRTHWT_FILE)
FORMULA = "low ~ smoke + lwt + C(race)"
WRITERS = {
    "csv": lambda path: BIRTHS.astype({"race": float}).to_csv(path, sep=";", decimal=","),
    "tsv.gz": lambda path: BIRTHS.to_csv(path, sep="\t", encoding="utf-16"),
    "xlsx": lambda path: BIRTHS.to_excel(path, startrow=2, startcol=1),
    "parquet": BIRTHS.to_parquet,
    "sav": lambda path: pyreadstat.write_sav(BIRTHS, path),
    "dta": lambda path: pyreadstat.write_dta(BIRTHS, path),
}


@pytest.mark.parametrize("extension", WRITERS)
def test_every_format_gives_the_fit_of_r(tmp_path, extension):
    WRITERS[extension](path := tmp_path / f"births.{extension}")
    fit = om.fit(FORMULA, path)
    assert fit.loglik == pytest.approx(-107.50732872, abs=1e-6)
    assert fit.coef["race[2]"] == pytest.approx(1.29009446, abs=1e-6)


def test_a_stray_word_stops_a_fit_unless_a_factor_is_asked_for(save):
    path = save("y,x\n" + "0,1\n1,1\n0,2\n1,2\n0,many\n1,many\n")
    for data in (path, pd.read_csv(path)):
        with pytest.raises(om.OddsmithError, match=r"'many' is not a number.*C\(x\)"):
            om.fit("y ~ x", data)
        assert list(om.fit("y ~ C(x)", data).coef.index) == ["Intercept", "x[2]", "x[many]"]


def test_a_few_bands_of_counts_are_categories(save):
    path = save("y,children\n" + "0,0\n1,0\n0,1\n1,1\n0,2-3\n1,2-3\n0,4+\n1,4+\n0,0\n")
    for data in (path, pd.read_csv(path)):
        assert list(om.fit("y ~ children", data).coef.index[2:]) == ["children[2-3]", "children[4+]"]


def test_notes_on_the_file_reach_the_fit(save):
    fit = om.fit("y ~ gene", save("y,gene\n0,AA\n1,AA\n0,Aa\n1,Aa\n"))
    assert any("letter case" in note.message for note in fit.notes)


SMALL = pd.DataFrame({"y": [0, 1, 0, 1, 1, 0, 1, 0], "x": [1.0, 2, 3, 4, 5, 6, 7, 2], "w": list("aabbaabb")})


@pytest.mark.filterwarnings("error")
def test_zoned_dates_periods_and_record_arrays():
    days = pd.to_datetime(SMALL.x, unit="D").dt.tz_localize("Asia/Tokyo")
    expected = om.fit("y ~ x", SMALL).coef
    for data in (SMALL.assign(x=days), SMALL.to_records()):
        np.testing.assert_allclose(om.fit("y ~ x", data).coef, expected)
    years = pd.PeriodIndex(["2020", "2021"], freq="Y").repeat(4)
    assert om.fit("y ~ x", SMALL.assign(x=years)).coef.index.tolist() == ["Intercept", "x[2021]"]


def test_a_column_called_intercept_has_its_own_name():
    fit = om.fit("y ~ Intercept", SMALL.rename(columns={"x": "Intercept"}))
    assert fit.coef.index.tolist() == ["Intercept", "`Intercept`"]
    np.testing.assert_allclose(fit.margins().estimate, om.fit("y ~ x", SMALL).margins().estimate)


def test_yes_with_a_space_is_still_the_event():
    padded = SMALL.assign(y=np.where(SMALL.y, "Yes ", "no"))
    np.testing.assert_allclose(om.fit("y ~ x", padded).coef, om.fit("y ~ x", SMALL).coef)


@pytest.mark.parametrize(
    ("data", "family", "message"),
    [
        (SMALL.set_index("x"), None, "'x' is the frame's index"),
        (SMALL.assign(x=np.inf).set_index(["w", SMALL.index]), None, r"in row \(a, 0\)"),
        (SMALL, om.Ordinal(levels={0, 1}), "levels must be a list"),
        (SMALL, om.Ordinal(levels=2), "levels must be a list"),
        (SMALL, om.Ordinal(nonparallel=True), "nonparallel takes terms as text"),
    ],
)
def test_slips_are_named(data, family, message):
    with pytest.raises(om.OddsmithError, match=message):
        om.fit("y ~ x", data, family)
