"""One chain of the Gibbs sampler, whose last round is one imputation."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from oddsmith.data.columns import Array, Factor, Table
from oddsmith.imputation.cell_draws import CellSampler
from oddsmith.imputation.imputed_data import cells_of, filled
from oddsmith.imputation.joint_model import JointModel
from oddsmith.imputation.parameter_draws import draw_parameters, starting_parameters
from oddsmith.imputation.regression import Parameters, Regression
from oddsmith.runtime import stop_if_abandoned


@dataclass(frozen=True, eq=False)
class Chain:
    """The state between rounds: the drawn `cells` of each column, and the monitored quantities of each round."""

    model: JointModel
    cells: Mapping[str, Array]
    parameters: Mapping[Regression, Parameters]
    random: np.random.Generator
    history: tuple[Array, ...] = ()

    @classmethod
    def started(cls, model: JointModel, random: np.random.Generator) -> "Chain":
        with np.errstate(all="ignore"):
            parameters = {
                regression: starting_parameters(regression, model.table) for regression in model.regressions
            }
        return cls(model, _drawn_cells(model, model.table), parameters, random)

    def table(self) -> Table:
        """The completed table. Its incomplete columns are copies, which may be written to."""
        columns = dict(self.model.table.columns)
        for column in self.model.columns:
            columns[column.name] = filled(columns[column.name], column.rows, self.cells[column.name])
        return replace(self.model.table, columns=columns)

    def advanced(self, rounds: int) -> "Chain":
        """The chain once it has made so many rounds in all."""
        table = self.table()
        parameters = dict(self.parameters)
        history = list(self.history)
        with np.errstate(all="ignore"):
            while len(history) < rounds:
                self._round(table, parameters)
                history.append(np.array(list(monitored(self.model, table, parameters).values())))
        return Chain(self.model, _drawn_cells(self.model, table), parameters, self.random, tuple(history))

    def _round(self, table: Table, parameters: dict[Regression, Parameters]) -> None:
        model = self.model
        for regression in model.likelihood:
            parameters[regression] = draw_parameters(regression, table, parameters[regression], self.random)
        for column in model.columns:
            stop_if_abandoned()
            regression = column.regression
            if regression not in model.likelihood:
                means = {mean.name: mean.of(table) for mean in model.means if mean.name in regression.columns}
                table = replace(table, columns={**table.columns, **means})
                parameters[regression] = draw_parameters(
                    regression, table, parameters[regression], self.random
                )
            CellSampler(column, table, parameters, self.random).draw()


def _drawn_cells(model: JointModel, table: Table) -> dict[str, Array]:
    return {column.name: cells_of(table.columns[column.name])[column.rows] for column in model.columns}


def monitored(
    model: JointModel, table: Table, parameters: Mapping[Regression, Parameters]
) -> dict[str, float]:
    """The mean and spread of each column's drawn cells, and the analysis model's coefficients.

    For a factor the mean is that of the levels' positions, counted from 0.
    """
    quantities = {}
    for column in model.columns:
        values = table.columns[column.name]
        cells = cells_of(values)[column.first_rows]
        quantities[f"{column.name}: mean"] = float(cells.mean())
        if len(cells) > 1 and not isinstance(values, Factor):
            quantities[f"{column.name}: sd"] = float(cells.std())
    analysis = model.likelihood[0]
    layout = analysis.model.layout
    coefficients = layout.reported(parameters[analysis].coefficients).tolist()
    return quantities | {
        f"{name}: coefficient": value for name, value in zip(layout.names, coefficients, strict=True)
    }
