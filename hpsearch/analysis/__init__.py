"""Statistics of a finished or running search, from which the findings are derived."""
