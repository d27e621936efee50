"""The tests that a fit offers."""

import pandas as pd

from oddsmith.data.columns import Array
from oddsmith.inference.fitted import Fitted
from oddsmith.runtime import serial_blas


class Testing:
    _fitted: Fitted

    def _profile_columns(self, level: float) -> dict[str, Array]:
        from oddsmith.inference.profile import profile_table

        with serial_blas():
            return profile_table(self._fitted, level)

    def anova(self, test: str = "auto", part: str | None = None) -> pd.DataFrame:
        """A type II test of each term: a main effect is tested in the model without its interactions.

        Args:
            test: `"lr"`, `"wald"`, or `"auto"` for the likelihood ratio wherever that is valid.
            part: `"main"`, `"zero"` or `"scale"`, to test the terms there alone and not in all parts at once.

        The statistic is a χ², or an F where there is a `den_df` column.
        """
        from oddsmith.inference.anova import anova

        with serial_blas():
            return anova(self._fitted, test, part)
