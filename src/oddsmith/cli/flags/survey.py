"""The flags that choose rows and describe a survey, shared by every command that takes them."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from oddsmith.cli.flags import panel
from oddsmith.diagnostics import OddsmithError
from oddsmith.model.survey import Survey

Repeated = Annotated[list[str] | None, Parameter(negative=())]


@panel("Survey")
@dataclass(frozen=True, kw_only=True)
class SurveyOptions:
    """
    Args:
        survey_weights: The column of a complex survey's weights. The errors then follow its design.
        survey_strata: The column of its strata. Repeat the flag for later stages.
        survey_clusters: The column of its primary sampling units. Repeat the flag for later stages.
        fpc: The column with each stratum's population size, or its sampling fraction. Repeat it for later stages.
        replicates: The columns of replicate weights, as a pattern in quotes such as "rep*". Or repeat the flag.
        replicate_method: How they were made: jackknife, brr, bootstrap, or sdr for successive differences.
        fay: Fay's factor for brr, such as 0.5.
        replicate_scale: What multiplies each squared deviation, in place of the method's usual factor. Give it
            once, or once for each replicate.
    """

    survey_weights: str | None = None
    survey_strata: Repeated = None
    survey_clusters: Repeated = None
    fpc: Repeated = None
    replicates: Repeated = None
    replicate_method: str | None = None
    fay: float = 0
    replicate_scale: Annotated[list[float] | None, Parameter(negative=())] = None

    def build(self) -> Survey | None:
        if self.survey_weights is None:
            if self != NO_SURVEY:
                raise OddsmithError("A survey needs its weights. Name their column with --survey-weights.")
            return None
        if self.replicates and self.replicate_method is None:
            raise OddsmithError(
                "With --replicates, give --replicate-method: jackknife, brr, bootstrap or sdr."
            )
        replicates = self.replicates
        scale = self.replicate_scale
        return Survey(
            self.survey_weights,
            self.survey_strata,
            self.survey_clusters,
            self.fpc,
            replicates=replicates[0] if replicates and len(replicates) == 1 else replicates,
            method=self.replicate_method,
            fay=self.fay,
            scale=scale[0] if scale and len(scale) == 1 else scale,
        )


NO_SURVEY = SurveyOptions()
