"""Newton's method, BFGS and linear constraints, for any smooth objective. Nothing here knows of models."""
