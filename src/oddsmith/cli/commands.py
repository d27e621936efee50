"""The list of commands. A command's module loads only when it is run, or its help is asked for."""

from typing import NamedTuple

FIT = "Fit a model"
FOLLOW = "Results of a model, from its data and formula or from a saved file"
DATA = "Without a model"
SECTIONS = (FIT, FOLLOW, DATA)


class Command(NamedTuple):
    """The function has the command's name, with underscores for hyphens, and is in `oddsmith.cli.<module>`."""

    name: str
    module: str
    section: str
    purpose: str
    example: str

    @property
    def function(self) -> str:
        return f"oddsmith.cli.{self.module}:{self.name.replace('-', '_')}"


COMMANDS = (
    Command(
        "fit",
        "fit",
        FIT,
        "Fit a regression by maximum likelihood.",
        'birthwt.csv "low ~ smoke + lwt + C(race)"',
    ),
    Command(
        "sample",
        "sample",
        FIT,
        "Sample the posterior of a regression.",
        'birthwt.csv "low ~ smoke + lwt" --prior "smoke=Normal(0, 1)" --seed 1',
    ),
    Command(
        "compare",
        "compare",
        FIT,
        "Compare models of the same rows.",
        'birthwt.csv "low ~ smoke" "low ~ smoke + C(race)"',
    ),
    Command(
        "impute",
        "impute",
        FIT,
        "Impute missing values, compatibly with a model.",
        'pima.csv "diabetes ~ glu + skin + bmi" --seed 1 --output stack.csv',
    ),
    Command(
        "predict",
        "predict",
        FIT,
        "Predict new rows from a saved model.",
        "model.json new.csv --keep id --output predictions.csv",
    ),
    Command(
        "table",
        "paper",
        FOLLOW,
        "Tabulate crude and adjusted ratios, or risk differences.",
        'birthwt.csv "low ~ smoke + lwt" --measure "risk ratio" --table table2.docx',
    ),
    Command(
        "subgroups",
        "paper",
        FOLLOW,
        "Give an effect in subgroups, with their forest plot.",
        'birthwt.csv "low ~ smoke + lwt" --term smoke --by race --plot subgroups.pdf',
    ),
    Command(
        "dose-response",
        "paper",
        FOLLOW,
        "Draw a dose-response curve, and test its non-linearity.",
        'birthwt.csv "low ~ smoke + ns(lwt, df=3)" --versus 120 --plot curve.pdf',
    ),
    Command(
        "contrasts",
        "exposures",
        FOLLOW,
        "Compare the levels of a factor, or test their trend.",
        'birthwt.csv "low ~ smoke + C(race)" --term race --exponentiate',
    ),
    Command(
        "interaction",
        "exposures",
        FOLLOW,
        "Measure additive interaction: RERI and the synergy index.",
        'birthwt.csv "low ~ smoke * ui + lwt" --term smoke --term ui',
    ),
    Command(
        "attributable",
        "exposures",
        FOLLOW,
        "Estimate an attributable fraction.",
        'birthwt.csv "low ~ smoke + lwt" --term smoke',
    ),
    Command(
        "validate",
        "validate",
        FOLLOW,
        "Measure how well a model predicts new rows.",
        'birthwt.csv "low ~ smoke + lwt + C(race)" --bootstrap 200 --seed 1',
    ),
    Command(
        "equation",
        "validate",
        FOLLOW,
        "Write a model out in full, to work its risks by hand.",
        'birthwt.csv "low ~ smoke + ns(lwt, 3)"',
    ),
    Command(
        "flow",
        "flow",
        FOLLOW,
        "Count the rows left after each exclusion, for a flow chart.",
        'birthwt.csv "low ~ smoke + lwt" --where "age >= 20" --table flow.docx',
    ),
    Command(
        "describe",
        "describe",
        DATA,
        "List a file's columns, or make Table 1.",
        "birthwt.csv age lwt race --by smoke --table table1.docx",
    ),
    Command(
        "crosstab",
        "standalone",
        DATA,
        "Cross-tabulate two columns.",
        "birthwt.csv smoke low --strata race",
    ),
    Command(
        "growth",
        "standalone",
        DATA,
        "Fit a growth curve.",
        "uspop.csv year population",
    ),
)
# Those that can be a step of an analysis, or take their options from a file.
STEP_COMMANDS = tuple(command.name for command in COMMANDS)
