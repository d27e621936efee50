"""The methods of any result that can predict."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from oddsmith.diagnostics import OddsmithError, require_choice
from oddsmith.inference.forecast import Forecast
from oddsmith.inference.margins import margins
from oddsmith.inference.predictions import predict, require_threshold, target_of
from oddsmith.inference.sources import source_of
from oddsmith.inference.wald import require_level
from oddsmith.results.base import Result


class Predictions(Result):
    """With group terms, `groups` is `"known"` for each group's own effects, `"typical"` for effects of zero,
    or `"population"` for the average over all groups that there could be."""

    @abstractmethod
    def _forecast(self, groups: str) -> Forecast: ...

    def _forecast_for(self, groups: str) -> Forecast:
        require_choice("groups", groups, ("known", "typical", "population"))
        return self._forecast(groups)

    def predict(
        self,
        data: Any = None,
        kind: str = "response",
        *,
        interval: bool = True,
        level: float = 0.95,
        threshold: float | None = None,
        counts: Sequence[int] | None = None,
        groups: str = "known",
    ) -> pd.DataFrame:
        """A prediction for each row, in order and with the data's index; NaN where a predictor is missing.

        One value comes as `estimate, std_error, conf_low, conf_high`. Several come as a column for each
        level, followed by `std_error[level]`, `conf_low[level]` and `conf_high[level]`.

        Args:
            data: Anything that `fit` takes. By default the fitted rows, with NaN for those dropped.
            kind: `"response"` (probabilities or the mean), `"class"`, `"cumulative"`, `"linear"`,
                `"zero"` (the probability of a count of 0) or `"count"` (of each of `counts`).
            interval: False gives the estimates alone.
            level: The coverage of the intervals.
            threshold: For a binomial class, the probability from which on the event is predicted; 0.5.
            counts: For `kind="count"`, such as `range(10)`.
            groups: With group terms, `"known"`, `"typical"` or `"population"`.
        """
        forecast, level = self._forecast_for(groups), require_level(level)
        target = target_of(forecast.model, kind, counts)
        if threshold is not None and kind != "class":
            raise OddsmithError('threshold decides between classes. Add kind="class".')
        cut = require_threshold(forecast.model, threshold)
        source = source_of(self._problem, forecast, data)
        return predict(forecast, source, target, level if interval else None, cut)

    def margins(
        self,
        terms: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        by: str | Sequence[str] | None = None,
        *,
        kind: str = "difference",
        data: Any = None,
        level: float = 0.95,
        groups: str = "population",
    ) -> pd.DataFrame:
        """Effects on the probabilities or the mean, averaged over the rows.

        Factors and two-valued numbers give each level against the reference, and other numbers a slope.

        Args:
            terms: The predictors, by their columns' names. By default all of them.
            at: Values to give every row first, as in `{"age": [20, 30]}`. Each combination is reported.
            by: Columns within whose groups the rows are averaged.
            kind: `"difference"` (risk differences and slopes), `"ratio"` (risk or rate ratios, for a number
                of one unit more) or `"mean"` (adjusted probabilities or means).
            data: The rows to average over. By default the fitted ones.
            level: The coverage of the intervals.
            groups: With group terms, `"population"`, `"typical"` or `"known"`.
        """
        forecast = self._forecast_for(groups)
        return margins(self._problem, forecast, terms, at, by, kind, data, require_level(level))
