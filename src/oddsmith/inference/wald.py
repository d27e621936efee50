"""Moved to uncertainty/."""

from oddsmith.uncertainty.wald import require_level as require_level
