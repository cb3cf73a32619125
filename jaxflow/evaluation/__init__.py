"""Quality and robustness of defended networks."""

from jaxflow.evaluation.scoring import Evaluation, Score, evaluate

__all__ = ["Evaluation", "Score", "evaluate"]
