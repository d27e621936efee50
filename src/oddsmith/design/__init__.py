"""Terms and columns to blocks of rows, with their product, transposed product and weighted Gram."""
