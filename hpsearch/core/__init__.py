"""Define the types that all other packages share: search spaces, trials, jobs, rankings, tasks and errors."""
