from asyncsdk.tasks.evaluation.run import evaluate  # MOVED

__all__ = ["evaluate"]
