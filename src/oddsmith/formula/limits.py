"""The sizes past which a formula is refused. The manual's page on formulas states them."""

MAX_LENGTH = 1_000_000
MAX_NESTING = 50
MAX_TERMS = 20_000
# Variables handled while multiplying out. It bounds the time of products that mostly repeat.
MAX_EXPANSION = 3_000_000
MAX_DEGREE = 20
MAX_SPLINE_SIZE = 200
