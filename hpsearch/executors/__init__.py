"""Executors, which run jobs on this machine or on a Dask cluster.

Each job runs in a worker slot: a supervised process that can be killed and replaced. The executors differ only in how
they assign jobs to slots. The process tree of a slot is:

    parent (supervisor thread) → fork server → reaper → worker → processes that the user's code starts
"""
