"""From a request and its data, in memory or in partitions, to a model and its encoded rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from oddsmith.data.columns import Array, Table
from oddsmith.data.partitions import Dataset, Partitions, Usable
from oddsmith.design.chunks import Executor
from oddsmith.design.coding import code_terms, most_coefficients, require_few_coefficients
from oddsmith.design.column_types import ColumnTypes
from oddsmith.design.layout import lay_out, power_of_two_scales
from oddsmith.design.variables import LARGEST, Schema
from oddsmith.design.whole_layout import lay_out_whole
from oddsmith.diagnostics import OddsmithError
from oddsmith.families import Distribution, Family
from oddsmith.formula import Formula, RightHandSide, Variable
from oddsmith.formula.missingness import Missingness
from oddsmith.formula.terms import columns_of
from oddsmith.model.assumptions import Assumption, Assumptions
from oddsmith.model.blocks import Model
from oddsmith.model.conditions import Condition, learn_conditions, rows_meeting
from oddsmith.model.encoding import Encoder, encode_rows
from oddsmith.model.estimation_sample import EstimationSample, Screen, ScreenedRows, Tally
from oddsmith.model.likelihood import Likelihood
from oddsmith.model.offsets import refuse_raw_exposure
from oddsmith.model.ranges import Ranges, extremes, numeric_predictors, rounded_ranges
from oddsmith.model.replicate_weights import check_replicates
from oddsmith.model.request import Request
from oddsmith.model.response import Response
from oddsmith.model.sample_design import SampleDesign
from oddsmith.model.slips import refuse_slips
from oddsmith.model.stacked import refuse_stack
from oddsmith.model.survey import Survey

if TYPE_CHECKING:
    from oddsmith.design.sets import MatchedSets


@dataclass(frozen=True)
class NuisanceEffects:
    """How many effects were estimated besides the coefficients, without those that are redundant.

    Of the `count`, some are `finite`. The others fit their rows perfectly, leaving `informative` observations.
    """

    count: int
    finite: int
    informative: float


class Originals(NamedTuple):
    """What a resample's rows were drawn from, so that no fold parts the copies of one observation.

    Each row (n,) comes from one of the fitted `rows`, and its weight counts copies of so many `distinct`
    observations.
    """

    rows: Array
    distinct: Array


@dataclass(frozen=True, eq=False)
class Problem:
    """A model that is ready to fit. The request's family is filled in. A loaded model has no `executor`."""

    request: Request
    formula: Formula
    response: Response
    model: Model
    sample: EstimationSample
    executor: Executor | None
    # The files that were read, which no output may replace.
    inputs: tuple[Path, ...] = ()
    columns: ColumnTypes = field(default_factory=ColumnTypes)
    # None until `ranges` is asked for, if the rows are in memory: most fits never need them.
    known_ranges: Ranges | None = None
    # Known once an estimator has absorbed them.
    nuisance: NuisanceEffects | None = None
    # Those of strata(), once a conditional estimator has found them.
    sets: "MatchedSets | None" = None
    # How many imputations a pooled fit stands for. Their own problems hold the rows.
    imputations: int = 0
    # Only a resample has them.
    originals: Originals | None = None

    def rows(self, purpose: str = "This", remedy: str = "") -> Executor:
        if self.executor is None:
            self.assumptions.require(purpose, Assumption.ONE_DATA_SET)
            remedy = remedy or "Fit it again."
            raise OddsmithError(
                f"{purpose} needs the fitted rows, which a saved model does not hold. {remedy}"
            )
        return self.executor

    @cached_property
    def ranges(self) -> Ranges:
        """The range of each numeric predictor in the fitted rows, rounded outward."""
        if self.known_ranges is not None:
            return self.known_ranges
        names = numeric_predictors(_sides_with_terms(self.model.distribution), self.model.layout.schema)
        return rounded_ranges(self.rows().map(lambda chunk: extremes(chunk.table, names)))

    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(self.model, self.rows())

    @property
    def family(self) -> Family:
        assert self.request.family is not None
        return self.request.family

    @property
    def family_sides(self) -> dict[str, RightHandSide]:
        """The right-hand sides of the family's options, such as `zero`, with any dot written out."""
        return self.request.parse(self.formula.columns)[1]

    @property
    def clusterings(self) -> tuple[tuple[str, ...], ...]:
        """For each way in which the rows are clustered, the columns whose combinations are its clusters."""
        return self.request.clusterings

    @property
    def cluster_columns(self) -> tuple[str, ...]:
        return self.request.cluster_columns

    @property
    def weight_column(self) -> str | None:
        """The column of frequencies or of sampling weights, if there is one."""
        return self.request.weight_column

    @property
    def assumptions(self) -> Assumptions:
        return Assumptions.of(self.request, self.formula, self.model.distribution, self.imputations)

    @property
    def observed_cells(self) -> float:
        """How many free numbers were observed: one a row, or with grouped counts one fewer than the levels."""
        outcome = self.model.distribution.outcome
        return self.sample.nobs * (len(outcome.levels) - 1 if outcome.grouped else 1)

    @property
    def model_df(self) -> int:
        """The coefficients and any finite absorbed effects. As in R, theta and sigma take no degree of freedom."""
        sections = self.model.layout.sections
        effects = self.nuisance.finite if self.nuisance else 0
        return effects + sum(s.stop - s.start for s in sections if not s.part.logged)

    @property
    def residual_df(self) -> float:
        return (self.nuisance.informative if self.nuisance else self.observed_cells) - self.model_df


@dataclass(frozen=True, eq=False)
class ScreenedData:
    """A request with its formulas parsed, and the rows of `dataset` that it can use."""

    request: Request
    formula: Formula
    sides: dict[str, RightHandSide]
    predictors: tuple[str, ...]
    dataset: Dataset
    columns: ColumnTypes
    template: Table
    rows: ScreenedRows
    sample: EstimationSample


@dataclass(frozen=True, eq=False)
class Specification:
    """All that a model learns from its rows before they are encoded. The request's family is filled in."""

    request: Request
    response: Response
    distribution: Distribution
    schema: Schema


def prepare(request: Request, data: Table | Dataset) -> Problem:
    """Drop the rows that cannot be used, learn from the others, and encode them where they lie."""
    screened = screen_data(request, data)
    return encode_problem(screened, _specify_alone(screened))


def _specify_alone(data: ScreenedData) -> Specification:
    rows = data.rows.nonempty()
    return specify(data, lambda columns: rows)


def screen_data(
    request: Request, data: Table | Dataset, conditions: tuple[Condition, ...] = ()
) -> ScreenedData:
    """The request's `conditions` are learnt from the data, unless they come learnt from all the imputations."""
    dataset = Dataset.of(data) if isinstance(data, Table) else data
    request = request.with_replicates(tuple(dataset.template.columns))
    formula, sides = request.parse(tuple(dataset.template.columns))
    predictors = tuple(
        dict.fromkeys(name for side in (formula.right, *sides.values()) for name in side.columns)
    )
    names = tuple(dict.fromkeys((*formula.columns, *predictors)))
    columns = ColumnTypes.of(dataset.template, names, request.code_columns())
    template = columns.described(dataset.template)
    screen = _screen(request, formula, names, conditions or learn_conditions(request.conditions, dataset))
    screen = _allowing_for_missing(screen, request, formula, sides.values(), dataset)
    rows = ScreenedRows.of(dataset.tables, columns.described, screen)
    sample = rows.sample()
    refuse_stack(rows.parts, template.columns, request.model_columns)
    if request.survey is not None:
        sample = _with_design(sample, request.survey, rows)
    sample = replace(sample, notes=(*template.notes, *sample.notes))
    return ScreenedData(request, formula, sides, predictors, dataset, columns, template, rows, sample)


def specify(data: ScreenedData, rows_for: Callable[[Sequence[str]], Partitions[Usable]]) -> Specification:
    """Learn the outcome, the levels and the transforms. `rows_for` gives the rows to learn some columns from."""
    request = data.request
    formula = data.formula
    rows = rows_for(columns_of(formula.responses))
    response = Response.learnt(formula.responses, data.template, rows)
    family, outcome = response.outcome(rows, request.family, bool(formula.right.offsets), request.weights)
    if family is not request.family:
        request = replace(request, family=family)
    if outcome.trials is not None:
        # The weights of shares are part of the outcome, and each row occurs once.
        response = replace(response, trials=outcome.trials)
        request = replace(request, weights=None)
    distribution = family.bind(outcome, formula.right, data.sides)
    if distribution.traits.quasi_likelihood and request.vcov == "auto" and not request.is_sandwich:
        request = replace(request, vcov="robust")
    variables = schema_variables(distribution)
    # Variables that learn from the same rows share a pass over them.
    sharing: dict[Partitions[Usable], list[Variable]] = {}
    for variable in variables:
        sharing.setdefault(rows_for(variable.columns), []).append(variable)
    schemas = (
        Schema.learnt(learners, data.template, rows, request.states) for rows, learners in sharing.items()
    )
    encodings = {variable: encoding for learnt in schemas for variable, encoding in learnt.encodings.items()}
    schema = Schema.of(encodings[variable] for variable in variables)
    refuse_slips(family, distribution, schema, _sample_of(data, distribution))
    return Specification(request, response, distribution, schema)


def encode_problem(data: ScreenedData, specification: Specification) -> Problem:
    """Encode the rows, and lay out the coefficients. The raw partitions are freed one by one on the way."""
    request = specification.request
    response = specification.response
    distribution = specification.distribution
    schema = specification.schema
    sample = _sample_of(data, distribution)
    encoder = _encoder(request, response, distribution, schema, data.predictors, data.rows.total)
    penalised = request.penalty is not None
    width = count_columns(distribution, schema, penalised)
    ranged = numeric_predictors(_sides_with_terms(distribution), schema)
    executor, squares, ranges = encode_rows(data.rows, encoder, data.dataset, width, ranged)
    if not data.rows.parts.in_memory:
        # Known already, where finding it again would take a pass over the partitions.
        executor.weight = sample.nobs
    if distribution.outcome.grouped:
        sample = replace(sample, trials=float(executor.sum(lambda chunk: [chunk.frequencies.sum()])[0]))
    refuse_raw_exposure(distribution, schema, executor)
    model = build_model(distribution, schema, squares, executor, penalised)
    return Problem(
        request, data.formula, response, model, sample, executor, columns=data.columns, known_ranges=ranges
    )


def _sample_of(data: ScreenedData, distribution: Distribution) -> EstimationSample:
    """Where the weights are the trials of shares, each row counts once."""
    sample = data.sample
    return sample if distribution.outcome.trials is None else replace(sample, nobs=sample.rows)


def _screen(
    request: Request, formula: Formula, names: tuple[str, ...], conditions: tuple[Condition, ...]
) -> Screen:
    """What a row needs to enter a fit whose formulas use the columns `names`."""
    return Screen(
        required=tuple(dict.fromkeys((*names, *request.option_columns))),
        weights=request.weight_column,
        weights_are_frequencies=request.weights is not None,
        whole_weights=request.weights is not None and request.vcov == "auto",
        counts=formula.responses if len(formula.responses) > 1 else (),
        conditions=conditions,
        needs_weight=request.survey is not None,
    )


def _allowing_for_missing(
    screen: Screen, request: Request, formula: Formula, sides: Iterable[RightHandSide], dataset: Dataset
) -> Screen:
    """The screen that keeps a row whose missing value is.na() or ifelse() takes care of."""
    conditions = screen.conditions

    def missingness(variable: Variable) -> Missingness:
        eligible = dataset.tables.through(lambda table: Usable(table, rows_meeting(conditions, table)[0]))
        return Missingness.learnt(variable, dataset.template, eligible)

    predictors = (variable for side in (formula.right, *sides) for variable in side.all_variables)
    return screen.allowing_for((*formula.responses, *predictors), missingness, request.option_columns)


def _with_design(sample: EstimationSample, survey: Survey, screened: ScreenedRows) -> EstimationSample:
    """The design is that of all the rows, among which the usable ones are a domain."""
    sample = replace(sample, population=screened.total.weight)
    if survey.replicates is not None:
        return replace(sample, notes=(*sample.notes, *check_replicates(survey, screened.parts)))
    design = SampleDesign.of(survey, screened.parts)
    return replace(sample, design=design, notes=(*sample.notes, *design.notes))


def _encoder(
    request: Request,
    response: Response,
    distribution: Distribution,
    schema: Schema,
    predictors: tuple[str, ...],
    total: Tally,
) -> Encoder:
    """The encoder of fitted rows. It brings sampling weights to a mean of 1."""
    return Encoder(
        schema,
        distribution,
        response,
        carried=(*predictors, *request.replicate_columns, *request.cluster_columns, *request.time_columns),
        weights=request.weight_column,
        weight_scale=total.usable / total.weight if request.has_sampling_weights else 1.0,
        allows_fractions=request.allows_fractions,
    )


def _sides_with_terms(distribution: Distribution) -> list[RightHandSide]:
    """The right-hand side of every part, and the effects of every group term."""
    sides = [part.side for part in distribution.parts]
    return sides + [group.effects for group in sides[0].groups]


def schema_variables(distribution: Distribution) -> list[Variable]:
    """The variables of every part, and those whose effects vary by group."""
    sides = _sides_with_terms(distribution)
    return list(dict.fromkeys(variable for side in sides for variable in side.variables))


def count_columns(distribution: Distribution, schema: Schema, penalised: bool = False) -> int:
    """How many coefficients there can be. Too many are refused here, before any is allocated."""
    for part in distribution.parts:
        for offset in part.side.offsets:
            encoding = schema.encodings[offset]
            if encoding.levels or encoding.suffixes:
                raise OddsmithError(f"offset({offset.text}) must be one column of numbers.")
    most = most_coefficients(penalised)
    count = sum(
        subterm.width * part.copies
        for part in distribution.parts
        for subterm in code_terms(part.side, schema, most)
        if part.takes(subterm.term)
    )
    require_few_coefficients(count, schema, most)
    return count


def build_model(
    distribution: Distribution, schema: Schema, squares: Array, executor: Executor, penalised: bool = False
) -> Model:
    """The model for encoded rows whose numbers have these sums of squares."""
    for variable, row in schema.indices.items():
        tiny = not schema.encodings[variable].levels and squares[row] < LARGEST**-2
        if tiny and any(executor.map(lambda chunk, row=row: chunk.values.numbers[row].any())):  # type: ignore[misc]
            raise OddsmithError(f"{variable.text!r} is never above {1 / LARGEST:g} in size. Change its unit.")
    scales = power_of_two_scales(squares, executor.rows)
    if penalised:
        return Model(distribution, lay_out_whole(distribution.parts, schema, scales))
    return Model(distribution, lay_out(distribution.parts, schema, scales, executor))
