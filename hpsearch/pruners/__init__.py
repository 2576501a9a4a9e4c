"""Pruners, which decide when a trial pauses and which paused trial resumes."""
