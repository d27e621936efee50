"""Imputation on the command line."""

import json

import docx
import pandas as pd
import pyreadstat
import pytest
from example_data import EXAMPLES

import oddsmith as om
from oddsmith.cli import main

PIMA = str(EXAMPLES / "pima.csv")
FORMULA = "diabetes ~ glu + skin + bmi"


def test_from_an_incomplete_spss_file_to_a_pooled_word_table(tmp_path, capsys):
    frame = pd.read_csv(PIMA)
    frame["diabetes"] = 1 * (frame["diabetes"] == "Yes")
    pyreadstat.write_sav(
        frame.fillna({"skin": -9}),
        str(tmp_path / "pima.sav"),
        column_labels={"skin": "Skin fold"},
        variable_value_labels={"diabetes": {0: "No", 1: "Yes"}},
        missing_ranges={"skin": [-9]},
    )
    flags = [
        "--impute",
        "--m",
        "4",
        "--auxiliary",
        "age",
        "--seed",
        "1",
        "--table",
        str(tmp_path / "table.docx"),
    ]
    assert main(["fit", str(tmp_path / "pima.sav"), FORMULA, *flags, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["nobs"] == 300
    cells = [cell.text for row in docx.Document(tmp_path / "table.docx").tables[0].rows for cell in row.cells]
    assert any("Skin fold" in text for text in cells)


def test_a_written_stack_gives_the_fit_of_one_command(tmp_path, capsys):
    stack = str(tmp_path / "stack.csv")
    flags = ["--m", "3", "--seed", "2"]
    assert main(["impute", PIMA, FORMULA, *flags, "--output", stack, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["missing"][0]["missing"] == 98
    tables = []
    for arguments in ([stack, FORMULA, "--imputed-by", ".imp"], [PIMA, FORMULA, "--impute", *flags]):
        assert main(["fit", *arguments, "--json"]) == 0
        tables.append(pd.DataFrame(json.loads(capsys.readouterr().out)["table"]))
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "--m", "5"], "go with --impute"),
        (["fit", "--impute", "--weights", "npreg"], "takes no frequency weights"),
        (["impute", "--output", PIMA], "is an input file"),
        (["impute", "--output", "stack.xlsx"], "ends in one of"),
        (["impute", "--plot", "forest=plot.png"], "no kind of plot"),
    ],
)
def test_refusals(arguments, message, capsys):
    assert main([arguments[0], PIMA, FORMULA, *arguments[1:]]) == 2
    assert message in capsys.readouterr().err


def test_models_are_compared_on_imputations(tmp_path, capsys):
    stack = str(tmp_path / "stack.csv")
    smaller = "diabetes ~ glu + bmi"
    imputed = om.impute(FORMULA, PIMA, m=3, seed=2)
    imputed.save(stack)
    expected = om.fit(FORMULA, imputed).table().set_index("term").loc["skin", "p_value"]
    for file, flags in [(stack, ["--imputed-by", ".imp"]), (PIMA, ["--impute", "--m", "3", "--seed", "2"])]:
        assert main(["compare", file, smaller, FORMULA, *flags, "--json"]) == 0
        printed = json.loads(capsys.readouterr().out)
        assert printed["nobs"] == 300
        assert printed["comparison"][1]["p_value"] == pytest.approx(expected)
    assert main(["compare", stack, smaller, FORMULA, "--imputed-by", ".imp"]) == 0
