"""Saved models: versioned JSON that holds no rows and no code. See docs/reference/saved-format.md.

A file that any release has written must open in every later one. The names in a file are therefore the
format's own, and a change to the classes behind them is absorbed here.

`contents` puts a file together and takes it apart. Each section has a module with a `record_` function that
gives its JSON, and a `restore_` function that reads it back from an `Entry`. Those know the present format
only, since `migrations` first brings an older file up to it. Nothing here imports a class of results.
"""
