"""The clean error and the robustness of defended networks."""

from jaxflow.evaluation.scoring import Score, Scores, evaluate

__all__ = ["Score", "Scores", "evaluate"]
