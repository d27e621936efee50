"""No result depends on a reference level, on a number's origin or unit, or on how repeated rows are laid out."""

import numpy as np
import pytest
from catalogue import EVERY_ENTRY
from numpy.testing import assert_allclose

import oddsmith as om

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.OddsmithWarning")
KINDS = {
    "plain": ("", {}),
    "firth": ("", {"method": "firth"}),
    "robust": ("", {"vcov": "robust"}),
    "clustered": ("", {"cluster": "site"}),
    "multilevel": (" + (1 | site)", {}),
}
# What each method gives that must not change. Those that a fit refuses must be refused every time.
METHODS = {
    "criteria": lambda fit, rows: [fit.loglik, fit.aic, fit.bic],
    "anova": lambda fit, rows: fit.anova()["p_value"],
    "likelihood ratios": lambda fit, rows: fit.anova("lr")["p_value"],
    "predict": lambda fit, rows: fit.predict(rows[:5]),
    "means": lambda fit, rows: (
        fit.margins("arm", kind="mean").sort_values(["contrast", "outcome"]).filter(like="conf")
    ),
    "slope": lambda fit, rows: fit.margins("x")["statistic"],
    "goodness of fit": lambda fit, rows: fit.goodness_of_fit().r_squared,
    "classification": lambda fit, rows: fit.classification().confusion,
    "proportional odds": lambda fit, rows: fit.proportional_odds().tests["p_value"],
    "overdispersion": lambda fit, rows: fit.overdispersion()["p_value"],
    "variances": lambda fit, rows: fit.variances()[["estimate", "conf_high"]],
}
CHANGES = {
    "reference": lambda rows: (rows, 'C(arm, reference="b")', "n"),
    "origin and unit": lambda rows: (rows.assign(x=500 + 30 * rows["x"]), "arm", "n"),
    "repeated and shuffled": lambda rows: (
        rows.loc[rows.index.repeat(rows["n"])].sample(frac=1, random_state=1),
        "arm",
        None,
    ),
}


def figures(entry, kind, rows, arm, weights):
    groups, options = KINDS[kind]
    try:
        fit = om.fit(f"{entry.left} ~ x + {arm}{groups}", rows, entry.family, weights=weights, **options)
    except om.OddsmithError:
        return {}
    first_rows, results = rows[~rows.index.duplicated()].sort_index(), {}
    for name, method in METHODS.items():
        try:
            results[name] = np.asarray(method(fit, first_rows), float)
        except om.OddsmithError:
            continue
    return results


@pytest.mark.parametrize("index", range(len(EVERY_ENTRY)), ids=list(map(str, EVERY_ENTRY)))
@pytest.mark.parametrize("turn", range(2))
def test_results_do_not_change(index, turn):
    """Each family is tried as a plain fit and as one other kind, which the families take in turns."""
    entry, random = EVERY_ENTRY[index], np.random.default_rng(index)
    kind = list(KINDS)[turn and 1 + index % (len(KINDS) - 1)]
    rows = entry.data(200, seed=index)
    blurred = rows["y"] + random.normal(0, 1.5 * rows["y"].std(), len(rows))
    rows = rows.assign(
        arm=rows["g"].map(dict(zip("abcdef", "aabbcc", strict=True))),
        n=random.integers(1, 3, len(rows)),
        site=blurred.rank().astype(int) // 14,
    )
    expected = figures(entry, kind, rows, "arm", "n")
    assert turn or {"criteria", "anova", "predict", "means", "slope"} <= set(expected)
    for change, changed in CHANGES.items():
        actual = figures(entry, kind, *changed(rows))
        assert list(actual) == list(expected), change
        for name in expected:
            assert_allclose(
                actual[name], expected[name], rtol=2e-3, atol=1e-6, err_msg=f"{kind}, {change}: {name}"
            )
