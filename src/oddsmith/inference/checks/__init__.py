"""How well a model fits its rows."""
