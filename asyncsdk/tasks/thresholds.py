from asyncsdk.tasks.evaluation.thresholds import Verdict, curve_of, loosest_safe  # MOVED

__all__ = ["Verdict", "curve_of", "loosest_safe"]
