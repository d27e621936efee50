"""Dates, times and durations mean the same in every format, and in new rows."""

import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from matplotlib.figure import Figure
from pytest import approx
from two_halves import STREAMED, Y, and_loaded, halves, ratio, risks, written

import oddsmith as om
from oddsmith.cli import main

HERE = Path(__file__).parent


pytestmark = pytest.mark.filterwarnings("error::oddsmith.OddsmithWarning")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


# 2021-07-01 is day 22,462 since 1960, and day 160,237 since 14 October 1582.
@pytest.mark.parametrize(
    ("kind", "shown", "stored", "expected"),
    [
        ("dta", "%tdDD/NN/CCYY", 22_462, "2021-07-01"),
        ("dta", "%-td", 22_462, "2021-07-01"),
        ("dta", "%dM_d,_CY", 22_462, "2021-07-01"),
        ("dta", "%tcDDmonCCYY_HH:MM", 22_462.5 * 86_400_000, "2021-07-01 12:00"),
        ("dta", "%tC", 22_462 * 86_400_000 + 27_000, "2021-07-01"),
        ("dta", "%tw", 61 * 52 + 2, "2021-01-15"),
        ("dta", "%tm", 61 * 12 + 6, "2021-07-01"),
        ("dta", "%tq", 61 * 4 + 2, "2021-07-01"),
        ("dta", "%th", -1, "1959-07-01"),
        ("xport", "MONYY7.", 22_462, "2021-07-01"),
        ("xport", "DDMMYYP10.", 22_462, "2021-07-01"),
        ("xport", "E8601DA10.", 22_462, "2021-07-01"),
        ("xport", "DTDATE9.", 22_462 * 86_400, "2021-07-01"),
        ("sav", "QYR8", 160_237 * 86_400, "2021-07-01"),
        ("sav", "YMDHMS20", 160_237.25 * 86_400, "2021-07-01 06:00"),
    ],
)
def test_dates_in_any_display_format(kind, shown, stored, expected):
    day = om.read(
        written(kind, {"day": [float(stored), np.nan], "n": 1.0}, variable_format={"day": shown})
    ).day
    assert day.iloc[0] == pd.Timestamp(expected) and pd.isna(day.iloc[1])


@pytest.mark.parametrize(("kind", "shown"), [("dta", "%ty"), ("sav", "F8.2"), ("xport", "DOLLAR8.2")])
def test_other_display_formats_leave_numbers(kind, shown):
    assert om.read(written(kind, {"x": [2021.0]}, variable_format={"x": shown})).x.tolist() == [2021]


@pytest.mark.parametrize("options", [{}, STREAMED])
@pytest.mark.parametrize("name", ["trial.sav", "trial.dta", "trial13.dta", "trial.xpt"])
def test_files_from_haven(name, options):
    path = HERE / "labelled" / name
    for term in (
        'I(day >= "2020-01-01")',
        'I(moment > as.Date("2020-01-01"))',
        'I(town == "Ålesund")',
        "I(sex == 2)",
    ):
        assert ratio(f"dead ~ {term}", path, **options) == approx(9)
    assert om.read(path).town.iloc[0] == "Orléans café"
    table = om.fit("dead ~ sex", path, **options).ratio_table().markdown()
    assert "Sex at birth" in table and (name == "trial.xpt" or "Männlich" in table)


def test_durations_and_times_of_day_are_days():
    stay = [datetime.timedelta(days=days) for days in halves(0.5, 1.5)]
    book = openpyxl.Workbook()
    for row in [("dead", "stay"), *zip(Y, halves(datetime.time(12), stay[-1]), strict=True)]:
        book.active.append(row)
    book.save("a.xlsx")
    frame = pd.DataFrame({"dead": Y, "stay": stay})
    frame.to_parquet("pandas.parquet")
    pl.DataFrame({"dead": Y, "stay": stay}).write_parquet("polars.parquet")
    duckdb.from_df(frame).write_parquet("duckdb.parquet")
    others = [HERE / "labelled" / "trial.sav", HERE / "labelled" / "trial.xpt"]
    for data in (frame, "a.xlsx", "pandas.parquet", "polars.parquet", "duckdb.parquet", *others):
        assert ratio("dead ~ stay", data) == approx(9)
    assert ratio("dead ~ stay", "pandas.parquet", **STREAMED) == approx(9)
    clock = {"dead": Y, "at": halves(datetime.time(6), datetime.time(18))}
    for data in (clock, pa.table(clock), pl.DataFrame(clock)):
        assert ratio("dead ~ I(2 * at)", data) == approx(9)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Denver"])
def test_a_zoned_time_keeps_its_local_day(zone):
    midnight = datetime.datetime(2023, 1, 15, tzinfo=ZoneInfo(zone))
    columns = {"y": Y, "at": halves(midnight - datetime.timedelta(minutes=1), midnight)}
    pq.write_table(pa.table(columns), "a.parquet")
    pd.DataFrame(columns).to_csv("a.csv", index=False)
    formula = 'y ~ I(at >= as.Date("2023-01-15"))'
    for data in (
        columns,
        pd.DataFrame(columns),
        pl.DataFrame(columns),
        pa.table(columns),
        "a.parquet",
        "a.csv",
    ):
        assert ratio(formula, data) == approx(9)
    assert ratio(formula, "a.parquet", **STREAMED) == approx(9)


@pytest.mark.parametrize("options", [{}, STREAMED])
def test_dates_are_typed_and_shown_as_text(options):
    pd.DataFrame({"y": Y, "day": halves("2023-01-01", "2023-02-01")}).to_csv("a.csv", index=False)
    for formula in ("y ~ day", "y ~ C(day)", 'y ~ I(day > "2023-01-15")'):
        fit = om.fit(formula, "a.csv", **options)
        for model in and_loaded(fit):
            for day in ("2023-02-01", "1 Feb 2023", datetime.date(2023, 2, 1), pd.Timestamp("2023-02-01")):
                assert risks(model, {"day": day}) == approx([0.75])
            assert risks(model, "a.csv") == approx(halves(0.25, 0.75))
        means = fit.margins([], at={"day": ["2023-01-01", "2023-02-01"]}, kind="mean")
        assert means.estimate.tolist() == approx([0.25, 0.75])
        assert list(map(str, means.day)) == ["2023-01-01", "2023-02-01"]
    assert om.fit("y ~ day", "a.csv", **options).margins().contrast.item() == "2023-02-01 - 2023-01-01"
    fit = om.fit('y ~ C(day, reference="2023-02-01")', "a.csv", **options)
    assert fit.coef["day[2023-01-01]"] == approx(-np.log(9))
    with pytest.raises(om.OddsmithError, match=r"'01/02/2023'.*year-month-day"):
        fit.predict({"day": "01/02/2023"})


@pytest.mark.parametrize("formula", ["y ~ 1 + (1 | day)", "y ~ day + (1 | day)"])
def test_groups_are_shown_as_dates(formula):
    days = pd.date_range("2023-01-01", periods=4).repeat(20)
    fit = om.fit(formula, {"y": Y + Y[::-1], "day": days})
    for model in and_loaded(fit):
        assert "2023-01-03" in model.group_effects().to_numpy()
        assert risks(model, {"day": "2023-01-03"}) == approx([risks(fit, None)[40]])


def test_typed_dates_follow_the_fitted_file():
    pd.DataFrame({"y": Y, "day": halves("13/01/2023", "01/02/2023")}).to_csv("a.csv", index=False)
    assert risks(om.fit("y ~ day", "a.csv"), {"day": "01/02/2023"}) == approx([0.75])


@pytest.mark.parametrize("options", [{}, STREAMED])
@pytest.mark.parametrize(
    ("first", "second", "days_apart"),
    [
        ("06:00:00", "18:00:00", 0.5),
        ("06:00:00.000000000", "42:00:00.000000000", 1.5),
        ("12:00:00 AM", "6:00:00 PM", 0.75),
        ("-06:00:00", "06:00:00", 0.5),
        ("-1 days +18:00:00", "1 days 18:00:00", 2),
        ("31DEC2019:06:00:00", "01JAN2020:18:00:00", 1.5),
    ],
)
def test_times_in_a_text_file_are_days(first, second, days_apart, options):
    pd.DataFrame({"y": [*Y, 1], "time": [*halves(first, second), None]}).to_csv("a.csv", index=False)
    fit = om.fit("y ~ time", "a.csv", **options)
    assert fit.coef["time"] == approx(np.log(9) / days_apart)
    for model in and_loaded(fit):
        assert risks(model, {"time": second}) == approx([0.75])
    assert ratio(f'y ~ I(time > "{first}")', "a.csv", **options) == approx(9)


def test_times_that_name_things_stay_as_written(capsys):
    times = {"shift": halves("06:00:00", "18:00:00"), "titre": halves("1:16", "1:32"), "seen": "09:30:00"}
    pd.DataFrame({"y": Y, **times}).to_csv("a.csv", index=False)
    by_shift = om.fit("y ~ C(shift)", "a.csv")
    assert by_shift.coef.index[1] == "shift[18:00:00]"
    assert risks(by_shift, {"shift": [datetime.time(18)]}) == approx([0.75])
    assert om.fit("y ~ titre", "a.csv").coef.index[1] == "titre[1:32]"
    om.fit("y ~ shift", "a.csv").save("model.json")
    main(["predict", "model.json", "a.csv", "--keep", "seen", "--keep", "shift"])
    assert '2,"09:30:00","0 days 06:00:00",' in capsys.readouterr().out


def test_a_stray_word_among_times_is_refused():
    pd.DataFrame({"y": Y, "time": [*halves("06:00:00", "18:00:00")[1:], "late"]}).to_csv("a.csv")
    with pytest.raises(om.OddsmithError, match="row 41: 'late' is not hours:minutes:seconds"):
        om.fit("y ~ time", "a.csv")


def test_an_effective_dose_in_time_is_shown_as_a_date():
    days = pd.to_datetime(halves("2020-03-01 12:00", "2020-03-11 12:00"))
    dose = om.fit("y ~ day", {"y": Y, "day": days}).effective_dose().iloc[0]
    assert dose.estimate_date == "2020-03-06"
    # The logit's error midway is sqrt(2 / 15), its slope log(9) / 10, and so the margin is 3.26 days.
    assert (dose.conf_low_date, dose.conf_high_date) == ("2020-03-03", "2020-03-09")


def test_dates_in_cross_tables_margins_and_plots():
    data = {
        "y": Y,
        "x": [0, 1] * 20,
        "day": pd.to_datetime(["2023-01-01", "2023-06-01", "2024-01-01", "2024-06-01"] * 10),
    }
    assert "2024-06-01" in str(om.crosstab(data, "day", "y"))
    fit = om.fit("y ~ x + day", data)
    assert fit.margins("x", by="day").day.iloc[0] == "2023-01-01"
    axes = Figure().subplots()
    fit.plot("curve", x="day", ax=axes)
    axes.figure.draw_without_rendering()
    assert "2024" in [label.get_text() for label in axes.get_xticklabels()]
