"""What a summary and its notes say about errors that are adjusted for estimated variances."""

from oddsmith import mention
from oddsmith.diagnostics import Note, listing
from oddsmith.families import Distribution

PLAIN_REML = "(X'V⁻¹X)⁻¹, with Satterthwaite's degrees of freedom"


def description(adjusted_for: list[str], has_groups: bool) -> str:
    vcov, program = ("observed", "lme4") if has_groups else ("expected", "MASS")
    return (
        f"adjusted for {' and '.join(adjusted_for)}, with Satterthwaite's degrees of freedom "
        f"({mention.option('vcov', vcov)} gives those of {program})"
    )


def overdispersion_note(distribution: Distribution, dispersion: float) -> Note:
    outcome = distribution.outcome
    message = (
        f"Within groups the counts vary {dispersion:.3g} times as much as the model expects. The standard errors "
        "and tests allow for that, but the log-likelihood and the estimated variances do not."
    )
    family = "betabinomial" if outcome.grouped else "negbin"
    advice = f'The "{family}" family would model it.' if len(outcome.levels) <= 2 else ""
    return Note.advising("overdispersion", (), message, advice)


def inestimable_note(names: tuple[str, ...]) -> Note:
    message = (
        "The fixed terms use up all the differences between the groups, so the data cannot tell how much the "
        f"groups vary by chance. There is therefore no standard error for {listing(names)}. Use more "
        "groups, or fewer terms that are constant within them."
    )
    return Note("inestimable", names, message)
