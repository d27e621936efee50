"""Random models with random data, each made from its number alone."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

import oddsmith as om
from validation.laws import LOG_CDF, Array, Law

# Each kind of model, and how many cases in a hundred it gets.
_SINGLE = {
    "binomial": 24, "multinomial": 9, "cumulative": 14, "adjacent": 4, "continuation": 4, "stereotype": 3,
    "poisson": 13, "negbin": 12, "gaussian": 4,
}  # fmt: skip
_MULTILEVEL = {"binomial": 5, "cumulative": 2, "poisson": 2, "negbin": 1, "gaussian": 3}
GROUP_TERMS = {
    "intercept": "(1 | g)",
    "slope": "(1 + z | g)",
    "nested": "(1 | g/h)",
    "crossed": "(1 | g) + (1 | k)",
}


@dataclass(frozen=True, eq=False)
class Case:
    """`sides` holds the family's own formulas, and `groups` a key of GROUP_TERMS or nothing."""

    number: int
    law: Law
    frame: pd.DataFrame
    right: str
    counts: tuple[str, ...] = ()
    sides: dict[str, str] = field(default_factory=dict)
    groups: str = ""

    @property
    def formula(self) -> str:
        left = f"cbind({', '.join(self.counts)})" if self.counts else "y"
        if self.counts and self.law.kind == "binomial":
            left = "cbind(y1, y0)"
        offset, groups = " + offset(o)" * ("o" in self.frame), GROUP_TERMS.get(self.groups)
        return f"{left} ~ {self.right}{offset}" + (f" + {groups}" if groups else "")

    @property
    def family(self) -> Any:
        law = self.law
        if law.is_ordinal:
            return om.Ordinal(link=law.link, model=law.kind, **self.sides)
        if law.kind == "binomial":
            return om.Binomial(law.link)
        return (
            {"poisson": om.Poisson, "negbin": om.NegativeBinomial}[law.kind](**self.sides)
            if law.zeros
            else law.kind
        )

    @property
    def vcov(self) -> str:
        """The information that the R function uses: glm, glm.nb and vglm take the expected one."""
        law = self.law
        expected = law.kind in ("binomial", "continuation", "negbin") and not law.zeros and not self.groups
        return "expected" if expected else "observed"

    def fit(self) -> Any:
        """Beyond a single random intercept R has Laplace's method only, so that is what is compared."""
        laplace = self.groups and self.law.kind != "gaussian" and not self.has_quadrature
        weights = "w" if "w" in self.frame else None
        options = {"weights": weights, "vcov": self.vcov, "quadrature": 1 if laplace else "auto"}
        return om.fit(self.formula, self.frame, self.family, **options)

    @property
    def has_quadrature(self) -> bool:
        law = self.law
        return self.groups == "intercept" and law.link == "logit" and law.kind not in ("negbin", "gaussian")

    def __str__(self) -> str:
        return f"case {self.number}: {self.formula}; {self.family}; {len(self.frame)} rows"


def _law(random: Generator, kind: str, multilevel: bool) -> Law:
    links = ["logit", "logit", "probit", "cloglog"] if multilevel else ["logit", *LOG_CDF]
    link = str(random.choice(links)) if kind in ("binomial", "cumulative", "continuation") else "logit"
    if kind in ("poisson", "negbin", "gaussian"):
        plain = multilevel or kind == "gaussian"
        return Law(kind, zeros="" if plain else str(random.choice(["", "", "zero", "hurdle"])))
    return Law(kind, link, 2 if kind == "binomial" else int(random.integers(3, 6)))


def _predictors(random: Generator, rows: int) -> pd.DataFrame:
    x = random.standard_t(4, rows) / 1.4 if random.random() < 0.3 else random.normal(size=rows)
    shares = random.dirichlet(np.full(random.integers(2, 6), 3.0))
    return pd.DataFrame(
        {
            "x": x,
            "z": random.uniform(0, 0.7) * x + random.normal(size=rows),
            "b": (random.random(rows) < random.uniform(0.1, 0.5)).astype(int),
            "f": random.choice(list("pqrst")[: len(shares)], rows, p=shares),
            "e": random.choice(["no", "yes"], rows),
        }
    )


def _terms(random: Generator, rows: int, simple: bool) -> list[str]:
    terms = ["x", *(name for name in "zbfe" if random.random() < (0.5 if rows > 40 else 0.25))]
    if simple or rows < 40:
        return terms
    for a, b in ("xf", "fe", "xz", "zb"):
        if a in terms and b in terms and random.random() < 0.3:
            terms.append(f"{a}:{b}")
    if "z" not in terms and random.random() < 0.5:
        terms.append(str(random.choice(["ns(z, df=3)", "bs(z, df=4)", "poly(z, 2)", "z + I(z^2)"])))
    return terms


def _sides(random: Generator, law: Law) -> dict[str, str]:
    if law.zeros:
        return {law.zeros: str(random.choice(["1", "z", "b", "z + e"]))}
    sides = {}
    if law.kind in ("cumulative", "adjacent", "continuation") and random.random() < 0.3:
        sides["nonparallel"] = "x"
    if law.kind == "cumulative" and random.random() < 0.3:
        sides["scale"] = str(random.choice(["z", "e"]))
    return sides


def _group_effects(random: Generator, frame: pd.DataFrame, groups: str) -> Array:
    """Add the grouping columns to the frame, and return each row's effect. Some variances are 0."""
    rows = len(frame)
    count = int(np.clip(rows // random.integers(5, 20), 8, 40))
    frame["g"], frame["h"], frame["k"] = (random.integers(0, top, rows) for top in (count, 3, 10))
    first, second = random.choice([0.0, 0.4, 0.7, 1.0], 2, p=[0.1, 0.3, 0.3, 0.3])
    others = {
        "intercept": 0,
        "slope": 0.6 * random.normal(size=count)[frame["g"]] * frame["z"].to_numpy(),
        "nested": random.normal(size=(count, 3))[frame["g"], frame["h"]],
        "crossed": random.normal(size=10)[frame["k"]],
    }
    return first * random.normal(size=count)[frame["g"]] + second * others[groups]


def _linear(random: Generator, frame: pd.DataFrame, law: Law, shift: Array | float) -> dict[str, Array]:
    """The true predictors. They use columns that the formula may not, so most models are a little wrong."""
    columns = pd.get_dummies(frame[list("xzbfe")], drop_first=True).to_numpy(float).clip(-4, 4)
    strength = random.choice([0.2, 0.5, 1.2], p=[0.4, 0.45, 0.15]) if law.levels else 0.25
    ones, rare = np.ones(len(frame)), random.random() < 0.15

    def index() -> Array:
        return columns @ random.normal(0, strength, columns.shape[1])

    centre = -2.5 if rare else random.normal(0 if law.levels else 0.8, 0.6)
    eta = {"main": centre + index() + shift, "zero": index() - 0.8, "dispersion": random.normal(0.7) * ones}
    for j, cut in enumerate(np.linspace(-1, 1, max(law.levels - 1, 0)), start=1):
        eta[str(j)] = cut * ones if law.is_ordinal else index() - 2.5 * (rare and j == 1)
        eta[f"score{j}"] = j / (law.levels - 1) * ones
    return eta


def _spoil(random: Generator, frame: pd.DataFrame) -> None:
    if random.random() < 0.15:
        centre, unit = [(0, 1e6), (0, 1e-6), (2000, 5), (1e6, 100)][random.integers(4)]
        frame["x"] = centre + unit * frame["x"]
    if random.random() < 0.2:
        for name in "xf":
            frame[name] = frame[name].mask(random.random(len(frame)) < 0.06)
    if random.random() < 0.15:
        frame["w"] = random.integers(0, 4, len(frame))


def _attempt(number: int, random: Generator, law: Law, multilevel: bool) -> Case | None:
    rows = round(np.exp(random.uniform(*np.log([80, 600] if multilevel else [20, 2000]))))
    frame, groups = _predictors(random, rows), str(random.choice(list(GROUP_TERMS))) if multilevel else ""
    if multilevel and law.is_ordinal and rows > 150:
        # clmm is slow with anything more.
        groups = "intercept"
    shift = _group_effects(random, frame, groups) if multilevel else 0.0
    if law.kind not in ("multinomial", "stereotype") and random.random() < 0.2:
        frame["o"] = random.normal(0, 0.4, rows)
        shift = shift + frame["o"].to_numpy()
    eta, counts = _linear(random, frame, law, shift), ()
    if law.levels and not multilevel and rows < 500 and random.random() < 0.25:
        chances, counts = np.exp(law.log_chances(eta)).T, tuple(f"y{j}" for j in range(law.levels))
        frame[list(counts)] = random.multinomial(
            random.integers(1, 12, rows), chances / chances.sum(1)[:, None]
        )
    else:
        frame["y"] = law.draw(random, eta)
    _spoil(random, frame)
    terms = _terms(random, rows, multilevel)
    if groups == "slope" and "z" not in terms:
        terms.append("z")
    used = frame.dropna()
    used = used[used["w"] > 0] if "w" in used else used
    seen = (used[list(counts)].sum() > 0).sum() if counts else used["y"].nunique()
    if seen < (law.levels or 3) or min(used[name].nunique() for name in "bfe") < 2:
        return None
    if not any("f" in term.split(":") for term in terms):
        frame = frame.drop(columns="f")
    return Case(
        number, law, frame, " + ".join(terms), counts, {} if multilevel else _sides(random, law), groups
    )


def case(number: int) -> Case:
    """Data are drawn again until every level occurs, or three different counts, and no predictor is constant."""
    random = np.random.default_rng(number)
    kinds = [*_SINGLE.items(), *_MULTILEVEL.items()]
    place = random.choice(len(kinds), p=[share / 100 for _, share in kinds])
    multilevel = place >= len(_SINGLE)
    law = _law(random, kinds[place][0], multilevel)
    while (made := _attempt(number, random, law, multilevel)) is None:
        pass
    return made
