"""`python -m oddsmith`."""

from oddsmith.cli import run

raise SystemExit(run())
