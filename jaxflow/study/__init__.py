"""The library's main calls. Each command is one of them, and each takes the command's options as keywords."""

from jaxflow.study.auditing.audit import audit
from jaxflow.study.flow import check_weights, estimate_flow, show_flow
from jaxflow.study.hardening import Hardened, harden
from jaxflow.study.patches import PatchRun, paste_patch, print_patch, train_patch
from jaxflow.study.results import Results, load_results
from jaxflow.study.sweeping import demo, evaluate, list_runs, sweep

__all__ = ["PatchRun", "Results", "audit", "demo", "evaluate", "list_runs", "load_results", "sweep", "train_patch"]
__all__ += ["Hardened", "check_weights", "estimate_flow", "harden", "paste_patch", "print_patch", "show_flow"]
