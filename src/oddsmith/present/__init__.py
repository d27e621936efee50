"""Text, tables, plots and reports."""
