"""The deliberate differences from the released commit. Each docstring gives the reason.

A correction is asked about the first call of a case in which the two differ: it gets the case,
and the entries of the released run and of today's, up to and including that call.
"""

CORRECTIONS = []
