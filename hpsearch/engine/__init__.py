"""The Study, the loop that submits jobs to workers, and the policies for search, confirm, add and babysit."""
