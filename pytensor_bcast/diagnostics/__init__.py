"""Show the user where arrays broadcast: `check`, `explain`, `watch`, assumptions and the audit.

All read the walk in `analysis/sites.py`, and report an `analysis.findings.Finding`. For a PyMC
model, `pymc/model_axes.py` adds dims to that walk.
"""

from pytensor_bcast import link as _link

_link.register(f"{__name__}.link")
