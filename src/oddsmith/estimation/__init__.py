"""From a request and a table to the maximum of a likelihood."""
