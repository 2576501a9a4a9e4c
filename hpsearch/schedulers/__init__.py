"""Trial schedulers, which combine a sampler and a pruner into a sequence of suggestions."""
