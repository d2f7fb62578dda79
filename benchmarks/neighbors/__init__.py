"""`nearest` beside its peers and an earlier release.

Every side lives in a process of its own (`server.py`), since releases share a package name and libraries read their
instruction set at import. Those processes import only `server.py` and `sides.py`, which import no distimvh early.
"""
