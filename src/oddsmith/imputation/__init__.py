"""Multiple imputation: the imputed data, and how they are drawn or read from a stack."""
