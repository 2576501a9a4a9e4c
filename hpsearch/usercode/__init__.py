"""Run the user's Python function or command as the objective of a search.

`settings` declares the config keys, and `prepare_function` and `prepare_command` validate them and build a task
(`task`). In a worker, `function` and `command` run that task.
"""
