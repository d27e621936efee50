"""`python -m oddsmith`."""

from oddsmith.cli import main

raise SystemExit(main())
