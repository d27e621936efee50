"""The objects that `fit`, `sample` and `load` return."""
